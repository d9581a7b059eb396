"""MaskedLMTrainer is a Trainer for masked language models."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
from accelerate.data_loader import DataLoaderShard
from datasets import Dataset
from torch.utils.data import DataLoader
from transformers import DataCollator, PreTrainedModel, PreTrainedTokenizerBase, Trainer, TrainingArguments
from transformers.trainer_utils import BestRun, EvalLoopOutput, default_compute_objective

from hf_batching.core.batch import Batch
from hf_batching.core.nested import to_device
from hf_batching.core.view import DatasetView
from hf_batching.errors import InputError
from hf_batching.masking.collator import DataCollatorForPreTraining, Unmasked
from hf_batching.store.tokenizer_cache import require_tokenizer
from hf_batching.tokenization.bulk_tokenizer import BulkTokenizer
from hf_batching.training.budget_loaders import BudgetBatching, data_seed, require_data_parallelism
from hf_batching.training.heads import HeadOutputs, Heads, bare
from hf_batching.training.loader import TrainingLoader
from hf_batching.training.loss import count_labels, mean_scores, score_rows, step_counts, sum_losses
from hf_batching.training.seeding import SeededCollator
from hf_batching.training.sizes import NoSizes, block_size_of, column_sizes, metadata_behind
from hf_batching.training.trainer_internals import AnyDataset, MakeLoader, StepOutputs

SCORES = ("loss", "perplexity", "masked_accuracy", "pair_accuracy")


class MaskedLMTrainer(BudgetBatching, Trainer):
    """Train `*ForMaskedLM`, `BertForPreTraining` or `AlbertForPreTraining` on pairs or blocks.

    This Trainer computes vocabulary logits only where there is a label. A step's loss is one mean over its masked
    tokens, plus one over its pairs, whatever the accumulation and the ranks. Evaluation reports `loss`, `perplexity`,
    `masked_accuracy` and, with a head for pairs, `pair_accuracy`.

    Args:
        model: One of those models of transformers. PEFT or torch.compile may have wrapped it.
        args: The TrainingArguments.
        data_collator: A collator that masks. By default it is a DataCollatorForPreTraining of the tokenizer that is
            given as `processing_class`.
        *more: Trainer's further arguments.
        budget: The maximum number of tokens, with padding, in a batch on one device. With None the batch size of
            `args` applies.
        mask_schedule: The rates of masking at the first step and at the last, such as (0.4, 0.15), between which the
            rate moves evenly. It needs DataCollatorForPreTraining, whose own rate applies by default.
        **kwargs: Trainer's keyword arguments except `compute_loss_func`, and BudgetTrainerMixin's `sizes` and `power`.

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
        model: PreTrainedModel | None = None,
        args: TrainingArguments | None = None,
        data_collator: DataCollator | None = None,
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
        """Return the Heads that run the current model on its labelled positions."""
        if bare(self.model) is not self._heads_model:  # `model_init` makes a new model for each run.
            self._heads, self._heads_model = Heads(self.model), bare(self.model)
        return self._heads

    # These methods check the arguments.

    def _check_schedule(self) -> None:
        rates = self.mask_schedule
        if rates is None:
            return
        if not isinstance(rates, tuple | list) or len(rates) != 2 or not all(0 < rate <= 1 for rate in rates):
            raise InputError(f"mask_schedule is a first and a last rate, such as (0.4, 0.15), not {rates!r}.")
        if not self._masks_itself:
            raise InputError("mask_schedule needs DataCollatorForPreTraining as the collator, which is the default.")

    def _check_precision(self) -> None:
        """Refuse weights on which AdamW would diverge, as in fp16, or whose updates would be rounded away."""
        refused = {torch.float16} if self.args.bf16 else {torch.float16, torch.bfloat16}
        found = refused & {weight.dtype for weight in self.model.parameters() if weight.requires_grad}
        if found and not (self.is_fsdp_enabled or self.is_deepspeed_enabled):
            raise InputError(
                f"The model has trainable weights in {found.pop()}, which is too coarse to train. transformers loads "
                "weights as they are stored, so give from_pretrained dtype=torch.float32. For speed, set bf16=True or "
                "fp16=True in the TrainingArguments."
            )

    def _tokenizers(self) -> list[PreTrainedTokenizerBase]:
        found = (self.processing_class, getattr(self.data_collator, "tokenizer", None))
        return list({id(each): each for each in found if hasattr(each, "added_tokens_decoder")}.values())

    def _check_rows(self, dataset: AnyDataset, is_training: bool) -> None:
        if dataset is None:
            return
        if is_training:
            self._check_precision()
        for tokenizer in self._tokenizers():
            require_tokenizer(metadata_behind(dataset), BulkTokenizer.of(tokenizer).identity)
        is_stream = isinstance(dataset, torch.utils.data.IterableDataset)
        if is_stream and not is_training and self.args.world_size > 1:
            raise InputError("Several ranks can't divide a stream evenly enough to score it. Evaluate on stored rows.")
        stored = dataset.dataset if isinstance(dataset, DatasetView) else dataset
        if is_stream:
            is_typed = "token_type_ids" in (getattr(dataset, "column_names", None) or ()) and bool(
                metadata_behind(dataset)
            )
            self.heads.require_fit(self._as_padded(block_size_of(dataset) or 0), int(is_typed))
        elif isinstance(stored, Dataset | list) and len(stored) and self._masks_itself:
            with suppress(NoSizes):
                longest = column_sizes(stored, ["length", "input_ids"]).max()
                first = (stored if isinstance(stored, list) else DatasetView(stored))[0]
                self.heads.require_fit(self._as_padded(int(longest)), int(max(first.get("token_type_ids", [0]))))

    # These methods load the data.

    @property
    def _masks_itself(self) -> bool:
        """Return whether the collator is ours, so that its steps can be taken apart."""
        return type(self.data_collator).__call__ is DataCollatorForPreTraining.__call__ and bool(
            self.data_collator.mlm_probability
        )

    def make_loader(
        self, dataset: AnyDataset, is_training: bool, usual: MakeLoader
    ) -> DataLoaderShard | TrainingLoader:
        """Check the rows against the model and the tokenizer, and make a loader whose masks survive a resume.

        Args:
            dataset: The rows to load.
            is_training: Whether they are for training. Evaluation gets the same masks every time.
            usual: A function `usual(rows, batch_size=None)` that makes Trainer's own loader.

        Returns:
            A loader of masked batches on the device.
        """
        self._check_rows(dataset, is_training)
        collator, args = self.data_collator, self.args

        def with_our_collator(rows: AnyDataset, size: int | None = None) -> DataLoaderShard:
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

    def get_resumed_dataloader(self, dataloader: DataLoader, num_batches: int) -> DataLoader | TrainingLoader:
        """Skip the batches that a checkpoint has been trained on.

        Args:
            dataloader: The loader for training.
            num_batches: How many batches to skip.

        Returns:
            A loader that starts after them.
        """
        if isinstance(dataloader, TrainingLoader):
            return dataloader.resumed(num_batches)
        return super().get_resumed_dataloader(dataloader, num_batches)

    def _masked(self, rows: Unmasked | Batch, number: int) -> Batch:
        """Return the step's micro-batch of that `number`, masked and on the device."""
        args, step = self.args, self.state.global_step
        if isinstance(rows, Unmasked):
            first, last = self.mask_schedule or (self.data_collator.mlm_probability,) * 2
            rate = first + (last - first) * min(step / max(self.state.max_steps - 1, 1), 1)
            rows = self.data_collator.for_training(rows, (data_seed(args), step, number, self._training_rank[0]), rate)
        return self._placed(rows)

    def _placed(self, batch: Batch) -> Batch:
        if self._masks_itself and self.args.device.type == "cuda" and self.args.dataloader_pin_memory:
            return batch.pin_memory().to(self.args.device, non_blocking=True)
        return to_device(batch, self.args.device)

    # These methods compute the loss.

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], torch.Tensor | None]:
        """Take one step's micro-batches, and count their labels.

        Args:
            epoch_iterator: The iterator over the epoch's batches.
            num_batches: How many micro-batches to take.
            device: The device of training.

        Returns:
            The micro-batches, and float32 [2] with the step's numbers of masked tokens and of pairs, each a mean over
            the ranks. The latter is None if no batch is left.
        """
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        counts = [count_labels(*self.heads.labels_of(batch)) for batch in batches]
        return batches, step_counts(counts, self.accelerator) if batches else None

    def compute_loss(
        self,
        model: PreTrainedModel,
        inputs: Mapping[str, torch.Tensor],
        return_outputs: bool = False,
        num_items_in_batch: torch.Tensor | None = None,
    ) -> torch.Tensor | tuple[torch.Tensor, HeadOutputs]:
        """Compute what one micro-batch adds to its step's loss.

        Args:
            model: The model, as Trainer has wrapped it.
            inputs: The masked micro-batch.
            return_outputs: Whether to return the predictions too.
            num_items_in_batch: The counts from `get_batch_samples`. With None the micro-batch's own are used.

        Returns:
            The loss. With `return_outputs` it is a pair of the loss and the HeadOutputs, whose `logits` are float32
            [labels, vocabulary].
        """
        counts = num_items_in_batch
        if counts is None:
            counts = count_labels(*self.heads.labels_of(inputs)).clamp(min=1)
        found = self.heads.predict(model, inputs)
        loss = (sum_losses(found, self.args.label_smoothing_factor).to(counts.device) / counts).sum()
        return (loss, found) if return_outputs else loss

    # These methods evaluate.

    def evaluation_loop(
        self,
        dataloader: DataLoader,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> EvalLoopOutput:
        """Run Trainer's loop, and add scores that are means over all masked tokens and all pairs.

        Args:
            dataloader: The loader of the rows to score.
            description: The name of the loop in Trainer's log.
            prediction_loss_only: Whether to keep no logits and labels. With None the TrainingArguments decide.
            ignore_keys: Trainer's argument, which has no effect here.
            metric_key_prefix: The prefix of each metric's name.

        Returns:
            Trainer's output, whose metrics hold `loss`, `perplexity`, `masked_accuracy` and any `pair_accuracy`.
        """
        self._scores = [torch.empty(0, 2, 3)]
        output = super().evaluation_loop(dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix)
        self.row_scores = torch.cat(self._scores)  # The commands take a standard error from these.
        metrics = mean_scores(self.row_scores)
        output.metrics.update({f"{metric_key_prefix}_{name}": value for name, value in metrics.items()})
        return output

    @torch.no_grad()
    def prediction_step(
        self,
        model: PreTrainedModel,
        inputs: Mapping[str, torch.Tensor],
        prediction_loss_only: bool,
        ignore_keys: list[str] | None = None,
    ) -> StepOutputs:
        """Add one batch to the running scores of `evaluation_loop`.

        Args:
            model: The model, as Trainer has wrapped it.
            inputs: The masked batch.
            prediction_loss_only: Whether to skip the full logits, which only `predict` and `compute_metrics` need.
            ignore_keys: Trainer's argument, which has no effect here.

        Returns:
            The loss [rows], the logits [rows, width, vocabulary] and the labels [rows, width]. With a head for pairs,
            the last two are tuples that also hold the pairs'. With `prediction_loss_only` all three are None.
        """
        inputs = to_device(inputs, self.args.device)
        labels, pair_labels = self.heads.labels_of(inputs)
        with self.compute_loss_context_manager():
            scores = score_rows(self.heads.predict(model, inputs), len(labels))
            # Scores are gathered row by row, so that those which only fill up the ranks' last batch are dropped.
            self._scores.append(self.accelerator.gather_for_metrics(scores).cpu())
            if prediction_loss_only:
                return None, None, None
            outputs = model(**self.heads.arguments(inputs))
        counts, losses, _ = scores.sum(0).T
        loss = (losses / counts.clamp(min=1)).sum().repeat(len(labels))
        return (loss, outputs[0], labels) if pair_labels is None else (loss, outputs[:2], (labels, pair_labels))

    def hyperparameter_search(
        self,
        hp_space: Callable[..., dict[str, Any]] | None = None,
        compute_objective: Callable[[dict[str, float]], float] | None = None,
        *more: Any,
        **kwargs: Any,
    ) -> BestRun | list[BestRun]:
        """Search as Trainer does, but keep perplexity and the accuracies out of the default objective.

        Args:
            hp_space: A function that defines the search space, as under Trainer.
            compute_objective: A function from the metrics to the objective. By default that is the loss or, as under
                Trainer, the sum of the metrics of your own.
            *more: The other arguments of Trainer's method.
            **kwargs: The other keyword arguments of Trainer's method.

        Returns:
            The best run, or the best runs of a search with several objectives.
        """
        return super().hyperparameter_search(hp_space, compute_objective or _objective, *more, **kwargs)


def _objective(metrics: dict[str, float]) -> float:
    own = {name: value for name, value in metrics.items() if not name.endswith((*SCORES[1:], "_time", "_seen"))}
    return default_compute_objective(own)
