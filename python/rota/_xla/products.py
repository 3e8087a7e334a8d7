"""Dots and convolutions as steps on strided views."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rota._manifest import Json
from rota._xla.views import Axis, View, merged


class Dot(NamedTuple):
    """The axes of a dot_general. The result has the batch axes, then the others of each side."""

    lhs_batch: Sequence[int]
    rhs_batch: Sequence[int]
    lhs_contracting: Sequence[int]
    rhs_contracting: Sequence[int]


class Own(NamedTuple):
    """A step that Rota runs itself. `operands` gives each key an index into the step's buffers,
    arguments first and then results, and a view of that buffer. Keys such as "inputs.0" and
    "inputs.1" make a list."""

    op: str
    operands: dict[str, tuple[int, View]]
    options: dict[str, Any]
    elements: Mapping[str, str] = {}  # for the keys whose type is not their buffer's
    code: str = ""  # the LLVM IR of a kernel


_LHS, _RHS, _OUT, _ADD = range(4)


def as_matmul(
    dot: Dot,
    lhs: View,
    rhs: View,
    out: View,
    add: View | None = None,
    weights: tuple[int, Mapping[str, View]] | None = None,
) -> Own | None:
    """The dot as one matmul step on buffers lhs, rhs, perhaps add, and out; or None.

    The columns are whichever axis is dense in `out`. If that is one of lhs, the sides swap.
    `weights` are the side that must be `b`, and further operands that have its axes, such as
    scales. Their buffers come after rhs.
    """
    lhs_free = [i for i in range(len(lhs.shape)) if i not in (*dot.lhs_batch, *dot.lhs_contracting)]
    rhs_free = [i for i in range(len(rhs.shape)) if i not in (*dot.rhs_batch, *dot.rhs_contracting)]
    axes: list[tuple[int | None, int | None]] = [*zip(dot.lhs_batch, dot.rhs_batch, strict=True)]
    axes += [(i, None) for i in lhs_free] + [(None, j) for j in rhs_free]
    wanted, beside = weights or (None, {})

    def stride(view: View | None, axis: int | None) -> int:
        return 0 if view is None or axis is None else view.strides[axis]

    def strides(place: int | None, *pair: int | None) -> tuple[int, ...]:
        further = (stride(view, pair[wanted or 0]) for view in beside.values())
        return (*map(stride, (lhs, rhs, out, add), (*pair, place, place)), *further)

    loops = [Axis(out.shape[i], strides(i, *pair)) for i, pair in enumerate(axes)]
    loops = merged(sorted(loops, key=lambda axis: -axis.strides[_OUT]))
    sums = [
        Axis(lhs.shape[i], strides(None, i, j))
        for i, j in zip(dot.lhs_contracting, dot.rhs_contracting, strict=True)
    ]
    sums = merged(sorted(sums, key=lambda axis: -axis.strides[_LHS]))
    if len(sums) > 1:
        return None

    single = Axis(1, (0, 0, 1, 1, *[0] * len(beside)))
    depth = sums[0] if sums else single
    columns = loops.pop() if loops and not all(loops[-1].strides[:_OUT]) else single
    if columns.strides[_OUT] != 1 or (add and columns.strides[_ADD] != 1):
        return None
    a, b = (_RHS, _LHS) if columns.strides[_LHS] else (_LHS, _RHS)
    if wanted not in (None, b):
        return None
    free = (axis for axis in loops if not any((axis.strides[b], *axis.strides[_ADD + 1 :])))
    rows = max(free, key=lambda axis: axis.size, default=single)
    if rows is not single:
        loops.remove(rows)

    def view(side: int, offset: int, *last: Axis) -> View:
        axes = [*loops, *last]
        return View(
            tuple(axis.size for axis in axes), tuple(axis.strides[side] for axis in axes), offset
        )

    offsets = (lhs.offset, rhs.offset)
    operands = {
        "a": (a, view(a, offsets[a], rows, depth)),
        "b": (b, view(b, offsets[b], depth, columns)),
        "out": (2 + len(beside) + bool(add), view(_OUT, out.offset, rows, columns)),
    }
    if add:
        operands["add"] = (2 + len(beside), view(_ADD, add.offset, rows, columns))
    for index, (key, each) in enumerate(beside.items()):
        operands[key] = (2 + index, view(_ADD + 1 + index, each.offset, depth, columns))
    return Own("matmul", operands, {})


def as_column(step: Own) -> Own:
    """Turns a vector times a transposed matrix around, so that the matrix is read where it lies."""
    (a, vector), (b, matrix) = step.operands["a"], step.operands["b"]
    if vector.shape[-2] > 1 or matrix.shape[-1] == 1 or matrix.strides[-2] != 1:
        return step
    rank = len(vector.shape)
    turned = {
        key: (index, view.transposed([*range(rank - 2), rank - 1, rank - 2]))
        for key, (index, view) in (step.operands | {"a": (b, matrix), "b": (a, vector)}).items()
    }
    return step._replace(operands=turned)


class Convolution(NamedTuple):
    """The axes are batch, spatial and feature; for the kernel, spatial, input and output feature.
    `windows` are as in the manifest."""

    input_axes: Sequence[int]
    kernel_axes: Sequence[int]
    out_axes: Sequence[int]
    feature_groups: int
    batch_groups: int
    windows: list[Json]


def convolution_axes(numbers: Any) -> tuple[list[int], list[int], list[int]]:
    """StableHLO and XLA give these fields the same names."""
    return (
        [
            numbers.input_batch_dimension,
            *numbers.input_spatial_dimensions,
            numbers.input_feature_dimension,
        ],
        [
            *numbers.kernel_spatial_dimensions,
            numbers.kernel_input_feature_dimension,
            numbers.kernel_output_feature_dimension,
        ],
        [
            numbers.output_batch_dimension,
            *numbers.output_spatial_dimensions,
            numbers.output_feature_dimension,
        ],
    )


def window(
    stride: int, padding: int, input_dilation: int, kernel_dilation: int, is_reversed: bool
) -> Json:
    return {
        "stride": stride,
        "padding": padding,
        "input_dilation": input_dilation,
        "kernel_dilation": kernel_dilation,
        "reversed": is_reversed,
    }


def _grouped(view: View, axis: int, groups: int) -> View:
    """Splits the axis into groups, which become a new first axis."""
    shape = list(view.shape)
    shape[axis] //= groups
    return View((groups, *shape), (shape[axis] * view.strides[axis], *view.strides), view.offset)


def _has_dense_features(view: View) -> bool:
    return view.shape[-1] == 1 or view.strides[-1] == 1


def _has_even_pixels(view: View) -> bool:
    return (
        len(
            merged(
                [
                    Axis(size, (stride,))
                    for size, stride in zip(view.shape[:-1], view.strides, strict=False)
                ]
            )
        )
        <= 1
    )


def has_even_rows(view: View) -> bool:
    """Whether a step can write it, or add it. Its axes are batch, spatial and feature."""
    return _has_dense_features(view) and _has_even_pixels(view)


def _with_channels_as_taps(step: Own) -> Own:
    """Sums over the channels as over one more axis of the image, which need not be dense."""

    def spread(key: str, view: View) -> View:
        axes = list(zip(view.shape, view.strides, strict=True))
        if key == "input":
            axes = [*axes[:2], axes[-1], *axes[2:-1], (1, 1)]
        elif key == "kernel":
            axes = [axes[0], axes[-2], *axes[1:-2], (1, 1), axes[-1]]
        else:
            axes.insert(2, (1, 0))
        shape, strides = zip(*axes, strict=True)
        return View(shape, strides, view.offset)

    operands = {key: (index, spread(key, view)) for key, (index, view) in step.operands.items()}
    return Own(
        step.op, operands, {"windows": [window(1, 0, 1, 1, False), *step.options["windows"]]}
    )


def as_convolution(
    convolution: Convolution, lhs: View, rhs: View, out: View, add: View | None = None
) -> Own | None:
    """The convolution as one step on buffers lhs, rhs, perhaps add, and out; or None."""
    lhs, rhs = lhs.transposed(convolution.input_axes), rhs.transposed(convolution.kernel_axes)
    results = {"out": (3 if add else 2, out)} | ({"add": (2, add)} if add else {})
    groups = convolution.feature_groups * convolution.batch_groups
    operands = {
        "input": (0, _grouped(lhs, 0 if convolution.batch_groups > 1 else -1, groups)),
        "kernel": (1, _grouped(rhs, -1, groups)),
    }
    for key, (index, given) in results.items():
        view = given.transposed(convolution.out_axes)
        if not has_even_rows(view):
            return None
        operands[key] = (index, _grouped(view, -1, groups))
    step = Own("convolution", operands, {"windows": convolution.windows})
    # The gradient of a depthwise kernel has its groups dense, and the images as its channels.
    has_dense_groups = (
        groups > 1 and operands["input"][1].strides[0] == 1 and rhs.shape[-1] == groups
    )
    if has_dense_groups and not _has_dense_features(lhs) and len(convolution.windows) < 3:
        return _with_channels_as_taps(step)
    return step if _has_dense_features(lhs) and len(convolution.windows) <= 3 else None
