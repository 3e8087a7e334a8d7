"""Scalar and vector terms. Equal ones are shared, and what is known at export is folded."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rota._xla.scalar.operators import CASTS, COMMUTATIVE, OPERATORS

Type = np.dtype[Any]
BOOL, INDEX = np.dtype(np.bool_), np.dtype(np.int64)

# Where a term comes from: the locations of the calls that lead to an operation, and then its own.
Site = tuple[Any, ...]

_DELAYS = {op: 3 + 2 * operator.cost for op, operator in OPERATORS.items()}

_LEAST_SPLIT = 16
_EXACT = ("abs", "bitcast", "copysign", "neg")

STRUCTURAL = "structural"  # the detail of a zero that differentiation put in


@dataclasses.dataclass(eq=False)
class Buffer:
    type: Type
    size: int  # in elements


class Term:
    """Besides OPERATORS, `op` may be:

    constant: `value`.
    load: `detail` is a Buffer and an offset in elements, to which an operand, if any, is added.
    splat: a vector with its one operand in each lane.
    build: a vector with an operand for each lane.
    extract: the lane `detail` of its operand.
    """

    __slots__ = ("depth", "detail", "lanes", "number", "op", "operands", "site", "type", "value")

    def __init__(
        self, graph: Graph, op: str, type_: Type, lanes: int, operands: Sequence[Term], detail: Any
    ) -> None:
        self.op, self.type, self.lanes = op, type_, lanes
        self.operands, self.detail = operands, detail
        self.value: Any = None  # of a constant, or of each lane of a splat of one
        self.number, self.site = graph.count, graph.site  # operands have lower numbers
        graph.count += 1
        # Roughly, the cycles after which it is known at the earliest.
        self.depth: float = max([each.depth for each in operands], default=0) + _DELAYS.get(op, 1)

    @property
    def is_structural(self) -> bool:
        return self.detail is STRUCTURAL


@dataclasses.dataclass(frozen=True, eq=False)
class Store:
    buffer: Buffer
    offset: int
    operands: tuple[Term, ...]  # the value, and perhaps what is added to the offset


def in_order(terms: Iterable[Term]) -> list[Term]:
    return sorted(terms, key=lambda term: term.number)


def reachable(roots: Iterable[Store | Term]) -> set[Term]:
    found = {t for root in roots for t in (root.operands if isinstance(root, Store) else [root])}
    pending = list(found)
    while pending:
        for operand in pending.pop().operands:
            if operand not in found:
                found.add(operand)
                pending.append(operand)
    return found


class Graph:
    """Use it where NumPy ignores floating-point errors."""

    def __init__(self) -> None:
        self.count = 0
        self.site: Site = ()  # for new terms
        self._known: dict[Any, Term] = {}

    def _shared(
        self, op: str, type_: Type, lanes: int, operands: Sequence[Term], detail: Any = None
    ) -> Term:
        key = (op, type_, lanes, detail, *operands)
        if (term := self._known.get(key)) is None:
            term = self._known[key] = Term(self, op, type_, lanes, operands, detail)
        return term

    def constant(self, value: Any, type_: Type) -> Term:
        value = type_.type(value)
        term = self._shared("constant", type_, 1, (), value.tobytes())
        term.value = value
        return term

    def structural_zero(self, type_: Type) -> Term:
        """Its product with anything is itself."""
        term = self._shared("constant", type_, 1, (), STRUCTURAL)
        term.value = type_.type(0)
        return term

    def load(self, buffer: Buffer, offset: int, index: Sequence[Term] = (), lanes: int = 1) -> Term:
        return self._shared("load", buffer.type, lanes, index, (buffer, offset))

    def splat(self, term: Term, lanes: int) -> Term:
        if lanes == 1:
            return term
        detail = STRUCTURAL if term.is_structural else None
        vector = self._shared("splat", term.type, lanes, (term,), detail)
        vector.value = term.value
        return vector

    def extract(self, vector: Term, lane: int) -> Term:
        if vector.lanes == 1:
            return vector
        if vector.op in ("splat", "build"):
            return vector.operands[lane if vector.op == "build" else 0]
        if vector.op == "load":
            buffer, offset = vector.detail
            return self.load(buffer, offset + lane, vector.operands)
        return self._shared("extract", vector.type, 1, (vector,), lane)

    def build(self, terms: Sequence[Term]) -> Term:
        first, lanes = terms[0], len(terms)
        if terms.count(first) == lanes:
            return self.splat(first, lanes)
        if all(term.op == first.op and term.operands == first.operands for term in terms):
            details = [term.detail for term in terms]
            if first.op == "extract" and details == [*range(first.operands[0].lanes)]:
                return first.operands[0]
            if first.op == "load":
                buffer, offset = first.detail
                if details == [(buffer, offset + lane) for lane in range(lanes)]:
                    return self.load(buffer, offset, first.operands, lanes)
        return self._shared("build", first.type, lanes, tuple(terms))

    def apply(self, op: str, type_: Type, *operands: Term) -> Term:
        """The operands have the same number of lanes. `type_` is the result's."""
        key = (op, type_, operands)
        if (term := self._known.get(key)) is None:
            term = self._known[key] = self._make(op, type_, operands)
        return term

    def combine(self, op: str, terms: Sequence[Term], from_zero: bool = False) -> Term:
        """A long reduction is several, which do not wait for each other."""
        first = terms[0]
        both = functools.partial(self.apply, op, first.type)
        if op == "add" and not (terms := [term for term in terms if not term.is_structural]):
            return first
        if from_zero:
            terms = [self.splat(self.constant(0, first.type), first.lanes), *terms]
        if len(terms) >= _LEAST_SPLIT:
            a, b, c, d = (functools.reduce(both, terms[start::4]) for start in range(4))
            terms = [both(a, b), both(c, d)]
        return functools.reduce(both, terms)

    def remade(self, term: Term, operands: Sequence[Term]) -> Term:
        """The same of other operands."""
        match term.op:
            case "load":
                buffer, offset = term.detail
                return self.load(buffer, offset, tuple(operands), term.lanes)
            case "splat":
                return self.splat(operands[0], term.lanes)
            case "build":
                return self.build(operands)
            case "extract":
                return self.extract(operands[0], term.detail)
        return self.apply(term.op, term.type, *operands)

    def _make(self, op: str, type_: Type, operands: tuple[Term, ...]) -> Term:
        first, last, lanes = operands[0], operands[-1], operands[0].lanes
        if lanes > 1 and all(each.op == "splat" for each in operands):
            return self.splat(self.apply(op, type_, *(e.operands[0] for e in operands)), lanes)
        if op in COMMUTATIVE and _rank(first) > _rank(last):
            return self.apply(op, type_, last, first)
        if simpler := self._simplified(op, type_, operands):
            return simpler
        if lanes == 1 and all(each.value is not None for each in operands):
            values = [each.value for each in operands] + [type_] * (op in CASTS)
            value = type_.type(OPERATORS[op].fold(*values))
            is_rounded = type_.kind == "f" and op not in _EXACT
            is_flushed = is_rounded and abs(value) < np.finfo(type_).tiny  # as a call would
            return self.constant(value * 0 if is_flushed else value, type_)
        return Term(self, op, type_, lanes, operands, None)

    def _simplified(self, op: str, type_: Type, operands: tuple[Term, ...]) -> Term | None:
        a, b = operands[0], operands[-1]
        if op == "select":
            if a.value is not None:
                return operands[1] if a.value else b
            return b if operands[1] is b else None
        if a.is_structural and op in ("mul", "div", "neg"):
            return a
        if a.is_structural and op == "convert" and type_.kind == "f":
            return self.splat(self.structural_zero(type_), a.lanes)
        if a.is_structural and op in ("add", "sub") and not b.is_structural:
            return b if op == "add" else self.apply("neg", type_, b)
        if len(operands) == 1:
            return a.operands[0] if op == a.op == "neg" else None
        if b.value is not None:
            return self._with_constant(op, type_, a, b)
        return a if a is b and op in ("max", "min", "and", "or") else None

    def _with_constant(self, op: str, type_: Type, a: Term, b: Term) -> Term | None:
        is_float = b.type.kind == "f"
        if op == "mul" and (b.is_structural or (b.value == 0 and not is_float)):
            return b
        if op == "mul" and is_float and b.value == -1:
            return self.apply("neg", type_, a)
        if op == "mul" and is_float and (scaled := self._rescaled(a, b)):
            return scaled
        if is_float and op in ("add", "sub") and b.value == 0:  # -0 + 0 is 0
            return a if b.is_structural or np.signbit(b.value) == (op == "add") else None
        if type_ == BOOL and op in ("and", "or"):
            return a if b.value == (op == "and") else b
        return a if b.value == _IDENTITIES.get(op, math.nan) else None

    def _rescaled(self, a: Term, b: Term) -> Term | None:
        """As in XLA, two constant factors become one."""
        if a.op != "mul" or (inner := a.operands[1].value) is None or b.value == 1:
            return None
        facts = np.finfo(a.type)
        if not facts.tiny <= abs(factor := inner * b.value) <= facts.max:
            return None
        both = self.splat(self.constant(factor, a.type), a.lanes)
        return self.apply("mul", a.type, a.operands[0], both)


_IDENTITIES = {
    **dict.fromkeys(("add", "sub", "or", "xor", "shl", "shr"), 0),
    "mul": 1,
    "div": 1,
    "max": -math.inf,
    "min": math.inf,
}


def _rank(term: Term) -> tuple[bool, int]:
    """Orders the operands of a commutative operator, with a constant last."""
    return term.value is not None, term.number
