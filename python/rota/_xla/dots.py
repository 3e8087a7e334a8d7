"""Makes matmul steps of dots. Left alone, XLA would copy for the transposes around a dot, and
compile a matrix-vector product that reads unpacked weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax

from rota._xla import graph, live, products, substitutes
from rota._xla.calls import Calls, Operand
from rota._xla.endings import endings
from rota._xla.precision import MOST_TERMS_IN_XLA, is_computable, widen, working_element
from rota._xla.products import Dot, Own

# Smaller products are faster fused into XLA's kernels, where a small loop can also stay whole.
LEAST_MATMUL_WORK = 512
LEAST_MATVEC_WORK = 1024
LEAST_MATVEC_COLUMNS = 8

# For a dense row times a vector they keep a sum in each lane, and are much faster than a matmul.
# With the matrix on the left, jit runs the same kernel. On the right, newer ones use a library.
MOST_TERMS_IN_LANES = (2**20, 8 * MOST_TERMS_IN_XLA)


def _depth(operation: Any) -> int:
    shape = graph.shape(operation.operands[0])
    return math.prod(shape[axis] for axis in graph.dot_axes(operation).lhs_contracting)


def _matrices(operation: Any) -> list[int]:
    """The sides that are more than one vector for each index of the batch."""
    batch = math.prod(graph.shape(operation.results[0])[: len(graph.dot_axes(operation).lhs_batch)])
    sizes = [math.prod(graph.shape(operand)) for operand in operation.operands]
    return [index for index in (0, 1) if sizes[index] > batch * _depth(operation)]


def _reduce_vectors(operation: Any) -> None:
    """XLA adds up a reduction as a tree. Only newer versions make one of a dot by themselves."""
    dot, depth, shape = (
        graph.dot_axes(operation),
        _depth(operation),
        graph.shape(operation.results[0]),
    )

    def rows(side: Any, axes: list[int]) -> Any:
        return jax.numpy.moveaxis(side, axes, range(len(axes))).reshape(*shape, depth)

    def summed(lhs: Any, rhs: Any) -> Any:
        lhs = rows(lhs, [*dot.lhs_batch, *dot.lhs_contracting])
        return (lhs * rows(rhs, [*dot.rhs_batch, *dot.rhs_contracting])).sum(-1)

    substitutes.substitute(operation, summed)


def _is_too_long_for_xla(operation: Any, sides: Sequence[Operand]) -> bool:
    dot, depth, element = graph.dot_axes(operation), _depth(operation), working_element(operation)
    matrices = _matrices(operation)
    if element == "i32" or not matrices:
        return False
    (index, *others), summed = matrices, (dot.lhs_contracting, dot.rhs_contracting)
    view = sides[index].view
    has_dense_rows = any(
        axis == len(view.shape) - 1 and view.strides[axis] == 1 for axis in summed[index]
    )
    if others or not has_dense_rows or element not in ("f32", "f64"):
        return depth > MOST_TERMS_IN_XLA
    return depth > MOST_TERMS_IN_LANES[index]


def is_candidate(operation: Any) -> bool:
    if operation.name != "stablehlo.dot_general" or not is_computable(operation):
        return False
    depth, batch = _depth(operation), len(graph.dot_axes(operation).lhs_batch)
    work = depth * math.prod(graph.shape(operation.results[0])[batch:])
    return depth > 1 and work >= LEAST_MATMUL_WORK


def _is_worthwhile(calls: Calls, step: Own, sides: Sequence[Operand]) -> bool:
    rows, columns = step.operands["out"][1].shape[-2:]
    index, b = step.operands["b"]
    if rows > 1 and columns > 1:
        return True
    return (
        columns >= LEAST_MATVEC_COLUMNS
        and columns * b.shape[-2] >= LEAST_MATVEC_WORK
        and calls.is_constant(sides[index].value)
    )


def _layout_for_packing(
    calls: Calls, dot: Dot, operation: Any, sides: Sequence[Operand]
) -> list[int] | None:
    """Only the side that gives the result its dense axis is packed. In a batch, that should
    be the weights, wherever vmap has put the requests' axis."""
    left, right = (calls.is_constant(side.value) for side in sides)
    if not calls.is_batched or left == right:
        return None
    batch, rank = len(dot.lhs_batch), len(graph.shape(operation.results[0]))
    split = len(sides[0].view.shape) - len(dot.lhs_contracting) if left else batch
    return [*range(batch), *range(split, rank), *range(batch, split)]


def take(calls: Calls, operation: Any) -> None:
    widen(operation)
    dot = graph.dot_axes(operation)
    seen_through = [Operand(*graph.underlying(operand)) for operand in operation.operands]
    layout = _layout_for_packing(calls, dot, operation, seen_through)
    choices = [seen_through, list(map(Operand.laid_out, operation.operands))]
    if is_long := _is_too_long_for_xla(operation, seen_through):
        summed = (dot.lhs_contracting, dot.rhs_contracting)
        choices.append(list(map(Operand.with_last, operation.operands, summed)))
    for lhs, rhs in choices:
        for ending in endings(operation):
            out = ending.out(layout)
            step = products.as_matmul(dot, lhs.view, rhs.view, out.view, ending.add)
            if step and (is_long or _is_worthwhile(calls, step, (lhs, rhs))):
                views = (lhs.view, rhs.view, out.view)
                step = live.mark_matmul(step, operation, dot, views, calls.batch)
                ending.replace(calls, step, [lhs, rhs], out)
                return
    if not _matrices(operation) and working_element(operation) != "i32":
        _reduce_vectors(operation)
