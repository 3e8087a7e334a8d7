"""Traces an entry, and decides which variants of it to compile."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from rota._errors import ExportError
from rota._jax import joining, ladder, lowering, padding
from rota._jax.flat import Flat
from rota._jax.lowering import Function
from rota._jax.options import MOST_INVARIANT_ROWS
from rota._jax.padding import Piece
from rota._jax.sizes import Sizes
from rota._jax.tracing import Traced
from rota._ports import Port
from rota._report import labelled, warn

MOST_VARIANTS = 1024  # the loader's limit

Ranges = dict[str, tuple[int, int]]  # the least and the most of each size
Traces = tuple[Traced, ...]  # one function, or `begin` and `step`


@dataclasses.dataclass(frozen=True)
class Source:
    """An entry, with its options read."""

    name: str
    label: str  # begins its errors
    trace: Callable[[Flat], Traces]
    examples: Flat
    sizes: Sizes
    batch: Sequence[int] = ()
    invariant: bool = False

    def trace_at(self, dims: Mapping[str, Any]) -> Traces:
        is_concrete = dims and all(isinstance(dim, int) for dim in dims.values())
        with labelled(f"with {describe_sizes(dims)}, " if is_concrete else ""):
            return self.trace(self.sizes.inputs_at(self.examples, dims))

    def rows(self, stage: str) -> list[int]:
        """Those that the stage has definitions for, or 0 if it is not batched. A call of one
        request has a definition even if 1 is not among the batch sizes."""
        if stage == "begin" or not self.batch:
            return [0]
        return list(self.batch) if stage else sorted({1, *self.batch})


@dataclasses.dataclass(frozen=True)
class Variant:
    """It is compiled for each of its stage's rows."""

    stage: str  # "begin", "step", or "" if the entry is not iterative
    function: Function
    ranges: Ranges
    outputs: list[Port]  # as the manifest declares them
    runs_row_by_row: bool = False  # as if it were invariant


@dataclasses.dataclass(frozen=True)
class Plan:
    source: Source
    traces: Traces  # of the largest sizes
    inputs: list[Port]  # as the manifest declares them
    member: list[Port]
    variants: list[Variant]


def check_count(count: int) -> None:
    if count > MOST_VARIANTS:
        raise ExportError(
            f"{count} variants is past the limit of {MOST_VARIANTS}: "
            "list fewer sizes or batch sizes"
        )


def _describe(ranges: Ranges) -> str:
    spans = {name: str(a) if a == b else f"{a} to {b}" for name, (a, b) in ranges.items()}
    return ", ".join(f"{name} = {span}" for name, span in spans.items())


def describe_sizes(sizes: Mapping[str, int]) -> str:
    return _describe({name: (size, size) for name, size in sizes.items()})


def _pieces(source: Source, exact: Mapping[str, Sequence[int]]) -> Iterator[Piece[Traces]]:
    """The names in `exact` are traced at each of their sizes, and the others for any size."""
    bounds = source.sizes.bounds
    free = {name: bound for name, bound in bounds.items() if name not in exact}
    for values in itertools.product(*(sizes[::-1] for sizes in exact.values())):
        fixed = dict(zip(exact, values, strict=True))

        def make(dims: Mapping[str, Any], fixed: Mapping[str, int] = fixed) -> Traces:
            return source.trace_at({**fixed, **dims})

        found = padding.trace(make, free, _jaxprs) if free else [Piece({}, make({}))]
        for piece in found:
            ranges = {name: piece.ranges.get(name) or (fixed[name],) * 2 for name in bounds}
            yield Piece(ranges, piece.traced)


def _jaxprs(traces: Traces) -> list[Any]:
    return [traced.jaxpr for traced in traces]


def _form(traces: Traces) -> list[Any]:
    """What all of an entry's variants must share."""
    ports = [port for traced in traces for port in traced.outputs]
    return [(port.name, port.dtype, len(port.shape)) for port in ports]


def _alike(pieces: list[Piece[Traces]], source: Source) -> list[Piece[Traces]]:
    """Those whose results have the form that they have at the largest sizes."""
    first, kept = pieces[0], []
    for piece in pieces:
        if _form(piece.traced) == _form(first.traced):
            kept.append(piece)
            continue
        finding = (
            f"with {_describe(piece.ranges)}, the function's results have another structure, "
            f"rank or type than with {_describe(first.ranges)}"
        )
        if all(
            a == b and a in source.sizes.listed.get(n, ()) for n, (a, b) in piece.ranges.items()
        ):
            raise ExportError(f"{finding}: leave that out of sizes=")
        warn(f"{source.label}{finding}, so the program will refuse such calls")
    return kept


def _most(ranges: Ranges) -> dict[str, int]:
    return {name: most for name, (_, most) in ranges.items()}


def _rungs(ranges: Ranges, ladders: Mapping[str, Sequence[int]]) -> list[Ranges]:
    """Each serves from the least sizes on, so that small requests can join a batch of large."""
    tops = [
        [*(rung for rung in ladders[name] if least <= rung < most), most]
        for name, (least, most) in ranges.items()
    ]
    return [
        {name: (ranges[name][0], top) for name, top in zip(ranges, each, strict=True)}
        for each in itertools.product(*tops)
    ]


def _member(pieces: Sequence[Piece[Traces]]) -> tuple[list[Port], bool]:
    """Its ports, with room for any size, and whether their true shapes vary."""
    ports = pieces[0].traced[-1].member
    shapes = [[port.shape for port in piece.traced[-1].member] for piece in pieces]
    largest = [
        [padding.substitute(shape, _most(piece.ranges)) for shape in own]
        for piece, own in zip(pieces, shapes, strict=True)
    ]
    rooms = [
        tuple(np.max(each, axis=0).astype(int).tolist()) for each in zip(*largest, strict=True)
    ]
    is_symbolic = any(map(jax.export.is_symbolic_dim, jax.tree.leaves(shapes)))
    varies = is_symbolic or any(each != rooms for each in largest)
    return [port._replace(shape=room) for port, room in zip(ports, rooms, strict=True)], varies


@dataclasses.dataclass(frozen=True)
class _Planner:
    source: Source
    separate: Callable[[Traced], Function]

    def _variants(
        self, stage: str, traced: Traced, rungs: Sequence[Ranges], member: Sequence[Port]
    ) -> list[Variant]:
        function = self.separate(traced)
        kept = lowering.buffers("s", member, len(traced.state))
        if stage == "begin":  # its results go straight into the member
            pairs = zip(kept, function.outputs, strict=True)
            function = dataclasses.replace(
                function, outputs=[a._replace(port=b.port) for a, b in pairs]
            )
        fixed = {buffer.id: buffer.port for buffer in kept}
        return [
            Variant(stage, function.padded(_most(r), fixed) if r else function, r, traced.outputs)
            for r in rungs
        ]

    def _joined_step(
        self, pieces: Sequence[Piece[Traces]], member: list[Port], inputs: list[Port]
    ) -> Variant:
        """Under vmap every row would take every size's branch, on data that is not for it."""
        if self.source.batch[-1] > MOST_INVARIANT_ROWS:
            raise ExportError(
                f"the member's shapes differ from size to size, so a batch of "
                f"{self.source.batch[-1]} is past the limit of {MOST_INVARIANT_ROWS}"
            )
        steps = [Piece(piece.ranges, piece.traced[1]) for piece in pieces]
        bounds, outputs = self.source.sizes.bounds, joining.outputs(steps, inputs)
        function = self.separate(joining.join(steps, member, outputs, bounds))
        function = dataclasses.replace(function, inputs=function.inputs[1:], sizes=tuple(bounds))
        ranges = {name: (1, bound) for name, bound in bounds.items()}
        return Variant("step", function, ranges, outputs, runs_row_by_row=True)

    def plan(self, exact: Mapping[str, Sequence[int]]) -> Plan:
        source, sizes = self.source, self.source.sizes
        check_count(math.prod(map(len, exact.values())))
        pieces = _alike(list(_pieces(source, exact)), source)
        traces = pieces[0].traced
        stage = "begin" if len(traces) > 1 else ""
        rows = len(source.rows(stage))
        ladders = ladder.choose(sizes.bounds, sizes.listed, rows)
        check_count(rows * math.prod(map(len, ladders.values())))
        member, varies = _member(pieces)
        variants = []
        for piece in pieces:
            variants += self._variants(
                stage, piece.traced[0], _rungs(piece.ranges, ladders), member
            )
        inputs = source.examples.with_shapes(sizes.shapes).ports
        if varies and len(pieces) > 1:
            variants.append(self._joined_step(pieces, member, inputs))
        elif stage:
            variants += self._variants(
                "step", traces[1], [pieces[0].ranges if varies else {}], member
            )
        return Plan(source, traces, inputs, member, variants)


def plan(source: Source, separate: Callable[[Traced], Function]) -> Plan:
    """Sizes that are listed are rungs if the function can be padded, and otherwise exact."""
    planner = _Planner(source, separate)
    try:
        return planner.plan({})
    except padding.Refused:
        if not source.sizes.listed:
            raise
    return planner.plan(source.sizes.listed)


def writes_state(plan: Plan, variant: Variant) -> bool:
    member = len(plan.member) if variant.stage == "step" else 0
    return len(variant.function.carried) > member
