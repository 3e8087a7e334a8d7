"""Finds elementary functions that can share a vector, whichever arrays they came from."""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from rota._xla.scalar.operators import IN_LINE
from rota._xla.scalar.terms import Term, in_order


def _filled(terms: Sequence[Term], vector_bytes: int) -> Iterator[list[Term]]:
    """Those that are ready at about the same time go together, so that none waits long."""
    by_operands = collections.defaultdict(list)
    for term in sorted(terms, key=lambda each: each.depth):
        by_operands[term.operands].append(term)
    group: list[Term] = []
    room = 0
    for alike in by_operands.values():
        size = alike[0].lanes * (8 if alike[0].op in ("sin", "cos") else alike[0].type.itemsize)
        if size > room:
            yield group
            group, room = [], vector_bytes
        group, room = group + alike, room - size
    yield group


def groups(terms: Collection[Term], vector_bytes: int) -> dict[Term, Sequence[Term]]:
    """A term's level is the most such functions on a path to it. So none waits for another of its
    level, and no two groups wait for each other."""
    after: dict[Term, int] = {}
    kinds: dict[Any, list[Term]] = collections.defaultdict(list)
    for term in in_order(terms):
        level = max([after.get(each, 0) for each in term.operands], default=0)
        after[term] = level + (term.op in IN_LINE)
        if term.op in IN_LINE:
            kinds[level, "sin" if term.op == "cos" else term.op, term.type].append(term)
    found = (group for kind in kinds.values() for group in _filled(kind, vector_bytes))
    return {term: group for group in found for term in group}
