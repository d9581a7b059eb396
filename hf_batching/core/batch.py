"""This module defines Batch, which every collator returns."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import torch
from tokenizers import Encoding
from torch.utils import _pytree as pytree
from transformers.tokenization_utils_base import BatchEncoding

from hf_batching.core.nested import map_members, map_tensors, members_of, tensors_in, to_device
from hf_batching.core.variants import Traits, variant
from hf_batching.errors import InputError

RowIndex = slice | range | list | torch.Tensor | np.ndarray


class Batch(BatchEncoding, OrderedDict):
    """A Batch is a `BatchEncoding` that knows its size and its targets, and moves nested tensors.

    Args:
        data: The fields by name. Each is a tensor, an array, a list of rows or a nest of those.
        target_fields: The names of the fields that a model predicts. By default they are `labels` and each `*_label`.
        batch_size: The number of rows. By default it is the length of the first field that has one.
        time_first: The names of the fields whose rows are their second axis.
        pad_ids: The id that fields are padded with, by name. A loss that is a mean over one leaves that id out.

    >>> batch = Batch({"input_ids": torch.ones(2, 5, dtype=torch.long), "labels": torch.zeros(2)})
    >>> batch.to("meta", torch.float16)
    Batch of 2
      input_ids: [2, 5] int64 meta
      labels: [2] float16 meta (target)
    >>> x, y = batch.unpack()
    >>> x is batch.input_ids, y is batch["labels"]
    (True, True)
    """

    _base: type["Batch"] | None = None
    _traits = Traits()
    _encodings: list[Encoding] | None
    _n_sequences: int | None

    # It is a real dict, and holds its fields itself, because nn.DataParallel splits no other kind of mapping.
    # It is an ordered one, because FSDP keeps the class of no other dict.
    __setitem__, __delitem__, __contains__ = OrderedDict.__setitem__, OrderedDict.__delitem__, OrderedDict.__contains__
    __iter__, __len__, keys, values, items = (
        OrderedDict.__iter__,
        OrderedDict.__len__,
        OrderedDict.keys,
        OrderedDict.values,
        OrderedDict.items,
    )

    def __init__(
        self,
        data: Mapping[str, Any] | Iterable[tuple[str, Any]] | None = None,
        *,
        target_fields: Iterable[str] | None = None,
        batch_size: int | None = None,
        time_first: Iterable[str] | None = None,
        pad_ids: Mapping[str, int] | None = None,
    ) -> None:
        OrderedDict.update(self, data or ())
        self.__dict__.update(_encodings=None, _n_sequences=None)
        if type(data) is not dict and isinstance(data, BatchEncoding):  # The first test is much the quicker.
            self.__dict__.update(_encodings=data.encodings, _n_sequences=data.n_sequences)
            if isinstance(data, Batch) and data._traits != Traits():
                self._change(**data._traits._asdict())
        if target_fields is not None:
            self.target_fields = target_fields
        if time_first is not None:
            self._change(time_first=self._names(time_first))
        if pad_ids:
            self._change(pad_ids=tuple((name, pad_ids[name]) for name in self._names(pad_ids)))
        if batch_size is not None:
            self.batch_size = batch_size

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls._traits.size is None:
            _register(cls)

    @property
    def data(self) -> Self:
        """Return the batch itself, since BatchEncoding looks for the fields here."""
        return self

    @data.setter
    def data(self, fields: Mapping[str, Any]) -> None:
        fields = dict(fields)
        OrderedDict.clear(self)
        OrderedDict.update(self, fields)

    @property
    def target_fields(self) -> tuple[str, ...]:
        """Return the names that were given as targets, or else `labels` and each `*_label`."""
        if self._traits.targets is None:
            return tuple(key for key in self if key == "labels" or str(key).endswith("_label"))
        return tuple(key for key in self._traits.targets if key in self)

    @target_fields.setter
    def target_fields(self, names: Iterable[str]) -> None:
        self._change(targets=self._names(names))

    @property
    def input_fields(self) -> tuple[str, ...]:
        """Return the names of the fields that are not targets."""
        targets = self.target_fields
        return tuple(key for key in self if key not in targets)

    @property
    def pad_ids(self) -> dict[str, int]:
        """Return the ids that were given as the padding of fields, by name."""
        return dict(self._traits.pad_ids)

    @property
    def batch_size(self) -> int:
        """Return the size that was given, or else the length of the first field that has one."""
        return self._size() or 0

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        # Where a field shows the size, that field is remembered and not the number, which slicing would make stale.
        measures = ((name, axis) for axis in (0, 1) for name in self if self._length(name, axis) == size)
        measure = next(measures, None)
        self._change(measure=measure, size=size if measure is None else None)

    @property
    def device(self) -> torch.device | None:
        """Return the device of the first tensor, or None where there is no tensor."""
        return next((tensor.device for tensor in tensors_in(dict(self))), None)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move or cast every tensor as `to_device` does, in place.

        Args:
            *args: A device, a dtype or a tensor, as `Tensor.to` takes them.
            **kwargs: The options of `Tensor.to`, such as `non_blocking`.

        Returns:
            This batch.
        """
        self.data = to_device(dict(self), *args, **kwargs)
        return self

    def pin_memory(self) -> Self:
        """Pin every tensor, in place. A DataLoader with `pin_memory=True` calls this.

        Returns:
            This batch.
        """
        self.data = map_tensors(lambda tensor: tensor.pin_memory(), dict(self))
        return self

    def unpack(self) -> tuple[Any, Any]:
        """Separate the inputs from the targets, as torchtext's batches did.

        Returns:
            `(inputs, targets)`. Each is None, one value, or a tuple of values in the order of the fields.
        """

        def pick(names: tuple[str, ...]) -> Any:
            values = tuple(self[name] for name in names)
            return values[0] if len(values) == 1 else values or None

        return pick(self.input_fields), pick(self.target_fields)

    def __getitem__(self, key: str | int | RowIndex) -> Any:
        """Pick a field or some rows.

        Args:
            key: A field's name, or a slice, a list of indices or a mask of rows. If the batch was made from a fast
                tokenizer's output, an integer picks that row's `Encoding`.

        Returns:
            The field, a new Batch of those rows, or the `Encoding`.
        """
        if isinstance(key, RowIndex):
            return self._rows(key)
        if isinstance(key, int | np.integer) and self._encodings is not None:
            return self._encodings[key]
        return OrderedDict.__getitem__(self, key)

    def _rows(self, index: RowIndex) -> Self:
        size, traits = self.batch_size, self._traits
        picked = np.arange(size)[index.cpu().numpy() if isinstance(index, torch.Tensor) else index]
        if picked.ndim != 1:
            raise InputError("Pick rows with a slice, a list of indices or a mask. For one row, use [i : i + 1].")
        rows = picked.tolist()
        index = index if isinstance(index, slice) and (index.step or 1) > 0 else rows
        may_be_time_first = traits.time_first is None and (traits.measure or traits.size) is not None

        def take(name: str, value: Any) -> Any:
            if isinstance(value, Batch) and value.batch_size == size:
                return value._rows(index)
            if _holds_rows(name, value, size):
                return type(value)(value[row] for row in rows)
            if not isinstance(value, torch.Tensor | np.ndarray) or not value.ndim:
                return map_members(lambda member: take(name, member), value)
            axis = 1 if name in (traits.time_first or ()) and value.ndim > 1 else 0
            if value.shape[axis] != size or (may_be_time_first and value.shape[1:2] == (size,)):
                raise InputError(
                    f"Can't tell the {size} rows of {name!r}, which has the shape {list(value.shape)}. "
                    "Name the fields whose rows are their second axis, if any, with Batch(..., time_first=[...])."
                )
            return value[:, index] if axis else value[index]

        batch = self.copy()
        batch.data = {name: take(name, value) for name, value in self.items()}
        batch._encodings = self._encodings and [self._encodings[row] for row in rows]
        if traits.size is not None:
            batch.batch_size = len(rows)
        return batch

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The batch has no field {name!r}. It has {list(self)}.")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or isinstance(getattr(type(self), name, None), property):
            object.__setattr__(self, name, value)
        else:
            self[name] = value

    def __delattr__(self, name: str) -> None:
        if name in self:
            del self[name]
        else:
            object.__delattr__(self, name)

    def __or__(self, other: Any) -> Self:
        return self.copy().__ior__(other)

    def __ror__(self, other: Any) -> Self:
        batch = self.copy()
        batch.data = {**other, **self}
        return batch

    def __ior__(self, other: Any) -> Self:
        OrderedDict.update(self, other)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle holds only the class and plain containers, so torch.load needs only `safe_globals([Batch])`.
        return self._plain_class(), ({},), (dict(self), tuple(self._traits), vars(self))

    def __setstate__(self, state: tuple[dict[str, Any], tuple[Any, ...], dict[str, Any]]) -> None:
        fields, traits, attributes = state
        self.data = fields
        self.__dict__.update(attributes)
        self._change(**Traits(*traits)._asdict())

    def copy(self) -> Self:
        """Copy the batch, but not its tensors.

        Returns:
            A new Batch with the same fields, targets and size.
        """
        batch = OrderedDict.__new__(type(self))
        OrderedDict.update(batch, self)
        batch.__dict__.update(vars(self))
        return batch

    __copy__ = copy

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} of {self.batch_size}"]
        for name, value in self.items():
            first, *rest = _describe(value).split("\n")
            lines.append(f"  {name}: {first}{' (target)' if name in self.target_fields else ''}")
            lines.extend(f"  {line}" for line in rest)
        return "\n".join(lines)

    def _names(self, names: Iterable[str]) -> tuple[str, ...]:
        names = (names,) if isinstance(names, str) else tuple(names)
        for name in names:
            if name not in self:
                raise InputError(f"{name!r} is not among the fields {list(self)}.")
        return names

    def _size(self) -> int | None:
        traits = self._traits
        if traits.size is not None:
            return traits.size
        measures = [(name, 1 if name in (traits.time_first or ()) else 0) for name in self]
        lengths = (self._length(*each) for each in ([traits.measure, *measures] if traits.measure else measures))
        return next((length for length in lengths if length is not None), None)

    def _length(self, name: str, axis: int) -> int | None:
        if self._traits.time_first is not None and (name in self._traits.time_first) != (axis == 1):
            return None
        return _length(OrderedDict.get(self, name), axis)

    def _plain_class(self) -> Any:
        return vars(type(self)).get("_base") or type(self)

    def _change(self, **traits: Any) -> None:
        self.__class__ = variant(self._plain_class(), self._traits._replace(**traits))


def _register(cls: type[Batch]) -> None:
    """Make a class a node of torch's pytrees, which keeps its traits through flattening."""

    def first_length(batch: Batch) -> int | None:
        return _length(dict(batch), 0)

    def context(batch: Batch) -> tuple[list[str], tuple[int, int | None] | None]:
        size = batch._traits.size
        return list(batch), None if size is None else (size, first_length(batch))

    def unflatten(values: Iterable[Any], context: Any) -> Batch:
        (names, given), batch = context, OrderedDict.__new__(cls)
        Batch.__init__(batch, zip(names, values, strict=True))
        if given is not None and given[1] == first_length(batch):  # Else the rows have changed, and the size is stale.
            batch._change(size=given[0])
        return batch

    def flatten_with_keys(batch: Batch) -> tuple[list[Any], Any]:
        return [(pytree.MappingKey(key), value) for key, value in batch.items()], context(batch)

    pytree.register_pytree_node(
        cls,
        lambda batch: (list(batch.values()), context(batch)),
        unflatten,
        flatten_with_keys_fn=flatten_with_keys,
    )


_register(Batch)


def _holds_rows(name: str, value: Any, size: int) -> bool:
    """Return whether `value` has one member for each row, as a list or as a tuple of strings or numbers."""
    if type(value) not in (list, tuple) or len(value) != size:
        return False
    if isinstance(value, tuple):
        return all(isinstance(member, str | int | float) for member in value)
    if size > 1 and all(isinstance(member, torch.Tensor) and member.shape[:1] == (size,) for member in value):
        raise InputError(f"Can't tell whether {name!r} lists rows or whole tensors. Stack it, or make it a tuple.")
    return True


def _length(value: object, axis: int) -> int | None:
    """Return the length along `axis` of the first thing in a nest that has one."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.shape[axis] if value.ndim > axis else None
    if axis == 0 and isinstance(value, Batch):
        return value._size()
    if axis == 0 and isinstance(value, list):
        return len(value)
    lengths = (_length(member, axis) for member in members_of(value))
    return next((length for length in lengths if length is not None), None)


def _describe(value: object) -> str:
    if isinstance(value, torch.Tensor):
        return f"{list(value.shape)} {str(value.dtype).removeprefix('torch.')} {value.device}"
    if isinstance(value, np.ndarray):
        return f"{list(value.shape)} {value.dtype} numpy"
    if isinstance(value, Batch):
        return repr(value)
    if isinstance(value, list):
        return f"list of {len(value)}"
    members = ", ".join(_describe(member) for member in members_of(value))
    return f"{type(value).__name__}({members})" if members else type(value).__name__
