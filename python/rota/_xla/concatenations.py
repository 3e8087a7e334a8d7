"""Makes copy steps of each large concatenation of slices along the last axis, such as a roll.

XLA would store each slice, and then copy it again.
"""

from __future__ import annotations

import math
from typing import Any

from rota._xla import graph
from rota._xla.calls import Calls, Operand
from rota._xla.products import Own
from rota._xla.views import View

COPIES = "copies"  # a step with lists in "from" and "to", which becomes a copy for each pair

LEAST_ELEMENTS, LEAST_RUN, MOST_PIECES = 2**14, 64, 8


def _piece(value: Any) -> Operand:
    part = graph.made_by(value, "slice")
    if part is None or set(graph.integers(part, "strides")) != {1}:
        return Operand.laid_out(value)
    source, starts = part.operands[0], graph.integers(part, "start_indices")
    whole = View.dense(graph.shape(source))
    return Operand(source, whole.sliced(graph.shape(value), starts, [1] * len(starts)))


def is_candidate(operation: Any) -> bool:
    if operation.name != "stablehlo.concatenate" or len(operation.operands) > MOST_PIECES:
        return False
    shape, element = graph.shape(operation.results[0]), graph.element(operation.results[0])
    if operation.attributes["dimension"].value != len(shape) - 1 or math.prod(shape[:-1]) == 1:
        return False
    # XLA widens narrower floats, and packs narrower integers.
    if graph.element_name(element) not in ("f32", "f64", "i32", "u32", "i64", "c64", "u8", "bool"):
        return False
    widest = max(map(_piece, operation.operands), key=lambda piece: piece.view.shape[-1])
    share = math.prod(widest.view.shape) / max(math.prod(graph.shape(widest.value)), 1)
    # XLA computes only the slices of something computed, so they must be most of it.
    is_cut = share < 1 and (share > 0.5 or graph.is_stored(widest.value))
    return math.prod(shape) >= LEAST_ELEMENTS and widest.view.shape[-1] >= LEAST_RUN and is_cut


def take(calls: Calls, operation: Any) -> None:
    pieces, out = list(map(_piece, operation.operands)), Operand.laid_out(operation.results[0])
    operands, column = {}, 0
    for index, piece in enumerate(pieces):
        operands[f"from.{index}"] = index, piece.view
        operands[f"to.{index}"] = len(pieces), View(piece.view.shape, out.view.strides, column)
        column += piece.view.shape[-1]
    calls.put(Own(COPIES, operands, {}), pieces, [out], operation.location)
    operation.erase()
