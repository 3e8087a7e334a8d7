"""Rewrites the gradient of max or min pooling, where windows do not overlap, as comparisons of
whole arrays. XLA would scatter one element at a time."""

from __future__ import annotations

import itertools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from rota._xla import graph, substitutes

MOST_TAPS = 16

_SELECTIONS = {"GE": jnp.greater_equal, "LE": jnp.less_equal}


def _selection(operation: Any) -> Any:
    """The comparison that keeps the earlier of two elements, if it is one of JAX's."""
    block = operation.regions[0].blocks[0]
    *body, ending = graph.children(block)
    if [each.name for each in body] != ["stablehlo.compare"]:
        return None
    text = str(body[0])
    is_plain = list(body[0].operands) == list(block.arguments) and "TOTALORDER" not in text
    direction = graph.direction(body[0])
    return _SELECTIONS.get(direction) if is_plain and ending.operands[0] == body[0].result else None


def is_candidate(operation: Any) -> bool:
    if operation.name != "stablehlo.select_and_scatter":
        return False
    attributes = operation.attributes
    if "window_dimensions" not in attributes or "window_strides" not in attributes:
        return False
    window = graph.integers(operation, "window_dimensions")
    return (
        window == graph.integers(operation, "window_strides")
        and math.prod(window) <= MOST_TAPS
        and not ("padding" in attributes and np.array(attributes["padding"]).any())
        and 0 not in graph.shape(operation.operands[1])
        and graph.splat(operation.operands[2]) == 0
        and graph.combiner(operation.regions[1]) == "stablehlo.add"
        and _selection(operation) is not None
    )


def _rewrite(operation: Any) -> None:
    window, keeps = graph.integers(operation, "window_dimensions"), _selection(operation)

    def spread(image: Any, source: Any, zero: Any) -> Any:
        covered = [count * taps for count, taps in zip(source.shape, window, strict=True)]
        split = [size for pair in zip(source.shape, window, strict=True) for size in pair]
        tiles = lax.slice(image, [0] * image.ndim, covered).reshape(split)
        best, chosen = None, jnp.zeros(source.shape, np.int32)
        for index, tap in enumerate(itertools.product(*map(range, window))):
            element = tiles[tuple(part for at in tap for part in (slice(None), at))]
            stays = False if best is None else keeps(best, element)
            best = element if best is None else jnp.where(stays, best, element)
            chosen = jnp.where(stays, chosen, np.int32(index))
        inner = range(1, len(split), 2)
        taps = jnp.arange(math.prod(window), dtype=np.int32).reshape(window)
        # Without the barrier, XLA would choose again for each element of a window.
        chosen = jnp.expand_dims(lax.optimization_barrier(chosen), inner)
        is_chosen = chosen == jnp.expand_dims(taps, range(0, len(split), 2))
        result = jnp.where(is_chosen, jnp.expand_dims(source, inner), zero).reshape(covered)
        rest = [(0, size - done, 0) for size, done in zip(image.shape, covered, strict=True)]
        return lax.pad(result, zero, rest)

    substitutes.substitute(operation, spread)


def rewrite_all(main: Any) -> None:
    for operation in list(filter(is_candidate, graph.operations(main))):
        _rewrite(operation)
