"""Puts terms in order, and cuts them into parts, each of which becomes a function.

LLVM's time grows faster than a function's length. What one part leaves for another goes through
scratch memory, as it does between the kernels of a region.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rota._xla.scalar import grouping
from rota._xla.scalar.operators import IN_LINE, OPERATORS
from rota._xla.scalar.terms import Buffer, Store, Term, reachable

PART_LENGTH = 2500
_MOST_HURRIED = 600  # terms; longer code is short of registers more than it waits

Part = list[Term | Store]


class Stage(NamedTuple):
    """The stores see memory as it was before any of them."""

    stores: Sequence[Store]
    lasting: Sequence[Term] = ()  # to be computed here, and kept for good


class Schedule(NamedTuple):
    stages: list[list[Part]]
    scratch: Buffer
    slots: dict[Term, int]  # in bytes
    groups: dict[Term, Sequence[Term]]  # the functions that are computed with it, in one vector


def _length(item: Term | Store) -> int:
    return int(OPERATORS[item.op].cost) if isinstance(item, Term) and item.op in IN_LINE else 1


def slot_size(term: Term) -> int:
    return int(2 ** math.ceil(math.log2(term.lanes * term.type.itemsize)))


class _Scheduler:
    def __init__(self, changed: Collection[Buffer], vector_bytes: int) -> None:
        self._changed, self._vector_bytes = changed, vector_bytes
        self.groups: dict[Term, Sequence[Term]] = {}
        self._done: set[Term] = set()

    def _is_free(self, term: Term) -> bool:
        """Whether each part that needs it makes it anew."""
        if term.op == "load":
            return term.detail[0] not in self._changed
        if term.op == "build":
            return all(each.value is not None for each in term.operands)
        return term.op in ("constant", "splat", "extract")

    def sources(self, item: Term | Store) -> Iterator[Term]:
        for operand in item.operands:
            if self._is_free(operand):
                yield from self.sources(operand)
            else:
                yield operand

    def _depth_first(self, roots: Sequence[Term]) -> Iterator[Term]:
        """A value is then computed shortly before its first use."""
        pending = [(term, False) for term in reversed(roots)]
        while pending:
            term, is_ready = pending.pop()
            together = self.groups.get(term, (term,))
            if is_ready:
                yield from together
            elif term not in self._done:
                self._done.update(together)
                pending.append((term, True))
                pending += [(each, False) for t in together for each in self.sources(t)][::-1]

    def order(self, stage: Stage) -> Iterator[Term | Store]:
        roots = [*stage.lasting, *(each for store in stage.stores for each in store.operands)]
        terms = reachable(roots) - self._done
        self.groups |= grouping.groups(terms, self._vector_bytes)
        if len(terms) <= _MOST_HURRIED:  # the longest wait then begins first
            roots = [each for store in stage.stores for each in self.sources(store)]
            yield from self._depth_first(sorted(roots, key=lambda term: -term.depth))
        yield from self._depth_first([each for each in stage.lasting if not self._is_free(each)])
        for store in stage.stores:
            yield from self._depth_first(list(self.sources(store)))
            if store.buffer not in self._changed:
                yield store
        yield from (store for store in stage.stores if store.buffer in self._changed)


def _cut(items: Iterator[Term | Store]) -> list[Part]:
    every = list(items)
    total = sum(map(_length, every))
    parts: list[Part] = [[] for _ in range(math.ceil(total / PART_LENGTH))]
    done = 0
    for item in every:
        parts[done * len(parts) // total].append(item)
        done += _length(item)
    return parts


def schedule(
    stages: Sequence[Stage], vector_bytes: int, changed: Collection[Buffer] = ()
) -> Schedule:
    """`changed` are the buffers that are both loaded and stored."""
    scheduler = _Scheduler(changed, vector_bytes)
    cut = [_cut(scheduler.order(stage)) for stage in stages]
    parts = [part for stage in cut for part in stage]
    last_uses = {
        source: number
        for number, part in enumerate(parts)
        for item in part
        for source in scheduler.sources(item)
    }
    for stage in stages:
        lasting = (*stage.lasting, *(s for term in stage.lasting for s in scheduler.sources(term)))
        last_uses |= dict.fromkeys(lasting, len(parts))

    slots: dict[Term, int] = {}
    free: dict[int, list[int]] = collections.defaultdict(list)  # by size
    ending: dict[int, list[Term]] = collections.defaultdict(list)  # by part
    size = 0
    for number, part in enumerate(parts):
        for term in part:
            if isinstance(term, Term) and last_uses[term] > number:
                if not free[room := slot_size(term)]:
                    free[room] = list(range(size, size + max(room, 64), room))[::-1]
                    size += max(room, 64)
                slots[term] = free[room].pop()
                ending[last_uses[term]].append(term)
        for term in ending[number]:
            free[slot_size(term)].append(slots[term])
    return Schedule(cut, Buffer(np.dtype(np.uint8), size), slots, scheduler.groups)
