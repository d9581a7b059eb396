"""MaskedLMTrainer: a Trainer for masked language models."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from datasets import Dataset
from transformers import Trainer
from transformers.trainer_utils import default_compute_objective

from hf_batching.core.nested import to_device
from hf_batching.core.view import DatasetView
from hf_batching.errors import InputError
from hf_batching.masking.collator import DataCollatorForPreTraining, Unmasked
from hf_batching.store.tokenizer_cache import require_tokenizer
from hf_batching.tokenization.bulk_tokenizer import BulkTokenizer
from hf_batching.training.budget_loaders import BudgetBatching, data_seed, require_data_parallelism
from hf_batching.training.heads import Heads, bare
from hf_batching.training.loader import TrainingLoader
from hf_batching.training.loss import count_labels, score_rows, step_counts, sum_losses
from hf_batching.training.seeding import SeededCollator
from hf_batching.training.sizes import NoSizes, block_size_of, column_sizes, metadata_behind

SCORES = ("loss", "perplexity", "masked_accuracy", "pair_accuracy")


class MaskedLMTrainer(BudgetBatching, Trainer):
    """A Trainer for `*ForMaskedLM`, `BertForPreTraining` and `AlbertForPreTraining`, on pairs or blocks.

    It computes vocabulary logits only where there is a label. A step's loss is one mean over its masked tokens, plus
    one over its pairs, whatever the accumulation and the ranks. Given `processing_class` it makes the collator, and
    given `budget` it batches as BudgetTrainerMixin does. With `mask_schedule=(0.4, 0.15)` the rate of masking goes
    from the one at the first step to the other at the last.

    >>> from transformers import BertConfig, BertForMaskedLM, TrainingArguments
    >>> from hf_batching import build_blocks
    >>> blocks = build_blocks(Dataset.from_dict({"text": ["The cat sat. It ran."]}), tokenizer)
    >>> model = BertForMaskedLM(BertConfig(vocab_size=len(tokenizer), hidden_size=12, num_hidden_layers=1))
    >>> trainer = MaskedLMTrainer(model, TrainingArguments("out"), processing_class=tokenizer)
    >>> sorted(trainer.predict(blocks).metrics)[:2]
    ['test_loss', 'test_masked_accuracy']
    """

    loss_is_scaled_for_ga = True

    def __init__(
        self,
        model: Any = None,
        args: Any = None,
        data_collator: Any = None,
        *more: Any,
        budget: float | None = None,
        mask_schedule: tuple[float, float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, args, data_collator, *more, budget=budget, **kwargs)
        if data_collator is None:
            if self.processing_class is None:
                raise InputError("MaskedLMTrainer needs the tokenizer as processing_class=, or a data_collator.")
            self.data_collator = DataCollatorForPreTraining(self.processing_class)
        if self.compute_loss_func is not None:
            raise InputError("MaskedLMTrainer computes the loss itself. For compute_loss_func, use Trainer.")
        if str(self.args.metric_for_best_model).endswith("perplexity") and self.args.greater_is_better:
            raise InputError(
                "A lower perplexity is better, so this would keep the worst model. Give greater_is_better=False."
            )
        require_data_parallelism(self, "MaskedLMTrainer")
        self.mask_schedule = mask_schedule
        self._check_schedule()
        self._heads, self._heads_model = Heads(self.model), bare(self.model)
        for tokenizer in self._tokenizers():
            if len(tokenizer) > (self._heads.vocab_size or math.inf):
                raise InputError(
                    f"The tokenizer has {len(tokenizer):,} tokens, but the model only {self._heads.vocab_size:,}. "
                    "Call model.resize_token_embeddings(len(tokenizer))."
                )
        evaluated = self.eval_dataset.values() if isinstance(self.eval_dataset, dict) else [self.eval_dataset]
        self._check_rows(self.train_dataset, is_training=True)
        for dataset in evaluated:
            self._check_rows(dataset, is_training=False)

    @property
    def heads(self) -> Heads:
        if bare(self.model) is not self._heads_model:  # `model_init` makes a new model for each run.
            self._heads, self._heads_model = Heads(self.model), bare(self.model)
        return self._heads

    # Checks.

    def _check_schedule(self) -> None:
        rates = self.mask_schedule
        if rates is None:
            return
        if not isinstance(rates, tuple | list) or len(rates) != 2 or not all(0 < rate <= 1 for rate in rates):
            raise InputError(f"mask_schedule is a first and a last rate, such as (0.4, 0.15), not {rates!r}.")
        if not self._masks_itself:
            raise InputError("mask_schedule needs DataCollatorForPreTraining as the collator, which is the default.")

    def _tokenizers(self) -> list[Any]:
        found = (self.processing_class, getattr(self.data_collator, "tokenizer", None))
        return list({id(each): each for each in found if hasattr(each, "added_tokens_decoder")}.values())

    def _check_rows(self, dataset: Any, is_training: bool) -> None:
        if dataset is None:
            return
        for tokenizer in self._tokenizers():
            require_tokenizer(metadata_behind(dataset), BulkTokenizer.of(tokenizer).identity)
        is_stream = isinstance(dataset, torch.utils.data.IterableDataset)
        if is_stream and not is_training and self.args.world_size > 1:
            raise InputError("Several ranks can't share a stream evenly enough to score it. Evaluate on stored rows.")
        stored = dataset.dataset if isinstance(dataset, DatasetView) else dataset
        if is_stream:
            is_typed = "token_type_ids" in (getattr(dataset, "column_names", None) or ()) and bool(
                metadata_behind(dataset)
            )
            self.heads.require_fit(self._as_padded(block_size_of(dataset) or 0), int(is_typed))
        elif isinstance(stored, Dataset | list) and len(stored) and self._masks_itself:
            with suppress(NoSizes):
                longest = column_sizes(stored, ["length", "input_ids"]).max()
                self.heads.require_fit(self._as_padded(int(longest)), int(max(stored[0].get("token_type_ids", [0]))))

    # The data.

    @property
    def _masks_itself(self) -> bool:
        """Whether the collator is ours, so that its steps can be taken apart."""
        return type(self.data_collator).__call__ is DataCollatorForPreTraining.__call__ and bool(
            self.data_collator.mlm_probability
        )

    def make_loader(self, dataset: Any, is_training: bool, usual: Any) -> Any:
        self._check_rows(dataset, is_training)
        collator, args = self.data_collator, self.args

        def with_our_collator(rows: Any, size: int | None = None) -> Any:
            is_viewed = isinstance(rows, Dataset) and isinstance(collator, DataCollatorForPreTraining)
            loader = usual(DatasetView(rows) if is_viewed else rows, size)
            if self._masks_itself:
                loader.base_dataloader.collate_fn = collator.read if is_training else collator.for_scoring
            else:
                keys = (data_seed(args), args.process_index) if is_training else ()
                loader.base_dataloader.collate_fn = SeededCollator(collator, loader.collate_fn, *keys)
            return loader

        loader = super().make_loader(dataset, is_training, with_our_collator)
        return TrainingLoader(loader, self._masked, lambda: self.state.global_step, args) if is_training else loader

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, TrainingLoader):
            return dataloader.resumed(num_batches)
        return super().get_resumed_dataloader(dataloader, num_batches)

    def _masked(self, rows: Any, number: int) -> Any:
        """The step's micro-batch of that `number`, on the device."""
        args, step = self.args, self.state.global_step
        if isinstance(rows, Unmasked):
            first, last = self.mask_schedule or (self.data_collator.mlm_probability,) * 2
            rate = first + (last - first) * min(step / max(self.state.max_steps - 1, 1), 1)
            rows = self.data_collator.for_training(rows, (data_seed(args), step, number, args.process_index), rate)
            if args.device.type == "cuda" and args.dataloader_pin_memory:
                return rows.pin_memory().to(args.device, non_blocking=True)
        return to_device(rows, args.device)

    # The loss.

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: Any) -> tuple[Any, Any]:
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        counts = [count_labels(*self.heads.labels_of(batch)) for batch in batches]
        return batches, step_counts(counts, self.accelerator) if batches else None

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        counts = num_items_in_batch
        if counts is None:
            counts = count_labels(*self.heads.labels_of(inputs)).clamp(min=1)
        found = self.heads.predict(model, inputs)
        loss = (sum_losses(found, self.args.label_smoothing_factor).to(counts.device) / counts).sum()
        return (loss, found) if return_outputs else loss

    # Evaluation.

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: Any = None,
        ignore_keys: Any = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        self._scores = torch.zeros(2, 3, dtype=torch.float64)
        output = super().evaluation_loop(dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix)
        (tokens, loss, right), (pairs, pair_loss, right_pairs) = self._scores.tolist()
        if not tokens:
            raise InputError("The evaluation saw no masked token.")
        metrics = {
            "loss": loss / tokens,
            "perplexity": math.exp(min(loss / tokens, 700)),
            "masked_accuracy": right / tokens,
        }
        if pairs:
            metrics |= {"loss": loss / tokens + pair_loss / pairs, "pair_accuracy": right_pairs / pairs}
        output.metrics.update({f"{metric_key_prefix}_{name}": value for name, value in metrics.items()})
        return output

    @torch.no_grad()
    def prediction_step(self, model: Any, inputs: Any, prediction_loss_only: bool, ignore_keys: Any = None) -> Any:
        """It adds to the running scores. Whole logits are made only for `predict` and `compute_metrics`."""
        inputs = to_device(inputs, self.args.device)
        labels, pair_labels = self.heads.labels_of(inputs)
        with self.compute_loss_context_manager():
            scores = score_rows(self.heads.predict(model, inputs), len(labels))
            # Row by row, so that those which only fill up the ranks' last batch are dropped.
            self._scores += self.accelerator.gather_for_metrics(scores).cpu().double().sum(0)
            if prediction_loss_only:
                return None, None, None
            outputs = model(**self.heads.arguments(inputs))
        counts, losses, _ = scores.sum(0).T
        loss = (losses / counts.clamp(min=1)).sum().repeat(len(labels))
        return (loss, outputs[0], labels) if pair_labels is None else (loss, outputs[:2], (labels, pair_labels))

    def hyperparameter_search(
        self, hp_space: Any = None, compute_objective: Any = None, *more: Any, **kwargs: Any
    ) -> Any:
        """By default the objective is the loss or, as under Trainer, the sum of the metrics of your own."""
        return super().hyperparameter_search(hp_space, compute_objective or _objective, *more, **kwargs)


def _objective(metrics: dict[str, float]) -> float:
    own = {name: value for name, value in metrics.items() if not name.endswith((*SCORES[1:], "_time", "_seen"))}
    return default_compute_objective(own)
