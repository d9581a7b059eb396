"""This module runs a masked language model with vocabulary logits only where there is a label.

In a small model the vocabulary layer is most of a step, and 85% of its output is thrown away. These models' heads
look at one position at a time. So for one call the encoder hands the head only its outputs at the labelled
positions, and the gradient stays the same.
"""

import inspect
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from accelerate.utils import extract_model_from_parallel
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from hf_batching.core.models import embedded_positions
from hf_batching.core.padding import IGNORED
from hf_batching.errors import InputError
from hf_batching.masking.collator import PLACES
from hf_batching.objectives.labels import NEXT_SENTENCE, PAIR_LABELS, SENTENCE_ORDER

_PAIR_MODELS = {"BertForPreTraining": NEXT_SENTENCE, "AlbertForPreTraining": SENTENCE_ORDER}


class HeadOutputs(NamedTuple):
    logits: torch.Tensor  # This float32 [labels, vocabulary] has a row for each labelled token.
    labels: torch.Tensor  # This is int64 [labels].
    rows: torch.Tensor  # This int64 [labels] holds the row in which each label stands.
    pair_logits: torch.Tensor | None  # This is float32 [rows, 2].
    pair_labels: torch.Tensor | None  # This is int64 [rows].


class Heads:
    def __init__(self, model: PreTrainedModel) -> None:
        model = bare(model)
        if hasattr(model, "get_base_model"):  # PEFT has wrapped it.
            if model.active_peft_config.is_prompt_learning:
                raise InputError("MaskedLMTrainer doesn't support prompt learning, which adds positions. Use Trainer.")
            model = bare(model.get_base_model())
        owner = _stock_class(model)
        self.name, self.encoder, self.pair_label = owner.__name__, model.base_model, _PAIR_MODELS.get(owner.__name__)
        self.vocab_size = getattr(model.config, "vocab_size", None)
        takes_types = "token_type_ids" in inspect.signature(vars(owner)["forward"]).parameters
        self._withheld = {"labels", "length", PLACES, *PAIR_LABELS} | (set() if takes_types else {"token_type_ids"})
        self._places = torch.empty(0, dtype=torch.int64)
        self._is_block_sparse = getattr(self.encoder, "attention_type", None) == "block_sparse"
        tables = {name.rpartition(".")[2]: module for name, module in self.encoder.named_modules()}
        self.positions = embedded_positions(self.encoder)
        self.token_types = getattr(tables.get("token_type_embeddings"), "num_embeddings", math.inf)

    def require_fit(self, longest: int, greatest_type: int = 0) -> None:
        if longest > self.positions:
            raise InputError(
                f"A row has up to {longest:,} tokens, but {self.name} has positions for only {self.positions:,}. "
                f"Build with a block size of {self.positions}, or give a new model more max_position_embeddings."
            )
        if greatest_type >= self.token_types:
            raise InputError(
                f"The rows have the token type {greatest_type}, but {self.name} has "
                f"type_vocab_size={self.token_types}. Build blocks, or give a new model type_vocab_size=2."
            )

    def labels_of(self, batch: Mapping[str, Any]) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Return the tokens' labels [rows, width], and the pairs' [rows] if the model has a head for them."""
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

    def predict(self, model: PreTrainedModel, batch: Mapping[str, Any]) -> HeadOutputs:
        """Run `model` on the batch's labelled positions. It may be wrapped, for compiling or for several devices."""
        labels, pair_labels = self.labels_of(batch)
        self.require_fit(labels.shape[1])
        if self._is_block_sparse:  # BigBird needs full attention for a short batch, and by itself never switches back.
            config = self.encoder.config
            is_long = labels.shape[1] > (5 + 2 * config.num_random_blocks) * config.block_size
            self.encoder.set_attention_type("block_sparse" if is_long else "original_full")
        places = batch[PLACES] if PLACES in batch else (labels.flatten() != IGNORED).nonzero().squeeze(1)
        if isinstance(model, torch.nn.DataParallel):  # Its replicas would each get all the places, but only some rows.
            outputs = model(**self.arguments(batch))
            logits = outputs[0].flatten(0, 1)[places]
        else:
            outputs = self._run_narrowed(model, batch, places)
            logits = outputs[0].squeeze(0)
        # Under a `device_map` the heads may lie on other devices than the batch.
        tokens = (
            logits.float(),
            labels.flatten()[places].to(logits.device),
            (places // labels.shape[1]).to(logits.device),
        )
        if pair_labels is None:
            return HeadOutputs(*tokens, None, None)
        return HeadOutputs(*tokens, outputs[1].float().to(logits.device), pair_labels.to(logits.device))

    def _run_narrowed(self, model: PreTrainedModel, batch: Mapping[str, Any], places: torch.Tensor) -> ModelOutput:
        # Set on the instance, and not with `register_forward_hook`: torch.compile doesn't notice a hook come and go.
        earlier = vars(self.encoder).get("forward")
        self._forward, self._places, self._labels = self.encoder.forward, places, batch["labels"]
        self.encoder.forward = self._narrowed_forward
        try:
            outputs = model(**self.arguments(batch))
        finally:
            del self.encoder.forward
            if earlier is not None:
                self.encoder.forward = earlier
        if outputs[0].shape[:-1] != (1, len(places)):
            raise InputError(f"MaskedLMTrainer doesn't support {self.name}: its head doesn't go position by position.")
        return outputs

    def _narrowed_forward(self, *args: Any, **kwargs: Any) -> Any:
        outputs = self._forward(*args, **kwargs)
        hidden = outputs[0]
        if hidden.dim() != 3 or hidden.shape[:2] != self._labels.shape:  # A tensor's shape stays free when compiled.
            raise InputError(
                f"MaskedLMTrainer doesn't support {self.name}: its encoder gives no vector for each token."
            )
        kept = hidden.flatten(0, 1).index_select(0, self._places.to(hidden.device))[None]
        if isinstance(outputs, tuple):
            return kept, *outputs[1:]
        outputs[next(iter(outputs))] = kept
        return outputs


def bare(model: PreTrainedModel) -> PreTrainedModel:
    """Return the model inside the wrappers that compile it or spread it over devices."""
    inner = extract_model_from_parallel(model, keep_torch_compile=False)
    return model if inner is model else bare(inner)


def _stock_class(model: PreTrainedModel) -> type:
    """Return the class of transformers whose `forward` the model has."""
    owner = next(kind for kind in type(model).__mro__ if "forward" in vars(kind))
    if _is_served(owner):
        return owner
    served = "MaskedLMTrainer supports transformers' own *ForMaskedLM, BertForPreTraining and AlbertForPreTraining"
    if any(map(_is_served, type(model).__mro__)):  # It may have a loss of its own, or look at other positions.
        raise InputError(
            f"{served}, and this model's forward is {owner.__name__}'s. Train it with Trainer and "
            "DataCollatorForPreTraining."
        )
    raise InputError(
        f"{served}. {type(model).__name__} is not known to predict masked tokens, and labels for those would teach it "
        "nonsense. Load it with AutoModelForMaskedLM, if it is an encoder."
    )


def _is_served(kind: type) -> bool:
    is_stock = kind.__module__.startswith("transformers.models.")
    return is_stock and (kind.__name__.endswith("ForMaskedLM") or kind.__name__ in _PAIR_MODELS)
