import copy
import gc
import json
import pickle
from collections import defaultdict, namedtuple
from collections.abc import MutableMapping
from dataclasses import dataclass

import pytest
import torch
from torch.nn.parallel import scatter_gather
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader
from transformers import BatchEncoding, Trainer
from transformers.modeling_outputs import BaseModelOutput

from hf_batching import Batch, to_device
from hf_batching.core.nested import tensors_in
from tests.support import arguments, needs_cuda

Point = namedtuple("Point", "x name")


@dataclass(frozen=True)
class Box:
    content: torch.Tensor


class Mine(Batch):
    pass


def nest():
    return {
        "ids": torch.ones(2, 3, dtype=torch.long),
        "mask": torch.ones(2, 3, dtype=torch.bool),
        "inner": Batch({"y": torch.ones(2)}, target_fields=["y"]),
        "mixed": {"list": [torch.ones(1), "text"], "tuple": (torch.ones(1), None)},
        "point": Point(torch.ones(1), "p"),
        "box": Box(torch.ones(1)),
    }


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        (("meta", torch.float16), {}),
        ((), {"device": torch.device("meta"), "dtype": torch.float16, "non_blocking": True}),
        ((torch.ones(1, dtype=torch.float16, device="meta"),), {}),
    ],
)
def test_to_reaches_every_tensor_and_casts_only_floats(args, kwargs):
    batch = Batch(nest())
    assert batch.to(*args, **kwargs) is batch
    assert [tensor.device.type for tensor in tensors_in(batch)] == ["meta"] * 7
    assert [tensor.dtype for tensor in tensors_in(batch)] == [torch.int64, torch.bool] + [torch.float16] * 5
    assert batch.point.name == "p" and batch.mixed["list"][1] == "text" and batch.box.content.is_meta
    assert batch.inner.target_fields == ("y",) and batch.device.type == "meta"


def test_to_device_leaves_the_original_alone():
    original = defaultdict(list, nest(), output=BaseModelOutput(last_hidden_state=torch.ones(1)))
    moved = to_device(original, "meta")
    assert type(moved) is defaultdict and moved["output"].last_hidden_state.is_meta and moved["inner"].y.is_meta
    assert not any(tensor.is_meta for tensor in tensors_in(original))


def test_other_mappings_and_pythons_dtypes():
    class Wrapper(MutableMapping):
        def __init__(self, inner):
            self.inner = inner

        __getitem__, __setitem__, __delitem__, __iter__, __len__ = (
            property(lambda self, name=name: getattr(self.inner, f"__{name}__"))
            for name in ("getitem", "setitem", "delitem", "iter", "len")
        )

    original = Wrapper({"x": torch.ones(1), "ids": torch.tensor([1])})
    assert [each.dtype for each in to_device(original, float).values()] == [torch.float64, torch.int64]
    assert original["x"].dtype == torch.float32


def test_memory_format_touches_only_tensors_of_its_rank():
    batch = Batch({"image": torch.ones(2, 3, 4, 4), "labels": torch.ones(2)}).to(memory_format=torch.channels_last)
    assert batch.image.is_contiguous(memory_format=torch.channels_last)


def test_pin_memory_has_the_same_reach(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor.to("meta"))
    assert [tensor.is_meta for tensor in tensors_in(Batch(nest()).pin_memory())] == [True] * 7


@needs_cuda
def test_pinned_batches_move_without_blocking():
    batch = next(iter(DataLoader([0], collate_fn=lambda _: Batch(nest()), pin_memory=True)))
    assert all(tensor.is_pinned() for tensor in tensors_in(batch))
    assert all(tensor.is_cuda and tensor.all() for tensor in tensors_in(batch.to("cuda", non_blocking=True)))


def test_attributes_are_keys():
    batch = Batch({"a": 1, "tokens": 2})
    batch.a, batch.b = 3, 4
    assert isinstance(batch, BatchEncoding) and dict(batch) == {"a": 3, "tokens": 2, "b": 4}
    assert callable(batch.tokens) and len(batch) == 3 and not hasattr(batch, "c")


def test_a_tokenizers_output_keeps_its_encodings(tokenizer):
    """This also fails if BatchEncoding renames `_encodings` or `_n_sequences`."""
    batch = pickle.loads(pickle.dumps(Batch(tokenizer(["hi cats"], ["hi"]))))
    assert batch.word_ids(0) == [None, 0, 1, None, 0, None] and batch.n_sequences == 2
    assert vars(Batch()).keys() == vars(BatchEncoding()).keys() - {"data"}


def test_unpack_gives_none_one_value_or_a_tuple():
    assert Batch({"a": 1}).unpack() == (1, None)
    assert Batch({"a": 1, "b": 2, "labels": 3}).unpack() == ((1, 2), 3)
    assert Batch({"labels": 3, "next_label": 4}).unpack() == (None, (3, 4))
    assert Batch({"a": 1, "labels": 3}, target_fields=["a"]).unpack() == (3, 1)
    with pytest.raises(ValueError, match="'z' is not among"):
        Batch({"a": 1}, target_fields=["z"])


def test_repr_shows_no_values():
    batch = Batch({"x": (torch.full((2, 3), 77), torch.ones(2)), "raw": ["77", "77"], "n": Batch({"y": torch.ones(2)})})
    assert repr(batch).splitlines() == [
        "Batch of 2",
        "  x: tuple([2, 3] int64 cpu, [2] float32 cpu)",
        "  raw: list of 2",
        "  n: Batch of 2",
        "    y: [2] float32 cpu",
    ]


def time_first(rows=None):
    fields = {"text": torch.ones(7, 2), "tag": torch.ones(2)}
    return Mine(fields, target_fields=["tag"], batch_size=2, pad_ids={"text": 1})


@pytest.mark.parametrize(
    "trip",
    [
        lambda batch: pickle.loads(pickle.dumps(batch)),
        copy.copy,
        copy.deepcopy,
        Batch.copy,
        lambda batch: batch.to("meta"),
        lambda batch: type(batch)(dict(batch)),
        lambda batch: pytree.tree_map(torch.neg, batch),
        lambda batch: next(iter(DataLoader([0], collate_fn=time_first, num_workers=1))),
    ],
)
def test_class_size_and_targets_survive(trip):
    batch = trip(time_first())
    assert type(batch) is type(time_first()) and isinstance(batch, Mine)
    assert (batch.batch_size, batch.input_fields, batch.target_fields) == (2, ("text",), ("tag",))
    assert batch.pad_ids == {"text": 1}


def test_a_copy_has_its_own_fields():
    batch = time_first()
    copy.copy(batch).text = None
    assert batch.text is not None and len(pytree.tree_leaves(batch)) == 2


def test_unpack_inside_compute_loss():
    seen = []

    class Unpacking(Trainer):
        def compute_loss(self, model, inputs, **_):
            x, y = inputs.unpack()
            seen.append((x.shape, y.shape, inputs.batch_size))
            return (model(x.T).squeeze(1) - y).square().mean()

    Unpacking(torch.nn.Linear(7, 1), arguments(), train_dataset=[0] * 16, data_collator=time_first).train()
    assert seen == [((7, 2), (2,), 2)] * 2


def rows_of_four():
    ids, lengths = torch.arange(16).view(4, 4), torch.arange(4)
    fields = {
        "text": (ids, lengths),
        "steps": ids.T,
        "raw": list("abcd"),
        "box": Box(lengths),
        "scale": torch.tensor(2),
    }
    fields["inner"] = Mine({"y": lengths.numpy()}, target_fields=["y"])
    return Batch(fields, target_fields=["inner"], time_first=["steps"], batch_size=4)


@pytest.mark.parametrize(
    ("index", "rows"),
    [
        (slice(1, 3), [1, 2]),
        (slice(None, None, -2), [3, 1]),
        (slice(9, None), []),
        (torch.tensor([3, 0, 0]), [3, 0, 0]),
        (torch.tensor([True, False, True, False]), [0, 2]),
        ([-1], [3]),
    ],
)
def test_slices_and_indices_pick_rows_through_every_nest(index, rows):
    batch = rows_of_four()[index]
    ids = [list(range(4 * row, 4 * row + 4)) for row in rows]
    assert batch.text[0].tolist() == batch.steps.T.tolist() == ids and batch.raw == ["abcd"[row] for row in rows]
    assert batch.text[1].tolist() == batch.box.content.tolist() == batch.inner.y.tolist() == rows and batch.scale == 2
    assert (batch.batch_size, batch.target_fields, batch.inner.target_fields) == (len(rows), ("inner",), ("y",))


def test_rows_that_cannot_be_told_are_refused(tokenizer):
    for batch in (
        time_first(),
        Batch({"x": torch.ones(2, 2)}, batch_size=2),
        Batch({"x": torch.ones(5)}, batch_size=2),
    ):
        with pytest.raises(ValueError, match="time_first="):
            batch[:1]
    assert Batch(tokenizer(["hi", "hi cats"]))[1:].word_ids(0) == [None, 0, 1, None]


def test_tuples_and_lists_of_rows():
    assert Batch({"x": torch.ones(3), "ids": ("a", "b", "c")})[range(1, 3)].ids == ("b", "c")
    with pytest.raises(ValueError, match="lists rows or whole tensors"):
        Batch({"x": torch.ones(2), "layers": [torch.ones(2, 5), torch.ones(2, 7)]})[:1]


def test_fsdps_cast_keeps_the_class():
    from torch.distributed.utils import _cast_forward_inputs

    assert _cast_forward_inputs(torch.bfloat16, words=Batch({"x": torch.ones(1)}))[1]["words"].x.dtype == torch.bfloat16


def test_tree_map_leaves_no_stale_size():
    flat = Batch({"nodes": torch.ones(9)}, batch_size=3)
    assert pytree.tree_map(torch.neg, flat).batch_size == type(flat)(dict(flat)).batch_size == 3
    assert pytree.tree_map(lambda tensor: tensor[:2], flat).batch_size == 2
    assert pytree.tree_map(lambda tensor: tensor[..., :1], time_first()).batch_size == 1
    one, other = (Batch({"x": torch.ones(size)}, batch_size=size) for size in (2, 3))
    assert pytree.tree_map(lambda *both: torch.cat(both), one, other).batch_size == 5


def test_data_parallel_splits_nested_batches(monkeypatch):
    monkeypatch.setattr(
        scatter_gather.Scatter, "apply", lambda devices, _, dim, tensor: tensor.chunk(len(devices), dim)
    )
    words = Batch(
        {"ids": torch.arange(3), "pair": Batch({"bounds": torch.arange(3)})}, target_fields=["ids"], batch_size=3
    )
    _, shares = scatter_gather.scatter_kwargs((), {"words": words, "labels": torch.arange(3)}, [0, 1])
    for share, rows in zip(shares, ([0, 1], [2]), strict=True):
        assert share["words"].ids.tolist() == share["words"].pair.bounds.tolist() == share["labels"].tolist() == rows
        assert (share["words"].batch_size, share["words"].target_fields) == (len(rows), ("ids",))


def test_torch_loads_it_safely():
    torch.save(
        Batch({"inner": Batch({"x": torch.ones(5)}, batch_size=2), "y": torch.ones(2)}, target_fields="y"), "b.pt"
    )
    with torch.serialization.safe_globals([Batch]):
        batch = torch.load("b.pt")
    assert (batch.inner.batch_size, batch.target_fields, batch.inner.x.tolist()) == (2, ("y",), [1] * 5)


def test_classes_for_sizes_do_not_pile_up():
    def classes():
        gc.collect()
        return len(Batch.__subclasses__())

    before = classes()
    assert [Batch({"x": torch.ones(1)}, batch_size=size).batch_size for size in range(2, 500)] == list(range(2, 500))
    assert classes() <= before


def test_it_behaves_as_a_dict():
    batch = Batch({"a": 1, "b": 2}, target_fields=["b"])
    assert json.dumps(batch) == json.dumps(batch.data) == '{"a": 1, "b": 2}' and batch == {"a": 1, "b": 2}
    assert dict(batch | {"a": 3}) == {"a": 3, "b": 2} and ({"c": 0} | batch).target_fields == ("b",)
    assert batch.pop("a") == 1 and batch.get("a") is None and dict(**batch) == {"b": 2}


class Graph:
    """This class moves in place and casts every tensor, as PyTorch Geometric's Data does."""

    def __init__(self):
        self.edges = torch.tensor([[0], [1]])

    def to(self, device, non_blocking=False):
        self.edges = self.edges.to(device, non_blocking=non_blocking)
        return self


def test_an_object_with_its_own_to_is_moved_and_its_ids_stay_ids():
    graph = Graph()
    for moved in (
        to_device([graph], "meta", torch.float16)[0],
        to_device(graph, torch.ones(1, device="meta")),
        Batch({"graphs": [graph]}).to(device="meta", non_blocking=True).graphs[0],
    ):
        assert moved.edges.is_meta and moved.edges.dtype == torch.int64
    assert to_device(graph, torch.float16).edges.dtype == torch.int64 and not graph.edges.is_meta
    assert to_device([Graph], "meta") == [Graph]
