"""Tells the zeros that differentiation put in from the user's own.

They are structural only until that differentiation ends. An operation's scopes say how many it is
inside, which is its level. An array's level is that of the outermost whose seed it comes of.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from rota._xla import graph
from rota._xla.scalar.indexing import Stored
from rota._xla.scalar.trace import Array

SEED_SCOPE = "rota.seed"

# Differentiation gives these their zeros: for what has no tangent, and around a cotangent.
_FILLED = frozenset({"concatenate", "dynamic_update_slice", "pad", "scatter", "select"})
_PRODUCTS = frozenset({"custom_call", "divide", "dot_general", "multiply", "reduce", "scatter"})
_TRANSPOSED = re.compile(r"transpose\((?:\w+\()*jvp\(")

Item = Array | Stored


def is_seed(operation: Any) -> bool:
    if operation.name != "stablehlo.convert" or graph.element(operation.operands[0]) != "i1":
        return False
    return SEED_SCOPE in graph.name_of(operation) and graph.element(operation.results[0])[0] == "f"


def _is_literal_zero(item: Item, value: Any) -> bool:
    is_floats = isinstance(item, Array) and item.type.kind == "f" and item.elements.size
    return bool(is_floats and item.is_known and graph.is_zero(value))  # type: ignore[union-attr]


class Zeros:
    """`scopes` gives those of an operation, with its callers'."""

    def __init__(self, scopes: Callable[[Any], str]) -> None:
        self._scopes = scopes
        self._levels: dict[Item, int] = {}

    def level(self, items: Sequence[Item]) -> int:
        """Or 0, if none comes of a seed."""
        return min((self._levels[each] for each in items if each in self._levels), default=0)

    def note(self, items: Sequence[Item], results: Sequence[Item]) -> None:
        if level := self.level(items):
            self._levels |= {each: level for each in results if each not in self._levels}

    def seed(self, operation: Any, array: Array) -> Array:
        marked = array.with_zeros(are_structural=True)
        self._levels[marked] = self._scopes(operation).count("jvp(") + 1
        return marked

    def operands(self, name: str, operation: Any, items: list[Item]) -> list[Item]:
        """As the operation is to see them. A transpose has only cotangents, and a jvp also the
        user's own values."""
        level = self.level(items)
        pairs = enumerate(zip(items, operation.operands, strict=True) if name in _FILLED else ())
        filling = [index for index, pair in pairs if _is_literal_zero(*pair)]
        if not filling and not (level and name in _PRODUCTS):
            return items
        scopes, items = self._scopes(operation), list(items)
        own = scopes.count("jvp(")
        is_transposed = _TRANSPOSED.search(scopes.rpartition("rematted_computation")[2])
        for index, item in enumerate(items):
            if not isinstance(item, Array):
                continue
            if index in filling and (is_transposed or 0 < level <= own):
                items[index] = item.with_zeros(are_structural=True)
                self._levels[items[index]] = level or 1
            elif name in _PRODUCTS and self._levels.get(item, 0) > own:
                items[index] = item.with_zeros(are_structural=False)
        return items
