"""Running a masked language model with vocabulary logits only where there is a label.

In a small model the vocabulary layer is most of a step, and 85% of its output is thrown away. These models' heads
look at one position at a time. So for one call the encoder hands the head only its outputs at the labelled
positions, and the gradient stays the same.
"""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from hf_batching.core.errors import InputError
from hf_batching.core.padding import IGNORED
from hf_batching.objectives.labels import NEXT_SENTENCE, PAIR_LABELS, SENTENCE_ORDER

_PAIR_MODELS = {"BertForPreTraining": NEXT_SENTENCE, "AlbertForPreTraining": SENTENCE_ORDER}


class Predictions(NamedTuple):
    logits: torch.Tensor  # For each labelled token.
    labels: torch.Tensor
    rows: torch.Tensor  # The row in which each stands.
    pair_logits: torch.Tensor | None
    pair_labels: torch.Tensor | None


class Heads:
    def __init__(self, model: Any) -> None:
        if hasattr(model, "get_base_model"):  # PEFT.
            if model.active_peft_config.is_prompt_learning:
                raise InputError("MaskedLMTrainer can't serve prompt learning, which adds positions. Use Trainer.")
            model = model.get_base_model()
        # A forward of the user's own may have a loss of its own, or a head that looks at other positions.
        owner = next(kind for kind in type(model).__mro__ if "forward" in vars(kind))
        is_stock = owner.__module__.startswith("transformers.models.")
        if not (is_stock and (owner.__name__.endswith("ForMaskedLM") or owner.__name__ in _PAIR_MODELS)):
            raise InputError(
                "MaskedLMTrainer serves transformers' own *ForMaskedLM, BertForPreTraining and AlbertForPreTraining, "
                f"and this model's forward is {owner.__name__}'s. Train it with Trainer and DataCollatorForPreTraining."
            )
        self.name, self.encoder, self.pair_label = owner.__name__, model.base_model, _PAIR_MODELS.get(owner.__name__)
        self.vocab_size = getattr(model.config, "vocab_size", None)
        takes_types = "token_type_ids" in inspect.signature(vars(owner)["forward"]).parameters
        self._withheld = {"labels", "length", *PAIR_LABELS} | (set() if takes_types else {"token_type_ids"})
        self._places: torch.Tensor | None = None

    def labels_of(self, batch: Mapping[str, Any]) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The tokens' labels, and the pairs' if the model has a head for them."""
        if "labels" not in batch or batch["labels"].dim() != 2:
            raise InputError("The collator must mask: it must give `labels` with one label for each token.")
        if self.pair_label is not None and self.pair_label not in batch:
            objective = "nsp" if self.pair_label == NEXT_SENTENCE else "sop"
            raise InputError(
                f"{self.name} needs the column {self.pair_label!r}, from build_pairs(objective={objective!r}). "
                f"For blocks, use {self.name.replace('PreTraining', 'MaskedLM')}."
            )
        return batch["labels"], batch[self.pair_label] if self.pair_label else None

    def arguments(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in batch.items() if name not in self._withheld}

    def predict(self, model: Any, batch: Mapping[str, Any]) -> Predictions:
        """`model` may be wrapped, for compiling or for several devices."""
        labels, pair_labels = self.labels_of(batch)
        places = (labels.flatten() != IGNORED).nonzero().squeeze(1)
        if isinstance(model, torch.nn.DataParallel):  # Its replicas would share the places, but not the rows.
            outputs = model(**self.arguments(batch))
            logits = outputs[0].flatten(0, 1)[places]
        else:
            outputs = self._run_narrowed(model, batch, places)
            logits = outputs[0].squeeze(0)
        pair_logits = None if pair_labels is None else outputs[1].float()
        return Predictions(
            logits.float(), labels.flatten()[places], places // labels.shape[1], pair_logits, pair_labels
        )

    def _run_narrowed(self, model: Any, batch: Mapping[str, Any], places: torch.Tensor) -> Any:
        # Set on the instance, and not with `register_forward_hook`: torch.compile doesn't notice a hook come and go.
        earlier = vars(self.encoder).get("forward")
        self._forward, self._places, self._labels = self.encoder.forward, places, batch["labels"]
        self.encoder.forward = self._encode
        try:
            outputs = model(**self.arguments(batch))
        finally:
            del self.encoder.forward
            if earlier is not None:
                self.encoder.forward = earlier
        if outputs[0].shape[:-1] != (1, len(places)):
            raise InputError(f"MaskedLMTrainer can't serve {self.name}: its head doesn't go position by position.")
        return outputs

    def _encode(self, *args: Any, **kwargs: Any) -> Any:
        outputs = self._forward(*args, **kwargs)
        hidden = outputs[0]
        if hidden.dim() != 3 or hidden.shape[:2] != self._labels.shape:  # A tensor's shape stays free when compiled.
            raise InputError(f"MaskedLMTrainer can't serve {self.name}: its encoder gives no vector for each token.")
        kept = hidden.flatten(0, 1).index_select(0, self._places)[None]
        if isinstance(outputs, tuple):
            return kept, *outputs[1:]
        outputs[next(iter(outputs))] = kept
        return outputs
