"""Leaves out the products with the user's own zeros, for as long as that changes nothing.

Such a product is a NaN if its other factor is not finite. So the shorter code also tests those
factors, and the kernel runs the full code whenever the test fails.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rota._xla.scalar.terms import BOOL, Buffer, Graph, Store, Term, in_order, reachable

# The result is not finite if an operand is not.
_INFECTED = frozenset({"add", "sub", "mul", "neg", "abs", "splat", "build", "sin", "cos"})
_SIGNED = frozenset({"atan2", "bitcast", "copysign", "pow"})
_RUN = 8  # factors are added in runs, which do not wait for each other


class Shortcut(NamedTuple):
    stores: list[Store]
    holds: Buffer  # where the last of them says whether the others are right


def _signed(terms: Sequence[Term]) -> set[Term]:
    """Those whose sign, if they are zero, might show in a result that is not."""
    never: set[Term] = set()  # the terms that cannot be -0
    for term in terms:
        is_start = term.value is not None and not np.signbit(term.value)
        if is_start or (term.op == "add" and not never.isdisjoint(term.operands)):
            never.add(term)
    found: set[Term] = set()
    for term in reversed(terms):
        if term in never:
            found.discard(term)
        elif term in found or term.op in _SIGNED:
            found.update(term.operands)
        elif term.op == "div":
            found.add(term.operands[1])
    return found


def _is_zero(term: Term, zeros: set[Term]) -> bool:
    """If all factors are finite. Its sign is not known, so it may only be left out of a sum."""
    if term.value is not None:
        return bool(term.value == 0)
    if term.op == "mul":
        return not zeros.isdisjoint(term.operands)
    return term.op in ("add", "sub", "neg", "splat", "build", "extract") and zeros.issuperset(
        term.operands
    )


def _kept_operand(term: Term, zeros: set[Term]) -> int | None:
    """Of a sum whose other operand is a product with zero. A sum's own first zero stays."""
    if term.op not in ("add", "sub"):
        return None
    for index, (kept, other) in enumerate([term.operands, term.operands[::-1]]):
        if other in zeros and other.value is None and (kept not in zeros or kept.value is not None):
            return index
    return None


def _factors(dropped: Sequence[Term], zeros: set[Term]) -> set[Term]:
    found, pending = set(dropped), list(dropped)
    while pending:
        new = set(pending.pop().operands) - found
        found |= new
        pending += new & zeros
    return found - zeros


def _untested(factors: set[Term], terms: set[Term]) -> Iterator[Term]:
    """Those that the test of a later one does not cover. A vector is tested whole."""
    factors = {each.operands[0] if each.op in ("splat", "extract") else each for each in factors}
    covered: set[Term] = set()
    for term in reversed(in_order(terms | reachable(factors))):
        is_finite = term.value is not None and math.isfinite(term.value)
        if term in factors and term not in covered and not is_finite:
            covered.add(term)
            yield term
        if term in covered:
            covered.update(term.operands if term.op in _INFECTED else ())
            covered.update(term.operands[:1] if term.op == "div" else ())


def _are_finite(graph: Graph, terms: Sequence[Term]) -> Term:
    """A sum that overflows only costs the full code."""
    kinds = collections.defaultdict(list)
    for term in terms:
        kinds[term.type, term.lanes].append(term)
    answer = graph.constant(True, BOOL)
    for (type_, _), alike in kinds.items():
        add = functools.partial(graph.apply, "add", type_)
        runs = (alike[start : start + _RUN] for start in range(0, len(alike), _RUN))
        total = functools.reduce(add, (functools.reduce(add, run) for run in runs))
        for lane in range(total.lanes):
            size = graph.apply("abs", total.type, graph.extract(total, lane))
            is_finite = graph.apply("lt", BOOL, size, graph.constant("inf", total.type))
            answer = graph.apply("and", BOOL, answer, is_finite)
    return answer


def find(graph: Graph, stores: Sequence[Store]) -> Shortcut | None:
    zeros: set[Term] = set()
    dropped: list[Term] = []
    shorter: dict[Term, Term] = {}
    terms = in_order(reachable(stores))
    signed = _signed(terms)
    for term in terms:
        operands = [shorter.get(each, each) for each in term.operands]
        index = _kept_operand(term, zeros)
        if term.type.kind == "f" and _is_zero(term, zeros):
            zeros.add(term)
        if index is not None and term not in signed:
            dropped.append(term.operands[1 - index])
            is_negated = term.op == "sub" and index == 1
            kept = operands[index]
            shorter[term] = graph.apply("neg", term.type, kept) if is_negated else kept
            continue
        if dropped and tuple(operands) != tuple(term.operands):
            shorter[term] = graph.remade(term, operands)
    if not dropped:
        return None
    stores = [
        Store(store.buffer, store.offset, tuple(shorter.get(t, t) for t in store.operands))
        for store in stores
    ]
    factors = {shorter.get(each, each) for each in _factors(dropped, zeros)}
    tested, holds = list(_untested(factors, reachable(stores)))[::-1], Buffer(BOOL, 1)
    return Shortcut([*stores, Store(holds, 0, (_are_finite(graph, tested),))], holds)
