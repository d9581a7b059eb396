"""This module holds the trainer of `hf-batching train`, whose token embeddings have a learning rate of their own."""

from typing import Any

from hf_batching.adapt.defaults import refusing_arguments
from hf_batching.training.heads import bare
from hf_batching.training.slicing import SlicingTrainer


class CommandTrainer(SlicingTrainer):
    """The token embeddings learn `embedding_factor` times as fast as the other weights, under the same schedule.

    A token's vector learns from the few places that hold the token, and matters little elsewhere. So it bears a rate
    at which the layers, through which every token passes, would forget much.
    """

    def __init__(self, *more: Any, embedding_factor: float, **options: Any) -> None:
        super().__init__(*more, **options)
        self.embedding_factor = embedding_factor

    def create_optimizer(self, model: Any = None) -> Any:
        """Make Trainer's optimizer, and move the token embeddings to a group of their own."""
        if self.optimizer is not None:
            return self.optimizer
        with refusing_arguments(ValueError, TypeError):
            optimizer = super().create_optimizer(model)
        embeddings = bare(self.model).get_input_embeddings().weight
        for group in list(optimizer.param_groups):
            others = [weight for weight in group["params"] if weight is not embeddings]
            if len(others) < len(group["params"]):
                group["params"] = others
                optimizer.add_param_group(group | {"params": [embeddings], "lr": group["lr"] * self.embedding_factor})
        return optimizer

    def create_scheduler(self, *more: Any, **options: Any) -> Any:
        """Make Trainer's scheduler, which is the first to check the user's `lr_scheduler_kwargs`."""
        with refusing_arguments(ValueError, TypeError):
            return super().create_scheduler(*more, **options)
