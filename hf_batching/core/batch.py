"""Batch: what every collator returns."""

import dataclasses
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from torch.utils import _pytree as pytree
from transformers.tokenization_utils_base import BatchEncoding

from hf_batching.core.errors import InputError
from hf_batching.core.nests import map_tensors, tensors_in, to_device


class Batch(BatchEncoding):
    """A `BatchEncoding` that knows its size and its targets, and moves nested tensors.

    >>> batch = Batch({"input_ids": torch.ones(2, 5, dtype=torch.long), "labels": torch.zeros(2)})
    >>> batch.to("meta", torch.float16)
    Batch of 2
      input_ids: [2, 5] int64 meta
      labels: [2] float16 meta (target)
    >>> x, y = batch.unpack()
    >>> x is batch.input_ids, y is batch["labels"]
    (True, True)
    """

    # Trainer and accelerate rebuild a batch as `type(batch)(dict)`, which loses all that is on the
    # instance. So what can't be inferred from the fields lives on a cached subclass: see `_variant`.
    _base: type["Batch"] | None = None
    _targets: tuple[str, ...] | None = None
    _size: int | None = None

    data: dict[str, Any]

    def __init__(
        self,
        data: Mapping[str, Any] | None = None,
        *,
        target_fields: Iterable[str] | None = None,
        batch_size: int | None = None,
    ) -> None:
        self.__dict__.update(data=dict(data or {}), _encodings=None, _n_sequences=None)
        if isinstance(data, BatchEncoding):
            self.__dict__.update(_encodings=data.encodings, _n_sequences=data.n_sequences)
        if isinstance(data, Batch):
            if target_fields is None and data._targets is not None:
                target_fields = data.target_fields
            batch_size = data._size if batch_size is None else batch_size
        if target_fields is not None:
            self.target_fields = target_fields
        if batch_size is not None:
            self.batch_size = batch_size

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _register(cls)

    @property
    def target_fields(self) -> tuple[str, ...]:
        """The fields given as targets, or else `labels` and each `*_label`."""
        if self._targets is None:
            return tuple(key for key in self.data if key == "labels" or str(key).endswith("_label"))
        return tuple(key for key in self._targets if key in self.data)

    @target_fields.setter
    def target_fields(self, names: Iterable[str]) -> None:
        names = (names,) if isinstance(names, str) else tuple(names)
        for name in names:
            if name not in self.data:
                raise InputError(f"The target {name!r} is not among the fields {list(self.data)}.")
        self.__class__ = _variant(self._plain_class(), names, type(self)._size)

    @property
    def input_fields(self) -> tuple[str, ...]:
        targets = self.target_fields
        return tuple(key for key in self.data if key not in targets)

    @property
    def batch_size(self) -> int:
        """The size given, or else the length of the first field that has one."""
        return (_infer_size(self.data) or 0) if self._size is None else self._size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        # A size that can be inferred stays off the class, because accelerate may slice the batch.
        carried = None if size == _infer_size(self.data) else size
        self.__class__ = _variant(self._plain_class(), self._targets, carried)
        self._size = size

    @property
    def device(self) -> torch.device | None:
        """The device of the first tensor, or None where there is no tensor."""
        return next((tensor.device for tensor in tensors_in(self.data)), None)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move or cast every tensor as `to_device` does, in place."""
        self.data = to_device(self.data, *args, **kwargs)
        return self

    def pin_memory(self) -> Self:
        """Pin every tensor, in place. A DataLoader with `pin_memory=True` calls this."""
        self.data = map_tensors(lambda tensor: tensor.pin_memory(), self.data)
        return self

    def unpack(self) -> tuple[Any, Any]:
        """`(inputs, targets)`, each None, one value, or a tuple of values."""

        def pick(names: tuple[str, ...]) -> Any:
            values = tuple(self.data[name] for name in names)
            return values[0] if len(values) == 1 else values or None

        return pick(self.input_fields), pick(self.target_fields)

    def __getattr__(self, name: str) -> Any:
        fields = vars(self).get("data", {})
        if name not in fields:
            raise AttributeError(f"The batch has no field {name!r}. It has {list(fields)}.")
        return fields[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or name == "data" or isinstance(getattr(type(self), name, None), property):
            object.__setattr__(self, name, value)
        else:
            self.data[name] = value

    def __delattr__(self, name: str) -> None:
        if name in self.data:
            del self.data[name]
        else:
            object.__delattr__(self, name)

    def __reduce__(self) -> tuple[Any, ...]:
        state = {**vars(self), "data": dict(self.data)}
        return _restore, (self._plain_class(), self._targets, type(self)._size, state)

    def copy(self) -> Self:
        return self.__copy__()

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} of {self.batch_size}"]
        for name, value in self.data.items():
            first, *rest = _describe(value).split("\n")
            lines.append(f"  {name}: {first}{' (target)' if name in self.target_fields else ''}")
            lines.extend(f"  {line}" for line in rest)
        return "\n".join(lines)

    def _plain_class(self) -> Any:
        return vars(type(self)).get("_base") or type(self)


@cache
def _variant(base: Any, targets: tuple[str, ...] | None, size: int | None) -> Any:
    if targets is None and size is None:
        return base
    members = {"_base": base, "_targets": targets, "_size": size, "__module__": base.__module__}
    return type(base.__name__, (base,), members)


def _restore(base: Any, targets: tuple[str, ...] | None, size: int | None, state: dict[str, Any]) -> Batch:
    batch: Batch = object.__new__(_variant(base, targets, size))
    batch.__dict__.update(state)
    return batch


def _register(cls: type[Batch]) -> None:
    def context(batch: Batch) -> tuple[list[str], int | None]:
        return list(batch.data), batch._size

    def unflatten(values: Iterable[Any], context: Any) -> Batch:
        batch = object.__new__(cls)
        Batch.__init__(batch, dict(zip(context[0], values, strict=True)))
        batch._size = context[1]
        return batch

    def flatten_with_keys(batch: Batch) -> tuple[list[Any], Any]:
        return [(pytree.MappingKey(key), value) for key, value in batch.data.items()], context(batch)

    pytree.register_pytree_node(
        cls,
        lambda batch: (list(batch.data.values()), context(batch)),
        unflatten,
        flatten_with_keys_fn=flatten_with_keys,
    )


_register(Batch)


def _infer_size(value: Any) -> int | None:
    if isinstance(value, Batch) and value._size is not None:
        return value._size
    if isinstance(value, torch.Tensor | np.ndarray):
        return len(value) if value.ndim else None
    if isinstance(value, list):
        return len(value)
    sizes = (_infer_size(member) for member in _members(value))
    return next((size for size in sizes if size is not None), None)


def _members(value: Any) -> Iterable[Any]:
    if isinstance(value, Mapping):
        return value.values()
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return value if isinstance(value, tuple) else ()


def _describe(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{list(value.shape)} {str(value.dtype).removeprefix('torch.')} {value.device}"
    if isinstance(value, np.ndarray):
        return f"{list(value.shape)} {value.dtype} numpy"
    if isinstance(value, Batch):
        return repr(value)
    if isinstance(value, list):
        return f"list of {len(value)}"
    members = ", ".join(_describe(member) for member in _members(value))
    return f"{type(value).__name__}({members})" if members else type(value).__name__
