"""This module runs `hf-batching evaluate`, which scores models on the masks that `hf-batching train` scores on."""

from pathlib import Path

import torch
from datasets import Dataset
from rich.console import Console
from rich.progress import track
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_batching.adapt.console import Show, quiet_libraries
from hf_batching.adapt.device import autocast, prepare, refusing_lack_of_memory
from hf_batching.adapt.model import WEIGHT_FILES, load_checkpoint, usual_block_size
from hf_batching.adapt.output import write_json
from hf_batching.adapt.report import score_table
from hf_batching.adapt.scoring import clusters_of, measure_change, rows_to_score
from hf_batching.builders.numbered import build_numbered
from hf_batching.core.template import read_template
from hf_batching.core.tokenizer import load_tokenizer
from hf_batching.core.view import DatasetView
from hf_batching.corpus.documents import read_listed
from hf_batching.corpus.readers.reader import Reader
from hf_batching.errors import InputError, writing_to
from hf_batching.io.listing import find_files, refuse_overlap
from hf_batching.masking.collator import DataCollatorForPreTraining
from hf_batching.objectives.blocks import Blocks
from hf_batching.tokenization.bulk_tokenizer import BulkTokenizer
from hf_batching.training.eval_sampler import OrderedBatches
from hf_batching.training.heads import Heads
from hf_batching.training.loss import mean_scores, score_rows
from hf_batching.training.sizes import column_sizes

_BUDGET = 4096


def run_evaluation(
    sources: list[str], names: list[str], reader: Reader, block_size: int | None, out: str | None, show: Show
) -> None:
    if len(set(names)) < len(names):
        raise InputError("Each --model may be given once.")
    if out is not None:
        refuse_overlap(sources, out)
        _require_replaceable(Path(out), names)
    with quiet_libraries():
        documents = read_listed(sources, files := find_files(sources), reader)
        models, tokenizer, usual_size = _load_models(names)
        rows = rows_to_score(build_numbered(documents, Blocks(block_size=block_size or usual_size), tokenizer))
        show([[f"Files: {len(files):,}. Documents: {len(documents):,}. Tokens: {sum(rows['length'][:]):,}."]])
        by_row = {name: score(models.pop(name), tokenizer, rows) for name in names}
    scores = {name: mean_scores(own) for name, own in by_row.items()}
    show(score_table("model", scores))
    for name in names[1:]:
        change = measure_change(by_row[names[0]], by_row[name], clusters_of(rows, documents))
        show([[f"From {names[0]} to {name} the loss changes by {change}."]])
    if out is not None:
        with writing_to(out):
            write_json(Path(out), scores)


def _require_replaceable(out: Path, names: list[str]) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder. --out names a file, such as scores.json.")
    folder = out.absolute().parent.resolve()
    is_a_models = any(folder.is_relative_to(Path(name).resolve()) for name in names)
    if out.exists() and (is_a_models or any((folder / name).exists() for name in WEIGHT_FILES)):
        raise InputError(f"{out} is in a model's folder, so it is not replaced. Choose another --out.")


def _load_models(names: list[str]) -> tuple[dict[str, PreTrainedModel], PreTrainedTokenizerBase, int]:
    """Refuse models whose losses can't be compared. Return them, their tokenizer, and a block size that all take."""
    models, meanings, sizes = {}, set(), []
    for name in names:
        checkpoint, tokenizer = load_checkpoint(name), load_tokenizer(name)
        if checkpoint.lacks_head:
            raise InputError(f"{name} has no trained head for masked tokens, so its loss would say nothing of it.")
        meanings.add((BulkTokenizer.of(tokenizer).identity, read_template(tokenizer, 1)[0], tokenizer.mask_token_id))
        if len(meanings) > 1:
            raise InputError(
                f"{name} has a different tokenizer from {names[0]}. The loss is per token, so the two can't be "
                "compared. Score each model separately."
            )
        models[name] = checkpoint.model
        sizes.append(usual_block_size(checkpoint.model, tokenizer))
    return models, tokenizer, min(sizes)


def score(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, rows: Dataset) -> torch.Tensor:
    """Return the model's scores for each of the rows, as float32 [rows, 2, 3]."""
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    lengths, view = column_sizes(rows, ["length"]), DatasetView(rows)
    precision, heads = prepare(model, device, int(lengths.max()), {}), Heads(model.eval())
    batches = OrderedBatches(lengths, _BUDGET, power=1, rank=0, world_size=1, devices=1)
    collator, found = DataCollatorForPreTraining(tokenizer), []
    with (
        torch.no_grad(),
        autocast(device, precision),
        refusing_lack_of_memory(lambda: "Free the device, or lower --block-size."),
    ):
        for indices in track(batches, "Scoring", console=Console(stderr=True), transient=True):
            batch = collator.for_scoring(view.__getitems__(indices)).to(device)
            found.append(score_rows(heads.predict(model, batch), len(indices)).cpu())
    return torch.cat(found)
