"""XLA's rewrites that change more than last bits, on which a function may have come to rely."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rota._xla import graph
from rota._xla.scalar.terms import BOOL
from rota._xla.scalar.trace import Array

# Each overflows as it is written. Which of them XLA rewrites depends on its version.
_PROBES: dict[str, Callable[[Any], Any]] = {
    "log": lambda x: jnp.log(jnp.exp(x)),
    "sqrt": lambda x: jnp.sqrt(x * x),
    "multiply": lambda x: jnp.exp(x) * jnp.exp(1 - x),
    "divide": lambda x: jnp.exp(x) / jnp.exp(x - 1),
    "add": lambda x: 1 / (1 / x + 1 - 1),
}


@functools.cache
def _is_rewritten(name: str) -> bool:
    return bool(np.isfinite(jax.jit(_PROBES[name])(np.float32(2.0**100))))


class _Origin(NamedTuple):
    kind: str  # "mask", "exp", "square" or "offset"
    operands: tuple[Array, ...]


def _offset(name: str, arrays: Sequence[Array]) -> tuple[Array, ...]:
    """An array and the constant that the operation adds to it, if it does that."""
    if name not in ("add", "subtract") or arrays[0].type.kind != "f":
        return ()
    a, b = arrays
    if a.is_known == b.is_known or (a.is_known and name == "subtract"):
        return ()
    return (b, a) if a.is_known else (a, b if name == "add" else b.apply("neg"))


class Rewrites:
    """As XLA does, it sees through calls and reshapes, but not through other moves."""

    def __init__(self) -> None:
        self._origins: dict[Array, _Origin] = {}

    def note(self, name: str, arrays: Sequence[Array], result: Array) -> None:
        origin = None
        if name == "convert" and arrays[0].type == BOOL:
            origin = _Origin("mask", (arrays[0],))
        elif name == "exponential":
            origin = _Origin("exp", (arrays[0],))
        elif name == "square" or (name == "multiply" and arrays[0] is arrays[1]):
            origin = _Origin("square", (arrays[0],))
        elif name == "reshape" and (before := self._origins.get(arrays[0])):
            whole = (each.moved(np.broadcast_to, arrays[0].shape) for each in before.operands)
            origin = before._replace(
                operands=tuple(e.moved(np.reshape, result.shape) for e in whole)
            )
        elif offset := self._joined(_offset(name, arrays)):
            origin = _Origin("offset", offset)
        if origin:
            self._origins.setdefault(result, origin)

    def _joined(self, offset: tuple[Array, ...]) -> tuple[Array, ...]:
        before = self._origins.get(offset[0]) if offset else None
        if before and before.kind == "offset" and _is_rewritten("add"):
            return before.operands[0], before.operands[1] + offset[1]
        return offset

    def apply(self, name: str, operation: Any, arrays: Sequence[Array]) -> Array | None:
        """The operation's result, if one of them applies."""
        if offset := _offset(name, arrays):
            if any(map(graph.is_zero, operation.operands)):
                return offset[0]
            a, b = self._joined(offset)
            return None if a is offset[0] else a + b
        origins = [self._origins.get(each) or _Origin("", ()) for each in arrays]
        kinds, inner = [each.kind for each in origins], [each.operands[:1] for each in origins]
        if name == "multiply" and "mask" in kinds:
            return inner[index := kinds.index("mask")][0].select(arrays[1 - index], 0)
        if (name, kinds) == ("sqrt", ["square"]) and _is_rewritten(name):
            return inner[0][0].apply("abs")
        if (name, kinds) == ("log", ["exp"]) and _is_rewritten(name):
            return inner[0][0]
        if name in ("multiply", "divide") and kinds == ["exp", "exp"] and _is_rewritten(name):
            return inner[0][0].apply("add" if name == "multiply" else "sub", *inner[1]).apply("exp")
        return None
