"""Says which axes of a product have padding, in its step's "live" key.

A product with a varying axis is bound in a named scope that has the true length of each axis, as it
was before vmap. A dot's is `rota.live[batch|lhs free|rhs free|summed]`, and a convolution's is
`rota.live.conv[batch|spatial|feature]`, with `;` between axes. The scope promises that the padding
of the result may hold anything, and that both factors are zero in the padding of a sum.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rota._manifest import Json
from rota._xla import graph
from rota._xla.products import Convolution, Dot, Own
from rota._xla.views import View

# The innermost scope, which a transformation may have wrapped in its own name.
_SCOPE = re.compile(r"rota\.live(?:\.conv)?\[([^\]]*)\]\)*/[^/]*$")
_MOST_AXES = 15  # the loader's limit, less one that row_by_row may add


class Padded(NamedTuple):
    """`size` positions, each of `step` neighbouring indices of an axis. `length` are live."""

    axis: int
    step: int
    size: int
    length: str


class Batch(NamedTuple):
    """What vmap did. `axes` is None unless each request is known to stay in a slice of its own."""

    rows: int
    axes: dict[Any, int] | None


def _marks(operation: Any) -> list[list[str]] | None:
    match = _SCOPE.search(graph.name_of(operation))
    return match and [group.split(";") if group else [] for group in match[1].split("|")]


def _varying(lengths: Sequence[str], axes: Sequence[int], shape: Sequence[int]) -> set[Padded]:
    pairs = zip(axes, lengths, strict=True)
    return {Padded(axis, 1, shape[axis], length) for axis, length in pairs if not length.isdigit()}


def _fits(lengths: Sequence[str], axes: Sequence[int], shape: Sequence[int]) -> bool:
    return len(axes) == len(lengths) and all(
        not length.isdigit() or int(length) == shape[axis]
        for axis, length in zip(axes, lengths, strict=True)
    )


def _requests(result: Any, batch: Batch) -> list[Padded]:
    axis = (batch.axes or {}).get(result)
    if axis is None:
        return []
    return [Padded(axis, graph.shape(result)[axis] // batch.rows, batch.rows, "rows")]


def _in_dot(operation: Any, batch: Batch) -> list[Padded]:
    """The padded axes of the result, with that of the requests first."""
    result = operation.results[0]
    shape, requests = graph.shape(result), _requests(result, batch)
    lengths = [length for group in (_marks(operation) or [])[:3] for length in group]
    # vmap has perhaps added an axis. Where that is in doubt, only what holds in any case counts.
    added: list[int | None] = [each.axis for each in requests]
    added = added or [
        None,
        *(axis for axis, size in enumerate(shape) if size == batch.rows),
    ]
    readings = [[axis for axis in range(len(shape)) if axis != each] for each in added]
    found = [_varying(lengths, axes, shape) for axes in readings if _fits(lengths, axes, shape)]
    return requests + (sorted(set.intersection(*found)) if found else [])


def _in_convolution(operation: Any, convolution: Convolution, batch: Batch) -> list[Padded]:
    """The same. vmap folds its axis into the batch or the features, and keeps the others."""
    result = operation.results[0]
    shape, requests = graph.shape(result), _requests(result, batch)
    marks = _marks(operation)
    if marks is None:
        return requests
    images, *spatial, features = convolution.out_axes
    found = _varying(marks[1], spatial, shape)
    if requests or not batch.rows:
        own = list(shape)
        own[images] //= batch.rows if requests else 1
        found |= _varying(marks[0] + marks[2], [images, features], own)
    return requests + sorted(found)


def _unread(value: Any, batch: Batch) -> Iterator[Padded]:
    """Where only the padding of one dot's result depends on the value."""
    user = graph.sole_user(value, "dot_general")
    if user is None:
        return
    dot = graph.dot_axes(user)
    sides = ((dot.lhs_batch, dot.lhs_contracting), (dot.rhs_batch, dot.rhs_contracting))
    sources: list[int | None] = list(sides[user.operands[0] != value][0])
    for operand, (batched, summed) in zip(user.operands, sides, strict=True):
        free = (
            axis for axis in range(len(graph.shape(operand))) if axis not in (*batched, *summed)
        )
        sources += [axis if operand == value else None for axis in free]
    for each in _in_dot(user, batch):
        if each.length != "rows" and (axis := sources[each.axis]) is not None:
            yield each._replace(axis=axis)


def _in_output(step: Own, out: View, padded: Sequence[Padded]) -> Iterator[Json]:
    """The step has merged and sorted the axes, but an output's strides tell them apart."""
    view = step.operands["out"][1]
    for each in padded:
        stride = out.strides[each.axis] * each.step
        for axis, (size, unit) in enumerate(zip(view.shape, view.strides, strict=True)):
            if each.size > 1 and size > 1 and stride % unit == 0:
                apart = stride // unit
                if size % (apart * each.size) == 0:
                    yield _key(axis - len(view.shape), size, apart, each.size, each.length)


def _in_sum(step: Own, operation: Any, dot: Dot, sides: Sequence[View]) -> Iterator[Json]:
    """Only the outermost of the axes that are summed, since a sum can only end early."""
    lengths = (_marks(operation) or [[]])[-1]
    if len(lengths) != len(dot.lhs_contracting):
        return
    (a, rows), (b, columns) = step.operands["a"], step.operands["b"]
    depth = rows.shape[-1]
    units = {a: rows.strides[-1], b: columns.strides[-2]}
    for length, *axes in zip(lengths, dot.lhs_contracting, dot.rhs_contracting, strict=True):
        size = sides[0].shape[axes[0]]
        strides = [side.strides[axis] for side, axis in zip(sides, axes, strict=True)]
        is_outermost = any(strides) and strides == [units[i] * (depth // size) for i in (0, 1)]
        if size > 1 and is_outermost and not length.isdigit():
            yield _key("terms", depth, depth // size, size, length)


def _key(axis: int | str, total: int, step: int, size: int, length: str) -> Json:
    return {
        "axis": axis,
        "size": length,
        **({"step": step} if step > 1 else {}),
        **({"of": size} if step * size < total else {}),
    }


def _with_keys(step: Own, keys: list[Json]) -> Own:
    return step._replace(options={**step.options, "live": keys[:_MOST_AXES]}) if keys else step


def mark_matmul(step: Own, operation: Any, dot: Dot, views: Sequence[View], batch: Batch) -> Own:
    """`views` are those of the dot's two sides and its result, from which `step` was made."""
    keys = _in_output(step, views[2], _in_dot(operation, batch))
    return _with_keys(step, [*keys, *_in_sum(step, operation, dot, views[:2])])


def mark_convolution(
    step: Own, operation: Any, convolution: Convolution, out: View, batch: Batch
) -> Own:
    padded = _in_convolution(operation, convolution, batch)
    return _with_keys(step, list(_in_output(step, out, padded)))


def mark_attention(step: Own, dot: Any, out: View, batch: Batch) -> Own:
    """`dot` is the one that takes the weights. An axis of `out` with no stride is not marked."""
    padded = [each for each in _in_dot(dot, batch) if out.strides[each.axis]]
    return _with_keys(step, list(_in_output(step, out, padded)))


def mark_softmax(step: Own, result: Any, batch: Batch) -> Own:
    padded = [*_requests(result, batch), *_unread(result, batch)]
    return _with_keys(step, list(_in_output(step, step.operands["out"][1], padded)))
