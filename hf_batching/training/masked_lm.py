"""MaskedLMTrainer: a Trainer for masked language models."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from datasets import Dataset
from torch.nn.functional import cross_entropy
from transformers import Trainer

from hf_batching.core.errors import InputError
from hf_batching.core.padding import IGNORED
from hf_batching.core.view import DatasetView
from hf_batching.corpus.encoding.encoder import Encoder
from hf_batching.masking.collator import DataCollatorForPreTraining
from hf_batching.store.tokenizers import require_tokenizer
from hf_batching.training.batching import BudgetBatching, changed, data_seed, records_behind, require_data_parallelism
from hf_batching.training.heads import Heads, Predictions
from hf_batching.training.seeding import EpochCounter, SeededCollator


class MaskedLMTrainer(BudgetBatching, Trainer):
    """A Trainer for `*ForMaskedLM`, `BertForPreTraining` and `AlbertForPreTraining`, on pairs or blocks.

    It computes vocabulary logits only where there is a label. A step's loss is one mean over its masked tokens, plus
    one over its pairs, whatever the accumulation and the ranks. Given `processing_class` it makes the collator, and
    given `budget` it batches as BudgetTrainerMixin does.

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
        if self.accelerator.dataloader_config.dispatch_batches is None:  # A stream's batches differ in width.
            self.accelerator.dataloader_config.dispatch_batches = False
        self._heads, self._heads_model = Heads(self.model), self.model
        self._epochs = EpochCounter()
        self.add_callback(self._epochs)
        for tokenizer in self._tokenizers():
            if len(tokenizer) > (self._heads.vocab_size or math.inf):
                raise InputError(
                    f"The tokenizer has {len(tokenizer):,} tokens, but the model only {self._heads.vocab_size:,}. "
                    "Call model.resize_token_embeddings(len(tokenizer))."
                )
        evaluated = self.eval_dataset.values() if isinstance(self.eval_dataset, dict) else [self.eval_dataset]
        for dataset in (self.train_dataset, *evaluated):
            self._check_record(dataset)

    @property
    def heads(self) -> Heads:
        if self.model is not self._heads_model:  # `model_init` makes a new model for each run.
            self._heads, self._heads_model = Heads(self.model), self.model
        return self._heads

    # The data.

    def _tokenizers(self) -> list[Any]:
        found = (self.processing_class, getattr(self.data_collator, "tokenizer", None))
        return list({id(each): each for each in found if hasattr(each, "added_tokens_decoder")}.values())

    def _check_record(self, dataset: Any) -> None:
        for tokenizer in self._tokenizers():
            require_tokenizer(records_behind(dataset), Encoder.of(tokenizer).identity)

    def _get_dataloader(
        self, dataset: Any, description: str, batch_size: int, sampler_fn: Any = None, **options: Any
    ) -> Any:
        self._check_record(dataset)
        collator, keys = self.data_collator, [data_seed(self.args)]
        if options.get("is_training"):
            keys += [self._epochs.epoch, self.args.process_index]
        is_viewed = isinstance(dataset, Dataset) and isinstance(collator, DataCollatorForPreTraining)
        # The sampler gets the Dataset itself, in which length grouping finds its column.
        options["sampler_fn"] = sampler_fn and (lambda _: sampler_fn(dataset))
        with changed(self, data_collator=SeededCollator(collator, *keys)):
            rows = DatasetView(dataset) if is_viewed else dataset
            return super()._get_dataloader(rows, description, batch_size, **options)

    # The loss.

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: Any) -> tuple[Any, Any]:
        """The step's micro-batches, and the mean over ranks of their masked tokens and of their pairs."""
        with changed(self, model_accepts_loss_kwargs=False):  # Trainer need not count as well.
            batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        if not batches:  # A stream has run out, perhaps on this rank alone.
            return batches, None
        counts = torch.stack([self._count(batch).to(device) for batch in batches]).sum(0).float()
        return batches, self.accelerator.reduce(counts, "sum").clamp(min=1) / self.args.world_size

    def _count(self, batch: Any) -> torch.Tensor:
        tokens, pairs = self.heads.labels_of(batch)
        masked = (tokens != IGNORED).sum()
        return torch.stack([masked, torch.zeros_like(masked) if pairs is None else (pairs != IGNORED).sum()])

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        tokens, pairs = self._count(inputs).clamp(min=1) if num_items_in_batch is None else num_items_in_batch
        found, smoothing = self.heads.predict(model, inputs), self.args.label_smoothing_factor
        loss = cross_entropy(found.logits, found.labels, reduction="sum", label_smoothing=smoothing) / tokens
        if found.pair_logits is not None and found.pair_labels is not None:
            loss = loss + cross_entropy(found.pair_logits, found.pair_labels, reduction="sum") / pairs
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
        inputs = self._prepare_inputs(inputs)
        with self.compute_loss_context_manager():
            scores = _score_rows(self.heads.predict(model, inputs), len(inputs["labels"]))
            # Row by row, so that those which only fill up the ranks' last batch are dropped.
            self._scores += self.accelerator.gather_for_metrics(scores).sum(0).cpu()
            if prediction_loss_only:
                return None, None, None
            outputs = model(**self.heads.arguments(inputs))
        labels, pair_labels = self.heads.labels_of(inputs)
        counts, losses, _ = scores.sum(0).T
        loss = (losses / counts.clamp(min=1)).sum()
        return (loss, outputs[0], labels) if pair_labels is None else (loss, outputs[:2], (labels, pair_labels))


def _score_rows(found: Predictions, rows: int) -> torch.Tensor:
    """For each row, and for its tokens and its pair: the number of labels, their loss, and how many were right."""
    scores = found.logits.new_zeros(rows, 2, 3)
    scores[:, 0].index_add_(0, found.rows, _score(found.logits, found.labels))
    if found.pair_logits is not None and found.pair_labels is not None:
        scores[:, 1] = _score(found.pair_logits, found.pair_labels)
    return scores


def _score(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    columns = labels != IGNORED, cross_entropy(logits, labels, reduction="none"), logits.argmax(-1) == labels
    return torch.stack([column.float() for column in columns], dim=1)
