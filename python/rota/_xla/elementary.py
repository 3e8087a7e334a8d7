"""Makes a step of each sizeable sin, cos, tan, atan, atan2 and power of f32.

XLA's kernels call libm for each element of these, which takes several times as long.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from rota._xla import graph
from rota._xla.calls import Calls, Operand
from rota._xla.products import Own

# A smaller one may be part of a loop that XLA keeps in one kernel. A larger one may be something
# that XLA never stores.
LEAST_ELEMENTS, MOST_ELEMENTS = 1536, 2**24
# XLA works out even a small one again for each place that it is broadcast to, as it is to each head
# in a rotary embedding. Equal steps are merged, so all layers then share one.
LEAST_REPEATED, LEAST_REPEATS = 32, 2
_MOVES = {
    f"stablehlo.{name}"
    for name in ("broadcast_in_dim", "concatenate", "convert", "reshape", "transpose")
}

_FUNCTIONS = {
    "stablehlo.sine": "sin",
    "stablehlo.cosine": "cos",
    "stablehlo.tan": "tan",
    "stablehlo.atan2": "atan2",
    "chlo.atan": "atan2",
    "stablehlo.power": "pow",
}
# XLA does these without libm.
_SIMPLE_EXPONENTS = (-1, 0, 0.5, 1, 2, 3)


def is_candidate(operation: Any) -> bool:
    if operation.name not in _FUNCTIONS or graph.element(operation.results[0]) != "f32":
        return False
    if (
        operation.name == "stablehlo.power"
        and graph.splat(operation.operands[1]) in _SIMPLE_EXPONENTS
    ):
        return False
    # Of an argument that is itself a broadcast, XLA takes only the distinct elements.
    distinct, result = max(map(_distinct, operation.operands)), operation.results[0]
    if distinct >= LEAST_ELEMENTS:
        return math.prod(graph.shape(result)) <= MOST_ELEMENTS
    return distinct >= LEAST_REPEATED and _reach(result) >= LEAST_REPEATS * distinct


def _reach(value: Any, depth: int = 5) -> int:
    """The elements of the largest array that it is broadcast into."""
    users = (use.owner.operation for use in value.uses)
    onward = (_reach(user.results[0], depth - 1) for user in users if depth and user.name in _MOVES)
    return max([math.prod(graph.shape(value)), *onward])


def _distinct(value: Any) -> int:
    view = graph.underlying(value)[1]
    sizes = zip(view.shape, view.strides, strict=True)
    return math.prod(size for size, stride in sizes if stride or not size)


def _argument(value: Any) -> Operand:
    source = graph.underlying(value)[0]
    return Operand.laid_out(value if graph.shape(source) else source)


def take(calls: Calls, operation: Any) -> None:
    arguments = list(map(_argument, operation.operands))
    if operation.name == "chlo.atan":
        with ir.InsertionPoint(operation), operation.location:
            one = stablehlo.constant(ir.DenseElementsAttr.get(np.array(1, np.float32)))
        arguments.append(Operand.laid_out(one))
    out = Operand.laid_out(operation.results[0])
    operands = {"xy"[index]: (index, each.view) for index, each in enumerate(arguments)}
    operands["out"] = len(arguments), out.view
    step = Own("elementary", operands, {"function": _FUNCTIONS[operation.name]})
    calls.put(step, arguments, [out], operation.location)
    operation.erase()
