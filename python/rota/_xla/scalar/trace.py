"""A record of arithmetic on small arrays, from which all movement of data is gone.

Each element that is computed has a number, and an array is those numbers in some shape. An element
also has a term, which is folded, so elements keep the likeness between lanes that terms lose.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rota._xla.scalar.operators import COMPARISONS
from rota._xla.scalar.terms import BOOL, Buffer, Graph, Site, Term, Type

Elements = NDArray[np.intp]

# Export spends about a microsecond on an element, and five more on a term.
MOST_TRACED, MOST_TERMS = 1 << 21, 300_000


class UnfitError(Exception):
    """An operation cannot be written out, or would be too long."""


class TooLongError(Exception):
    """The whole trace is."""


@dataclasses.dataclass(eq=False)
class Node:
    """One operator on each element of its operands, which have its shape. A reduction's operand
    has one more axis, which it combines."""

    op: str
    type: Type
    shape: tuple[int, ...]
    operands: Sequence[Elements]
    first: int  # its elements are numbered from here, in row-major order
    site: Site
    first_term: int  # terms with lower numbers were there before it
    from_zero: bool = False  # of a sum

    @functools.cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_reduction(self) -> bool:
        return bool(self.operands) and self.operands[0].ndim > len(self.shape)

    @property
    def elements(self) -> Elements:
        return np.arange(self.first, self.first + self.size).reshape(self.shape)


class Trace:
    def __init__(self) -> None:
        self.graph = Graph()
        self.nodes: list[Node] = []
        self.size = 0
        self.terms: NDArray[Any] = np.empty(1024, object)  # by element

    def record(
        self,
        op: str,
        type_: Type,
        shape: tuple[int, ...],
        operands: Sequence[Elements],
        make: Callable[[], Sequence[Term]],
    ) -> Array:
        node = Node(op, type_, shape, operands, self.size, self.graph.site, self.graph.count)
        if (end := self.size + node.size) > MOST_TRACED or self.graph.count > MOST_TERMS:
            raise TooLongError
        if end > len(self.terms):
            self.terms = np.resize(self.terms, 2 * end)
        self.terms[self.size : end] = make()
        self.size = end
        self.nodes.append(node)
        return Array(self, node.elements, type_)

    def terms_of(self, elements: Elements) -> list[Term]:
        return list(self.terms[elements.ravel()])

    def constant(self, values: Any, type_: Type) -> Array:
        values = np.asarray(values).astype(type_)
        if values.size == 1:
            term = self.graph.constant(values.flat[0], type_)
            return self.record("constant", type_, values.shape, (), lambda: [term])
        bits, places = np.unique(values.ravel().view(f"u{type_.itemsize}"), return_inverse=True)
        terms = [self.graph.constant(value, type_) for value in bits.view(type_)]
        distinct = self.record("constant", type_, (len(terms),), (), lambda: terms)
        return Array(self, distinct.elements[places].reshape(values.shape), type_)

    def load(self, buffer: Buffer, offsets: NDArray[Any], index: Array | None = None) -> Array:
        """`index` is added to the offsets."""
        operands = [np.broadcast_to(index.elements, offsets.shape)] if index else []
        added = zip(self.terms_of(operands[0])) if index else [()] * offsets.size
        load = functools.partial(self.graph.load, buffer)
        places = offsets.ravel().tolist()
        return self.record(
            "load", buffer.type, offsets.shape, operands, lambda: list(map(load, places, added))
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Array:
    """Its operators broadcast as NumPy's do, and take Python's numbers."""

    trace: Trace
    elements: Elements
    type: Type

    @property
    def shape(self) -> tuple[int, ...]:
        return self.elements.shape

    @functools.cached_property
    def is_known(self) -> bool:
        terms = self.trace.terms
        return all(terms[element].value is not None for element in self.elements.flat)

    @property
    def values(self) -> NDArray[Any] | None:
        if not self.is_known:
            return None
        values = [term.value for term in self.trace.terms_of(self.elements)]
        return np.array(values, self.type).reshape(self.shape)

    def moved(self, move: Callable[..., Any], *arguments: Any) -> Array:
        """What a function of NumPy's that only moves elements makes of it."""
        return Array(self.trace, np.asarray(move(self.elements, *arguments)), self.type)

    def __getitem__(self, index: Any) -> Array:
        return Array(self.trace, np.asarray(self.elements[index]), self.type)

    def replaced(self, index: Any, part: Array) -> Array:
        elements = self.elements.copy()
        elements[index] = part.elements
        return Array(self.trace, elements, self.type)

    def like(self, value: Any) -> Array:
        return value if isinstance(value, Array) else self.trace.constant(value, self.type)

    def with_zeros(self, are_structural: bool) -> Array:
        if self.type.kind != "f":
            return self
        trace, terms = self.trace, self.trace.terms_of(self.elements)
        zero = (
            trace.graph.structural_zero
            if are_structural
            else functools.partial(trace.graph.constant, 0)
        )
        changes = [term.value == 0 if are_structural else term.is_structural for term in terms]
        new = trace.record("constant", self.type, (), (), lambda: [zero(self.type)])
        return self.replaced(np.reshape(changes, self.shape).astype(bool), new)

    def apply(self, op: str, *others: Any, type_: Type | None = None) -> Array:
        trace = self.trace
        operands = np.broadcast_arrays(self.elements, *(self.like(e).elements for e in others))
        type_ = type_ or (BOOL if op in COMPARISONS else self.type)
        make = functools.partial(trace.graph.apply, op, type_)
        terms = map(make, *map(trace.terms_of, operands))
        return trace.record(op, type_, operands[0].shape, operands, lambda: list(terms))

    def reduce(self, op: str, from_zero: bool = False) -> Array:
        """Along the last axis, which is not empty."""
        if self.shape[-1] == 1:
            return self[..., 0]
        trace, rows = (
            self.trace,
            self.trace.terms[self.elements.reshape(-1, self.shape[-1])].tolist(),
        )
        terms = (trace.graph.combine(op, row, from_zero) for row in rows)
        result = trace.record(op, self.type, self.shape[:-1], [self.elements], lambda: [*terms])
        trace.nodes[-1].from_zero = from_zero
        return result

    def convert(self, type_: Type) -> Array:
        if type_ == self.type:
            return self
        return self.apply("ne", 0) if type_ == BOOL else self.apply("convert", type_=type_)

    def select(self, a: Array, b: Any) -> Array:
        """`a` where it is true, and `b` elsewhere."""
        b = a.like(b)
        if (known := self.values) is not None:
            return Array(self.trace, np.where(known, a.elements, b.elements), a.type)
        return self.apply("select", a, b, type_=a.type)

    def clamp(self, least: Any, most: Any) -> Array:
        return self.apply("max", least).apply("min", most)

    def __add__(self, other: Any) -> Array:
        return self.apply("add", other)

    def __sub__(self, other: Any) -> Array:
        return self.apply("sub", other)

    def __mul__(self, other: Any) -> Array:
        return self.apply("mul", other)

    def __and__(self, other: Any) -> Array:
        return self.apply("and", other)

    def __or__(self, other: Any) -> Array:
        return self.apply("or", other)

    def __invert__(self) -> Array:
        return self.apply("xor", ~self.type.type(0))

    def reciprocal(self) -> Array:
        return self.like(1).apply("div", self)


def join(move: Callable[..., Any], arrays: Sequence[Array], axis: int) -> Array:
    """`move` is np.stack or np.concatenate."""
    return Array(arrays[0].trace, move([each.elements for each in arrays], axis), arrays[0].type)
