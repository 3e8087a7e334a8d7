"""A copy of a dataclass's static fields, against which later values are checked quickly.

Asking JAX runs the class's own flattening and comparisons, which in MJX hash and compare hundreds
of arrays. A snapshot holds contents, never identities that could change under it, so it also sees
a field that was changed in place. It takes the flattening to read nothing but the object's fields.
"""

from __future__ import annotations

import collections
import dataclasses
import enum
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_IMMUTABLE = (
    *(type(None), bool, int, float, complex, str, bytes, range),
    *(types.FunctionType, types.BuiltinFunctionType),
)
_IMMUTABLE_FAMILIES = (enum.Enum, type, np.dtype, np.number, np.bool_)
_CONTAINERS = (dict, list, set, collections.deque, np.ndarray)

_layout = operator.attrgetter("dtype", "shape")


class _OpaqueError(Exception):
    """A value could change without a snapshot's noticing."""


# The second is for a missing field, and the third for a value that holds itself.
_FAILURES = (_OpaqueError, KeyError, RecursionError)


def _is_immutable(value: Any) -> bool:
    return type(value) in _IMMUTABLE or isinstance(value, _IMMUTABLE_FAMILIES)


def _is_array(value: Any) -> bool:
    return type(value) is np.ndarray and not value.dtype.hasobject


def _fields_of(value: Any) -> dict[str, Any]:
    own: dict[str, Any] = getattr(value, "__dict__", {})
    # A base such as dict, or a slot, keeps contents elsewhere.
    has_more = isinstance(value, _CONTAINERS) or bool(getattr(value, "__slots__", ()))
    if has_more or not dataclasses.is_dataclass(value):
        raise _OpaqueError
    if any(field.name not in own for field in dataclasses.fields(value)):
        raise _OpaqueError
    return own


def _contents(value: Any) -> tuple[Any, ...]:
    kind = type(value)
    if _is_immutable(value):
        return kind, value
    if _is_array(value):
        return kind, _layout(value), value.tobytes()
    is_tuple = isinstance(value, tuple) and not hasattr(value, "__dict__")
    if is_tuple or kind in (list, set, frozenset):
        return kind, *map(_contents, value)
    return kind, *map(_contents, (value if kind is dict else _fields_of(value)).items())


def _getter(names: Sequence[str]) -> Callable[[dict[str, Any]], tuple[Any, ...]]:
    if len(names) > 1:
        return operator.itemgetter(*names)
    return (lambda own: (own[names[0]],)) if names else (lambda own: ())


class Snapshot:
    """The fields are sorted by kind, so that no Python runs for each of the usual ones."""

    def __init__(self, value: Any, keys: Sequence[str]) -> None:
        own = _fields_of(value)
        static = [name for name in own if name not in keys]
        plain = [name for name in static if _is_immutable(own[name])]
        arrays = [name for name in static if _is_array(own[name])]
        others = sorted({*static} - {*plain, *arrays})
        self._kind, self._count = type(value), len(own)
        self._children, self._static = _getter(keys), _getter(plain + arrays + others)
        self._first_array, self._first_other = len(plain), len(plain) + len(arrays)
        self._types = list(map(type, self._static(own)))
        self._contents = self._contents_of(self._static(own))

    @classmethod
    def take(cls, value: Any, keys: Sequence[Any], parts: Sequence[Any]) -> Snapshot | None:
        """None unless the parts are the fields that `keys` names, and the rest can be copied."""
        try:
            own = _fields_of(value)
            if all(own[key] is part for key, part in zip(keys, parts, strict=True)):
                return cls(value, keys)
        except _FAILURES:
            pass
        return None

    def _contents_of(self, static: tuple[Any, ...]) -> tuple[Any, ...]:
        arrays = static[self._first_array : self._first_other]
        return (
            static[: self._first_array],
            [*map(_layout, arrays)],
            [*map(np.ndarray.tobytes, arrays)],
            [*map(_contents, static[self._first_other :])],
        )

    def children(self, value: Any) -> tuple[Any, ...] | None:
        """None unless the value is of the same class, with the same static fields."""
        if type(value) is not self._kind or len(own := value.__dict__) != self._count:
            return None
        try:
            static = self._static(own)
            if [*map(type, static)] == self._types and self._contents_of(static) == self._contents:
                return self._children(own)
        except _FAILURES:
            pass
        return None
