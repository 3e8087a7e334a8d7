"""XLA's rewrites that keep a result finite, on which a function may have come to rely."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rota._xla import graph
from rota._xla.scalar import survey
from rota._xla.scalar.indexing import Stored, whole
from rota._xla.scalar.terms import BOOL
from rota._xla.scalar.trace import Array

# Each overflows as it is written. Which of them XLA rewrites depends on its version.
_PROBES: dict[str, Callable[[Any], Any]] = {
    "log": lambda x: jnp.log(jnp.exp(x)),
    "sqrt": lambda x: jnp.sqrt(x * x),
    "multiply": lambda x: jnp.exp(x) * jnp.exp(1 - x),
    "divide": lambda x: jnp.exp(x) / jnp.exp(x - 1),
}


@functools.cache
def _is_rewritten(name: str) -> bool:
    return bool(np.isfinite(jax.jit(_PROBES[name])(np.float32(2.0**100))))


def apply(name: str, operation: Any, values: Mapping[Any, Array | Stored]) -> Array | None:
    """The operation's result, if one of them applies. `values` are those computed so far."""
    if name not in _PROBES:
        return None
    sources = [graph.producer(each) for each in operation.operands]
    kinds = [
        survey.name_of(each) if each and each.operands and each.operands[0] in values else ""
        for each in sources
    ]

    def inner(index: int) -> Array:
        return whole(values[sources[index].operands[0]])

    if set(kinds) == {"exponential"} and name != "sqrt" and _is_rewritten(name):
        if name == "log":
            return inner(0)
        return inner(0).apply("add" if name == "multiply" else "sub", inner(1)).apply("exp")
    if (name, kinds[0]) == ("sqrt", "multiply") and len(set(sources[0].operands)) == 1:
        return inner(0).apply("abs") if _is_rewritten(name) else None
    for index in range(2) if name == "multiply" else ():
        if kinds[index] == "convert" and inner(index).type == BOOL:  # a mask
            return inner(index).select(whole(values[operation.operands[1 - index]]), 0)
    return None
