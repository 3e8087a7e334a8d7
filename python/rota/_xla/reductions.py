"""Lets XLA use vectors for a sum, a maximum or a minimum along rows.

XLA cuts a row of more than 32 into windows of neighbours, which it adds one element at a time, in
a kernel of their own. Here the row is cut into vectors instead. Those are combined lane by lane,
and then the lanes. No running sum is longer than it would have been.
"""

from __future__ import annotations

import math
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from rota._xla import graph, updates
from rota._xla.calls import TARGET

_LONGEST_UNCUT = 32
_LANES = (16, 8, 32)  # the fastest first
_REDUCERS = ("stablehlo.add", "stablehlo.maximum", "stablehlo.minimum")


def _lanes(operation: Any) -> int | None:
    """How many to cut the rows by, if the operation is a reduction that gains by it."""
    if graph.row_reducer(operation) not in _REDUCERS:
        return None
    shape = graph.shape(operation.operands[0])
    if (
        graph.element(operation.operands[0]) not in ("f32", "f64")
        or shape[-1] <= _LONGEST_UNCUT
        or math.prod(shape) < updates.LEAST_FENCED_ELEMENTS
        or graph.is_inside_a_kernel(operation)
    ):
        return None
    fitting = (each for each in _LANES if shape[-1] % each == 0)
    return next((each for each in fitting if shape[-1] // each <= _LONGEST_UNCUT), None)


def _cut(reduction: Any, lanes: int) -> None:
    rows = reduction.operands[0]
    # Stored, as XLA would have had them. What is fused into the cut is not vectorised.
    source = graph.producer(rows)
    if source is not None and graph.call_target(source) not in (TARGET, graph.FENCE):
        rows = updates.pin(rows)
    *outer, length = graph.shape(rows)
    element = ir.RankedTensorType(rows.type).element_type
    with ir.InsertionPoint(reduction) as here, reduction.location:
        cut = stablehlo.reshape(
            ir.RankedTensorType.get([*outer, length // lanes, lanes], element), rows
        )
        by_lane = reduction.clone(here).operation
        by_lane.operands[0] = cut
        by_lane.results[0].set_type(ir.RankedTensorType.get([*outer, lanes], element))
        # Or XLA would join the two again. It drops the barrier before it fuses them.
        reduction.operands[0] = stablehlo.OptimizationBarrierOp(by_lane.results).results[0]


def cut_into_vectors(module: Any) -> None:
    """It leaves alone what XLA can do better: folding constants, and seeing through a view."""
    if not any(map(_lanes, graph.operations(module.operation))):
        return
    graph.inline_calls(module, lambda operation: _lanes(operation) is not None)
    constants: set[Any] = set()
    chosen = []
    for operation in graph.operations(graph.functions(module)["main"]):
        if all(operand in constants for operand in operation.operands):
            constants.update(operation.results)
        elif (lanes := _lanes(operation)) and graph.underlying(operation.operands[0])[1].is_dense:
            chosen.append((operation, lanes))
    for operation, lanes in chosen:
        _cut(operation, lanes)
