"""Estimates whether straight-line code beats what XLA would make. Costs are in instructions."""

from __future__ import annotations

import math
from typing import Any

from rota._xla import graph
from rota._xla.scalar.interpreter import Interpreter
from rota._xla.scalar.operators import OPERATORS
from rota._xla.scalar.survey import Survey
from rota._xla.scalar.vectorizer import Vectorizer

LEAST_OPERATIONS = 6
MOST_STRAIGHT_INSTRUCTIONS = 100_000  # of a region. LLVM takes about 10 s for as many.
# XLA makes one kernel of a loop that computes fewer elements in a turn.
LEAST_LOOPED_ELEMENTS = 128

STEP = 60
_FROM_LIBM, _LIBM_CALL = ("atan2", "cbrt", "cos", "fmod", "pow", "sin"), 70
_INTEGER_DIVISION = 20
_MEMORY_SHARE = 1.5  # XLA's kernels load and store what would stay in registers
# Longer code does not stay decoded, and then runs this much slower.
_MOST_DECODED, _DECODING = 4000, 1.6
_MARGIN = 0.8
_LEAST_SHARE = 0.04


def in_xla(interpreter: Interpreter, builder: Vectorizer) -> float:
    """Without its steps. It computes the structural zeros too."""
    total = float(interpreter.moved)
    for node in interpreter.trace.nodes:
        is_known = builder.is_constant[node.first : node.first + node.size].all()
        if node.op not in OPERATORS or is_known or node in interpreter.selecting:
            continue
        operator, count = OPERATORS[node.op], node.operands[0].size
        if node.op in _FROM_LIBM:
            total += count * _LIBM_CALL
        elif node.op in ("div", "rem") and node.type.kind != "f":
            total += count * _INTEGER_DIVISION
        else:
            vectors = count * node.type.itemsize / builder.vector_bytes
            total += _MEMORY_SHARE * min(operator.cost, OPERATORS["exp"].cost) * max(vectors, 1)
    return total


def most_instructions(theirs: float, steps: int) -> float:
    """With which that many kernels are still clearly quicker."""
    room = _MARGIN * theirs - steps * STEP
    return min(max(min(room, _MOST_DECODED), room / _DECODING), MOST_STRAIGHT_INSTRUCTIONS)


def _bulk(operation: Any) -> int:
    """The least that an operation which is not small costs."""
    arrays = [
        v for v in (*operation.operands, *operation.results) if str(v.type).startswith("tensor<")
    ]
    sizes = [math.prod(graph.shape(each)) for each in arrays]
    if operation.name == "stablehlo.dot_general":
        depth = math.prod(graph.shape(arrays[0])[a] for a in graph.dot_axes(operation)[2])
        return depth * sizes[-1] // 16
    return sizes[-1] // 8 if operation.name.removeprefix("stablehlo.") in graph.ELEMENTWISE else 0


def has_small_share(found: Survey, block: Any) -> bool:
    """Whether enough of a block's time is in small work, as it is not in a large model."""
    small = large = 0.0
    for operation in graph.children(block):
        if size := found.measure(operation):
            small += size.operations * STEP / 4 + size.elements / 4
        else:
            large += _bulk(operation)
    return small > _LEAST_SHARE * large
