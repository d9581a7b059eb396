"""This module makes the subclasses that carry what a batch knows beyond its fields.

Trainer and accelerate rebuild a batch as `type(batch)(dict)`, which loses all that is on the instance. So a batch's
traits live on its class.
"""

from abc import ABCMeta
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary


class Traits(NamedTuple):
    targets: tuple[str, ...] | None = None
    time_first: tuple[str, ...] | None = None
    measure: tuple[str, int] | None = None  # This field and axis show a size that was given.
    size: int | None = None  # This is a size that was given and that no field shows.
    pad_ids: tuple[tuple[str, int], ...] = ()  # Pickles hold the traits by position, so a new one goes last.


class _StandIn(ABCMeta):
    """This is the metaclass of a class for one size.

    Such a class equals its parent, so torch's pytree registry, which never lets go of a class, knows it without holding
    it.
    """

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__base__

    def __hash__(cls) -> int:
        return hash(cls.__base__)


_sized: WeakValueDictionary[tuple[type, int], type] = WeakValueDictionary()


def variant(base: type, traits: Traits) -> Any:
    """Return the subclass of `base` that has these traits."""
    parent = _unsized(base, traits._replace(size=None))
    if traits.size is None:
        return parent
    key = parent, traits.size
    return _sized.get(key) or _sized.setdefault(key, _StandIn(base.__name__, (parent,), _members(base, traits)))


@cache
def _unsized(base: type, traits: Traits) -> type:
    return base if traits == Traits() else type(base.__name__, (base,), _members(base, traits))


def _members(base: type, traits: Traits) -> dict[str, Any]:
    return {"_base": base, "_traits": traits, "__module__": base.__module__}
