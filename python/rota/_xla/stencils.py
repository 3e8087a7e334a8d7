"""Has a stencil's new values computed before they are written over the old.

XLA updates the array in place, so it would first store a copy of each shifted slice that it reads.
"""

from __future__ import annotations

import math
from typing import Any

from rota._xla import graph, updates

_MOST_FOLLOWED = 64


def _slices_read(new: Any, old: Any) -> int:
    """How many large slices of `old` it is computed from, by work on whole arrays."""
    seen: set[Any] = set()
    pending = [new]
    while pending and len(seen) < _MOST_FOLLOWED:
        source = graph.producer(pending.pop())
        if source is None or source in seen or source.name == "stablehlo.custom_call":
            continue
        seen.add(source)
        pending += [each for each in source.operands if each.type == new.type]
    return sum(each.name == "stablehlo.slice" and each.operands[0] == old for each in seen)


def pin_new_values(module: Any) -> None:
    for update in list(graph.operations(module.operation)):
        if update.name not in ("stablehlo.scatter", "stablehlo.dynamic_update_slice"):
            continue
        new = update.operands[-1 if update.name == "stablehlo.scatter" else 1]
        is_large = math.prod(graph.shape(new)) >= updates.LEAST_FENCED_ELEMENTS
        if is_large and _slices_read(new, update.operands[0]) > 1:
            updates.pin(new)
