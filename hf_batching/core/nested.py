"""This module reaches every tensor in a nest of containers."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import torch
from torch.nn.utils.rnn import PackedSequence

T = TypeVar("T")

_DTYPES = {float: torch.float64, int: torch.int64, bool: torch.bool, complex: torch.complex128}


def map_tensors(
    change: Callable[[torch.Tensor], torch.Tensor], value: Any, other: Callable[[Any], Any] = lambda leaf: leaf
) -> Any:
    """Copy the nest `value`, with its classes, and apply `change` to each tensor and `other` to each other leaf."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, PackedSequence):  # torch wants its batch sizes to stay on the CPU.
        data, *indices = map_tensors(change, [value.data, value.sorted_indices, value.unsorted_indices])
        return PackedSequence(data, value.batch_sizes, *indices)
    mapped = map_members(lambda member: map_tensors(change, member, other), value)
    return other(value) if mapped is value else mapped


def map_members(change: Callable[[Any], Any], value: Any) -> Any:
    """Copy a mapping, list, tuple or dataclass with `change` applied to each member. Anything else passes through."""
    if isinstance(value, Mapping):
        items = {key: change(item) for key, item in value.items()}
        # A shallow copy of any other mapping might use the original's storage.
        if not isinstance(value, dict | UserDict):
            return type(value)(items)  # type: ignore[call-arg]
        clone = copy.copy(value)
        for key, item in items.items():  # A ModelOutput refuses `update`.
            clone[key] = item
        return clone
    if isinstance(value, list | tuple):
        members = [change(member) for member in value]
        return type(value)(*members) if hasattr(value, "_fields") else type(value)(members)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        instance = copy.copy(value)
        for field in dataclasses.fields(value):
            if hasattr(value, field.name):
                object.__setattr__(instance, field.name, change(getattr(value, field.name)))
        return instance
    return value


def members_of(value: object) -> Iterable[Any]:
    """Return the members of a mapping, tuple or dataclass. A list is not opened, since in a batch it holds rows."""
    if isinstance(value, Mapping):
        return value.values()
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return value if isinstance(value, tuple) else ()


def tensors_in(value: object) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []

    def collect(tensor: torch.Tensor) -> torch.Tensor:
        found.append(tensor)
        return tensor

    map_tensors(collect, value)
    return found


def to_device(value: T, *args: Any, **kwargs: Any) -> T:
    """Move or cast every tensor in a nest of containers.

    A float dtype touches only float tensors, and an integer dtype only integer tensors, so that ids stay ids and masks
    stay masks.

    Args:
        value: A tensor, or any nest of mappings, lists, tuples and dataclasses.
        *args: A device, a dtype or a tensor, as `Tensor.to` takes them.
        **kwargs: The options of `Tensor.to`, such as `non_blocking`.

    Returns:
        A new nest of the same classes. Any other object with a `.to` of its own is copied and sent to the device, but
        not cast. The rest is unchanged.

    >>> moved = to_device({"ids": [torch.tensor([1])], "x": torch.ones(1)}, "meta", torch.float16)
    >>> moved["ids"][0].dtype, moved["x"].dtype, moved["x"].device
    (torch.int64, torch.float16, device(type='meta'))
    """
    args = tuple(_DTYPES.get(argument, argument) if isinstance(argument, type) else argument for argument in args)
    if isinstance(dtype := kwargs.get("dtype"), type):
        dtype = kwargs["dtype"] = _DTYPES.get(dtype, dtype)
    device = kwargs.get("device")
    for argument in (*args[:2], kwargs.get("other"), kwargs.get("tensor")):
        if isinstance(argument, torch.dtype):
            dtype = argument
        elif isinstance(argument, torch.Tensor):
            dtype, device = argument.dtype, argument.device
        elif isinstance(argument, str | int | torch.device) and not isinstance(argument, bool):
            device = argument

    def keeping(argument: Any, tensor: torch.Tensor) -> Any:
        if isinstance(argument, torch.Tensor):
            return argument.new_empty(0, dtype=tensor.dtype)
        return tensor.dtype if isinstance(argument, torch.dtype) else argument

    def move(tensor: torch.Tensor) -> torch.Tensor:
        options = dict(kwargs)
        if tensor.dim() != {torch.channels_last: 4, torch.channels_last_3d: 5}.get(
            kwargs.get("memory_format", torch.preserve_format), tensor.dim()
        ):
            del options["memory_format"]
        if dtype is None or _kind(dtype) == _kind(tensor.dtype):
            return tensor.to(*args, **options)
        return tensor.to(
            *(keeping(argument, tensor) for argument in args),
            **{name: keeping(argument, tensor) for name, argument in options.items()},
        )

    def send(leaf: Any) -> Any:
        if device is None or isinstance(leaf, type) or not callable(getattr(leaf, "to", None)):
            return leaf
        # Its `.to` may work in place, may cast ids to floats, and may take nothing but a device.
        return copy.copy(leaf).to(device)

    return map_tensors(move, value, send)


def _kind(dtype: torch.dtype) -> tuple[bool, bool, bool]:
    return dtype.is_floating_point, dtype.is_complex, dtype == torch.bool
