"""Chooses the sizes to compile for. Each more rung saves padding, and costs a compilation."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

# For each name that has only a bound.
MOST_RUNGS = 12
# An entry's variants, counting its batch sizes. Each batch size keeps the least in any case.
MOST_CHOSEN, LEAST_CHOSEN = 48, 4
# What a call costs whatever its size, in units of the size.
_FIXED_COST = 4


def _finest(bound: int) -> list[int]:
    """Powers of two, and from 24 on the sizes halfway between, which are whole vectors too."""
    powers = [1 << bits for bits in range(bound.bit_length())]
    sizes = sorted([*powers, *(power * 3 // 2 for power in powers if power >= 16)])
    return [*(size for size in sizes if size * 1.1 < bound), bound]


def _worth(ladder: Sequence[int], index: int) -> float:
    """What padding would cost without that rung. Small sizes waste little, whatever the ratio."""
    below, above = ladder[index - 1] if index else 0, ladder[index + 1]
    return math.log((above + _FIXED_COST) / (below + _FIXED_COST)) * float(ladder[index] ** 0.1)


def _thin(ladders: Sequence[list[int]]) -> bool:
    """Takes out the rung that is worth least, but spares a ladder that is half as long as
    another. False if only bounds are left."""
    rungs = [(ladder, index) for ladder in ladders for index in range(len(ladder) - 1)]
    if not rungs:
        return False
    longest = max(map(len, ladders))
    rungs = [rung for rung in rungs if len(rung[0]) > longest // 2]
    ladder, index = min(rungs, key=lambda rung: _worth(*rung))
    del ladder[index]
    return True


def choose(
    bounds: Mapping[str, int], listed: Mapping[str, Sequence[int]], batches: int
) -> dict[str, list[int]]:
    """The rungs of each name. Those that are `listed` stay, and each variant is compiled for that
    many `batches`."""
    ladders = {name: list(listed.get(name) or _finest(bound)) for name, bound in bounds.items()}
    free = [ladder for name, ladder in ladders.items() if name not in listed]
    for ladder in free:
        while len(ladder) > MOST_RUNGS:
            _thin([ladder])
    others = batches * math.prod(map(len, listed.values()))
    while math.prod(map(len, free)) > max(MOST_CHOSEN // others, LEAST_CHOSEN) and _thin(free):
        pass
    return ladders
