"""Finds a softmax along rows, for a step of Rota's own to do.

XLA makes up to six kernels of one. Each goes through all of the tensor, with its padding.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from rota._xla import graph, live, sources
from rota._xla.calls import Calls, Operand
from rota._xla.products import Own
from rota._xla.views import View

# Shorter rows are faster in a fusion. Few are faster in XLA, in a small loop that can stay whole.
LEAST_LENGTH, LEAST_ELEMENTS = 22, 4096
# A fusion's threads can share a row, which pays for a few very long ones.
MOST_SHARED_ROWS, LEAST_SHARED_LENGTH = 4, 2**17

_PARTS = {
    "broadcast_in_dim",
    "divide",
    "exponential",
    "maximum",
    "multiply",
    "reduce",
    "select",
    "subtract",
}


class Lengths(NamedTuple):
    """How many elements of each row count, as a view of an i32 value."""

    value: Any
    view: View


class Softmax(NamedTuple):
    """Of `rows` times or over `scale`. Elements past `lengths` are left out, and give zeros."""

    result: Any
    rows: Any
    scale: Any  # a value of one element, or None
    divides: bool
    lengths: Lengths | None


def is_candidate(operation: Any) -> bool:
    if operation.name != "stablehlo.exponential" or graph.element(operation.results[0]) != "f32":
        return False
    shape = graph.shape(operation.results[0])
    return math.prod(shape) >= LEAST_ELEMENTS and shape[-1] >= LEAST_LENGTH


def _unbroadcast(value: Any) -> tuple[Any, list[int]]:
    """What it repeats, and where each axis of that has gone."""
    axes = list(range(len(graph.shape(value))))
    while (operation := graph.made_by(value, "broadcast_in_dim")) is not None:
        axes = [axes[axis] for axis in graph.integers(operation, "broadcast_dimensions")]
        value = operation.operands[0]
    return value, axes


def _lengths(mask: Any) -> Lengths | None:
    """If the mask is true for a number of elements at the start of each row."""
    shape = graph.shape(mask)
    source, axes = _unbroadcast(mask)
    compare = graph.made_by(source, "compare")
    if compare is None or graph.direction(compare) != "LT":
        return None
    positions, inner = _unbroadcast(compare.operands[0])
    iota = graph.made_by(positions, "iota")
    if iota is None or graph.element(positions) != "i32":
        return None
    counted = iota.attributes["iota_dimension"].value
    if axes[inner[counted]] != len(shape) - 1 or graph.shape(positions)[counted] != shape[-1]:
        return None
    value, view = graph.underlying(compare.operands[1])
    view = view.broadcast(shape, axes)
    if view.strides[-1]:
        return None
    return Lengths(value, View(shape[:-1], view.strides[:-1], view.offset))


def _unmasked(value: Any, filler: float) -> tuple[Any, Lengths | None]:
    choice = graph.made_by(value, "select")
    if choice is None or graph.splat(choice.operands[2]) != filler:
        return value, None
    lengths = _lengths(choice.operands[0])
    return (choice.operands[1], lengths) if lengths else (value, None)


def _reduced(value: Any, reducer: str, identity: float) -> Any:
    """The rows, if each element of `value` is the reduction of its own row of those."""
    shape = graph.shape(value)
    source, view = graph.underlying(value)
    if view != View.dense(shape[:-1]).broadcast(shape, range(len(shape) - 1)):
        return None
    # jax.nn.softmax gives its maximum an initial value.
    if (start := graph.made_by(source, reducer)) and graph.splat(start.operands[0]) == identity:
        source = start.operands[1]
    reduction = graph.made_by(source, "reduce")
    if (
        reduction is None
        or graph.row_reducer(reduction) != f"stablehlo.{reducer}"
        or graph.splat(reduction.operands[1]) != identity
        or graph.shape(reduction.operands[0]) != shape
    ):
        return None
    return reduction.operands[0]


def _scaled(value: Any) -> tuple[Any, Any, bool]:
    """The rows, the scale if there is one, and whether it divides."""
    operation = graph.made_by(value, "multiply", "divide")
    if operation is None or len(list(value.uses)) > 2:  # the maximum, and the difference
        return value, None, False
    left, right = operation.operands
    divides = operation.name == "stablehlo.divide"
    for rows, other in [(left, right)] if divides else [(left, right), (right, left)]:
        scale, _ = graph.underlying(other)
        if math.prod(graph.shape(scale)) == 1:
            return rows, scale, divides
    return value, None, False


def find(exponential: Any) -> Softmax | None:
    """The softmax around a candidate, if nothing else needs the exponentials."""
    powers = exponential.results[0]
    users = [use.owner.operation for use in powers.uses]
    difference = graph.made_by(exponential.operands[0], "subtract")
    quotient = next((user for user in users if user.name == "stablehlo.divide"), None)
    if len(users) != 2 or difference is None or quotient is None or quotient.operands[0] != powers:
        return None
    compared = _reduced(difference.operands[1], "maximum", -math.inf)
    summed = _reduced(quotient.operands[1], "add", 0)
    if compared is None or summed is None:
        return None
    rows, result = difference.operands[0], quotient.results[0]
    if compared == rows and summed == powers:
        return Softmax(result, *_scaled(rows), None)
    _, lengths = _unmasked(summed, 0)
    choice = graph.sole_user(result, "select")
    if lengths is None or choice is None:
        return None
    masked = (_unmasked(compared, -math.inf), _unmasked(summed, 0), _unmasked(choice.results[0], 0))
    if masked != ((rows, lengths), (powers, lengths), (result, lengths)):
        return None
    return Softmax(choice.results[0], *_scaled(rows), lengths)


def factor(found: Softmax) -> Any:
    """What multiplies the rows, as a scalar. XLA too would multiply by a divisor's reciprocal."""
    scale = stablehlo.reshape(ir.RankedTensorType.get([], ir.F32Type.get()), found.scale)
    if not found.divides:
        return scale
    one = stablehlo.constant(ir.DenseElementsAttr.get(np.ones((), np.float32)))
    return stablehlo.divide(one, scale)


def erase_replaced(function: Any) -> None:
    """Or their parts would count as users of what the steps read."""
    for operation in reversed(list(graph.operations(function))):
        is_part = operation.name.removeprefix("stablehlo.") in _PARTS
        if is_part and not any(list(result.uses) for result in operation.results):
            operation.erase()


def _take(calls: Calls, found: Softmax) -> None:
    last, out = graph.producer(found.result), Operand.laid_out(found.result)
    operands = {"input": Operand.laid_out(found.rows)}
    if found.scale is not None:
        with ir.InsertionPoint(last), last.location:
            operands["scale"] = Operand.laid_out(factor(found))
    if found.lengths:
        operands["lengths"] = Operand(*found.lengths)
    places = enumerate({**operands, "out": out}.items())
    step = Own("softmax", {key: (index, each.view) for index, (key, each) in places}, {})
    step = live.mark_softmax(step, found.result, calls.batch)
    calls.put(step, list(operands.values()), [out], sources.merged_location("softmax", [last]))


def _is_better_fused(found: Softmax) -> bool:
    """A fusion shares its work with a log_softmax of the same rows, as in an entropy."""
    *rows, length = graph.shape(found.rows)
    is_long = math.prod(rows) <= MOST_SHARED_ROWS and length >= LEAST_SHARED_LENGTH
    readers = [use.owner.operation for use in found.rows.uses]
    maxima = sum(graph.row_reducer(each) == "stablehlo.maximum" for each in readers)
    return (is_long or maxima > 1) and found.lengths is None


def take_all(calls: Calls, main: Any) -> None:
    count = len(calls.steps)
    for operation in list(filter(is_candidate, graph.operations(main))):
        if (found := find(operation)) and not _is_better_fused(found):
            _take(calls, found)
    if len(calls.steps) > count:
        erase_replaced(main)
