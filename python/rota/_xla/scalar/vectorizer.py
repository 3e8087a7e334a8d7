"""Builds a trace's terms again, with the elements along some axes in the lanes of vectors.

A lane does just what its element did, even where its term was folded away. So it may multiply a
structural zero by an infinity, as JAX does, but never gives a NaN that JAX does not.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rota._xla.scalar.operators import OPERATORS
from rota._xla.scalar.terms import Buffer, Store, Term, reachable
from rota._xla.scalar.trace import Array, Elements, Node, Trace


class Output(NamedTuple):
    buffer: Buffer
    offsets: NDArray[Any]
    array: Array  # of their shape
    base: Array | None = None  # one element, which is added to them


class Packing(NamedTuple):
    """How a node is cut into vectors. The axis may be the one that it reduces."""

    axis: int
    starts: Sequence[int]  # of each vector along it

    def slices(self, length: int) -> list[slice]:
        return list(map(slice, self.starts, [*self.starts[1:], length]))


def _cost(term: Term) -> float:
    if operator := OPERATORS.get(term.op):
        return operator.cost * (term.lanes if operator.by_lane else 1)
    if term.op == "build":
        return 0.1 + sum(0.7 for each in term.operands if each.value is None)
    if term.op == "extract":
        return 0.8 if term.detail else 0
    return 0.1 if term.value is not None else 0.6


def cost(stores: Sequence[Store]) -> float:
    """Roughly, in instructions."""
    return len(stores) + math.fsum(map(_cost, reachable(stores)))


class Vectorizer:
    """`outputs` are all that is wanted of the trace."""

    def __init__(self, trace: Trace, outputs: Sequence[Output], vector_bytes: int) -> None:
        self.trace, self._outputs, self.vector_bytes = trace, outputs, vector_bytes
        self._graph, self._terms = trace.graph, trace.terms[: trace.size]
        self.is_constant = np.array([term.value is not None for term in self._terms], bool)
        self._scalars: list[Any] = []
        self._vectors: dict[tuple[int, ...], Term] = {}
        self._lanes: dict[int, tuple[Term, int]] = {}

    def needed(self, packings: Mapping[Node, Packing]) -> list[tuple[Node, NDArray[np.bool_]]]:
        """The nodes to compute, with which of their elements."""
        is_live, found = np.zeros(self.trace.size, bool), []
        for output in self._outputs:
            is_live[output.array.elements] = True
            is_live[output.base.elements if output.base else []] = True
        for node in reversed(self.trace.nodes):
            span = slice(node.first, node.first + node.size)
            if not (node.operands and (wanted := is_live[span] > self.is_constant[span]).any()):
                continue
            wanted, packing = wanted.reshape(node.shape), packings.get(node)
            if packing and packing.axis < len(node.shape):
                lengths = np.diff([*packing.starts, node.shape[packing.axis]])
                vectors = np.logical_or.reduceat(wanted, packing.starts, packing.axis)
                wanted = vectors.repeat(lengths, packing.axis)
            for operand in node.operands:
                is_live[operand[wanted]] = True
            found.append((node, wanted))
        return found[::-1]

    def _scalar(self, element: int) -> Term:
        if (term := self._scalars[element]) is None:
            term = self._scalars[element] = self._graph.extract(*self._lanes[element])
        return term  # type: ignore[no-any-return]

    def _vector(self, elements: Sequence[int]) -> Term:
        if (term := self._vectors.get(key := tuple(elements))) is None:
            term = self._vectors[key] = self._graph.build([self._scalar(each) for each in key])
        return term

    def _keep(self, elements: Sequence[int], term: Term) -> None:
        self._vectors[tuple(elements)] = term
        for lane, element in enumerate(elements):
            self._lanes[element] = term, lane
            if self._scalars[element].value is None:
                self._scalars[element] = None

    def _combine(self, node: Node, terms: Iterable[Term]) -> Term:
        return self._graph.combine(node.op, list(terms), node.from_zero)

    def _across_lanes(self, node: Node, vectors: Sequence[Term]) -> Term:
        graph, widths = self._graph, dict[int, list[Term]]()
        widest = max(vector.lanes for vector in vectors)
        for vector in vectors:
            if node.op == "add" and 2 < vector.lanes < widest:
                lanes = [graph.extract(vector, lane) for lane in range(vector.lanes)]
                vector = graph.build(
                    lanes + [graph.constant(-0.0, node.type)] * (widest - len(lanes))
                )
            widths.setdefault(vector.lanes, []).append(vector)
        is_started = False
        while (widest := max(widths)) > 1:
            from_zero = node.from_zero and not is_started
            total, half = graph.combine(node.op, widths.pop(widest), from_zero), widest // 2
            is_started |= from_zero
            lanes = [graph.extract(total, lane) for lane in range(widest)]
            halves = graph.build(lanes[:half]), graph.build(lanes[half : 2 * half])
            widths.setdefault(half, []).extend(halves)
            widths.setdefault(1, []).extend(lanes[2 * half :])
        return graph.combine(node.op, widths[1], node.from_zero and not is_started)

    def _compute_scalars(self, node: Node, wanted: NDArray[Any], packing: Packing | None) -> None:
        scalar, elements = self._scalar, node.elements[wanted].tolist()
        operands = [operand[wanted].tolist() for operand in node.operands]
        if packing:
            slices = packing.slices(node.operands[0].shape[-1])
            rows = ([self._vector(row[each]) for each in slices] for row in operands[0])
            terms: Iterable[Term] = (self._across_lanes(node, row) for row in rows)
        elif node.is_reduction:
            terms = (self._combine(node, map(scalar, row)) for row in operands[0])
        elif node.op == "load":
            pairs = zip(self._terms[elements], map(scalar, operands[0]), strict=True)
            terms = (self._graph.remade(term, [index]) for term, index in pairs)
        else:
            apply = functools.partial(self._graph.apply, node.op, node.type)
            terms = map(apply, *(map(scalar, each) for each in operands))
        for element, term in zip(elements, terms, strict=True):
            self._scalars[element] = term

    def _compute_vectors(self, node: Node, wanted: NDArray[Any], packing: Packing) -> None:
        wanted, elements, *operands = (
            np.moveaxis(each, packing.axis, -1) for each in (wanted, node.elements, *node.operands)
        )
        for lanes in packing.slices(wanted.shape[-1]):
            rows = wanted[..., lanes.start]
            given = (each[..., lanes][rows].tolist() for each in (elements, *operands))
            for own, *theirs in zip(*given, strict=True):
                if node.is_reduction:
                    self._keep(own, self._combine(node, map(self._vector, theirs[0])))
                else:
                    vectors = map(self._vector, theirs)
                    self._keep(own, self._graph.apply(node.op, node.type, *vectors))

    def _run(self, elements: Sequence[int], most: int) -> int:
        """How many of the first make one store."""
        if (home := self._lanes.get(elements[0])) and home[1] == 0:
            lanes = tuple(elements[: home[0].lanes])
            if self._vectors.get(lanes) is home[0]:
                return len(lanes)
        while most > 1:
            terms = [self._scalars[each] for each in elements[:most]]
            is_plain = len(terms) == most and all(t and t.op in ("constant", "load") for t in terms)
            if is_plain and (
                all(term.value is not None for term in terms)
                or self._vector(elements[:most]).op in ("load", "splat")
            ):
                return most
            most //= 2
        return 1

    def _stores(self, output: Output) -> Iterator[Store]:
        order = np.argsort(output.offsets, axis=None)
        offsets: Elements = output.offsets.ravel()[order]
        elements = output.array.elements.ravel()[order]
        index = (self._scalar(output.base.elements.item()),) if output.base else ()
        most = self.vector_bytes // output.buffer.type.itemsize
        breaks = np.flatnonzero(np.diff(offsets) != 1) + 1
        for start, end in zip([0, *breaks], [*breaks, len(offsets)], strict=True):
            while start < end:
                ahead = elements[start : min(start + self.vector_bytes, end)].tolist()
                count = self._run(ahead, most)
                value = self._vector(ahead[:count]) if count > 1 else self._scalar(ahead[0])
                yield Store(output.buffer, int(offsets[start]), (value, *index))
                start += count

    def stores(self, packings: Mapping[Node, Packing]) -> list[list[Store]]:
        """Those of each output."""
        self._scalars, self._vectors, self._lanes = self._terms.tolist(), {}, {}
        for node, wanted in self.needed(packings):
            self._graph.site, packing = node.site, packings.get(node)
            if packing and packing.axis < len(node.shape):
                self._compute_vectors(node, wanted, packing)
            else:
                self._compute_scalars(node, wanted, packing)
        return [list(self._stores(output)) for output in self._outputs]
