import pickle
import random

import numpy as np
import pyarrow as pa
import pytest
import torch
from datasets import Dataset, DatasetDict, concatenate_datasets, load_from_disk

from hf_batching import DatasetView
from hf_batching.core.rows import Rows


def sample(size=60):
    draw = random.Random(0)

    def numbers():
        return [draw.randrange(99) for _ in range(draw.randrange(4))]

    return Dataset(
        pa.table(
            {
                "flat": pa.array([numbers() for _ in range(size)], pa.list_(pa.int16())),
                "large": pa.array([numbers() for _ in range(size)], pa.large_list(pa.float32())),
                "deep": [[numbers() for _ in numbers()] for _ in range(size)],
                "fixed": pa.array([[i, i] for i in range(size)], pa.list_(pa.int64(), 2)),
                "one": range(size),
                "word": [f"w{i}" for i in range(size)],
            }
        )
    )


def on_disk(dataset):
    dataset.save_to_disk("saved", num_shards=3)
    return load_from_disk("saved")


def nested(column):
    values = column.values.tolist()
    for offsets in reversed(column.offsets):
        values = [values[offsets[i] : offsets[i + 1]] for i in range(len(offsets) - 1)]
    return values


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data,
        lambda data: data.shuffle(1),
        lambda data: data.select(range(13, 50)),
        lambda data: data.train_test_split(0.5, seed=0)["test"],
        lambda data: concatenate_datasets([data.select(range(5, 9)), data.select(range(20, 60))]).shuffle(2),
        lambda data: on_disk(data).shuffle(3).select(range(4, 40)),
        lambda data: data.with_format("torch"),
    ],
)
def test_columns_equal_the_datasets_own(change):
    """This also fails if datasets renames `_indices`, or changes what it means."""
    dataset = change(sample())
    view = pickle.loads(pickle.dumps(DatasetView(dataset)))
    indices = [3, 0, len(dataset) - 1, 3, 17, -2, *range(len(dataset))]
    rows, expected = (Rows(view.__getitems__(indices)), dataset.with_format(None)[[i % len(dataset) for i in indices]])
    for name in ("flat", "large", "deep", "fixed", "one"):
        assert nested(rows.ragged(name)) == expected[name]
    assert rows.values("word") == expected["word"] and view[17]["one"] == expected["one"][4]


@pytest.mark.parametrize("form", [list, np.array, torch.tensor, lambda row: [np.array(part) for part in row]])
def test_plain_rows_in_any_form(form):
    values = [[[1, 2], [3, 4]], [], [[5, 6]]]
    assert nested(Rows([{"x": form(value)} for value in values]).integers("x", 2)) == values


def test_formats_and_transforms_are_kept():
    assert list(DatasetView(sample().with_format("torch", columns=["one"]))[2]) == ["one"]
    doubled = DatasetView(sample().with_transform(lambda batch: {"two": [2 * one for one in batch["one"]]}))
    assert Rows(doubled.__getitems__([1, 4])).values("two") == [2, 8] and not isinstance(doubled[0], dict)


def test_iteration_ends_and_rows_pickle_small():
    view = DatasetView(sample())
    assert [row["one"] for row in view] == list(range(60))
    assert len(pickle.dumps(view[0])) < 400


def test_errors_name_the_row_and_the_remedy():
    with pytest.raises(ValueError, match=r"no column 'y', only \['x'\].*DatasetView"):
        Rows([{"x": 1}]).ragged("y")
    with pytest.raises(ValueError, match=r"Row 1 of the batch, column 'x'.*\['a'\]"):
        Rows([{"x": [1]}, {"x": ["a"]}]).ragged("x")
    with pytest.raises(ValueError, match="Row 2 of the dataset, column 'x': a value is missing"):
        Rows(DatasetView(Dataset.from_dict({"x": [[1], [2], [None]]})).__getitems__([2, 0])).integers("x", 1)
    with pytest.raises(TypeError, match="pass one split"):
        DatasetView(DatasetDict(train=sample()))
