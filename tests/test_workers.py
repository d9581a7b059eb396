"""Every collator in DataLoader workers, however they are started."""

import multiprocessing

import pytest
from datasets import Dataset, load_from_disk
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader

import hf_batching as hb
from tests.support import prose


def first_batch(job):
    """One worker runs them all, since starting one by spawn takes seconds."""
    view, collate = job
    return collate(view.__getitems__(range(8)))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_give_the_main_processes_batches(tokenizer, method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system has no {method}")
    row = {
        "lemma": "see",
        "form": "saw",
        "features": "V",
        "words": "hi cats",
        "tags": "A B",
        "num_nodes": 2,
        "edge_index": [[0], [1]],
    }
    Dataset.from_list([row] * 9).save_to_disk("rows")
    view = hb.DatasetView(load_from_disk("rows").shuffle(0))
    collators = [
        hb.DataCollatorForInflection(hb.VocabFileTokenizer.from_dataset([row])),
        hb.DataCollatorForGraphormer(),
        hb.DataCollatorForFields({"words": hb.TextField(is_target=True).build_vocab(["hi"])}),
        hb.DataCollatorForTagging(tokenizer, ["A", "B"]),
    ]
    pairs = hb.DatasetView(hb.build_pairs(prose(9), tokenizer, block_size=32))
    jobs = [(view, collate) for collate in collators] + [(pairs, hb.DataCollatorForPreTraining(tokenizer, seed=0))]
    here, here_shape = pytree.tree_flatten(list(DataLoader(jobs, None, collate_fn=first_batch)))
    loader = DataLoader(jobs, None, collate_fn=first_batch, num_workers=1, multiprocessing_context=method)
    there, there_shape = pytree.tree_flatten(list(loader))
    assert there_shape == here_shape and [each.tolist() for each in there] == [each.tolist() for each in here]


def test_a_workers_error_keeps_its_message():
    collate = hb.DataCollatorForFields({"label": hb.LabelField()})
    with pytest.raises(ValueError, match="Row 0 of the batch, column 'label'"):
        list(DataLoader([{"label": None}], collate_fn=collate, num_workers=1))
