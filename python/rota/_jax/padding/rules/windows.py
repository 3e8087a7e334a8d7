"""Convolution and pooling. The padding becomes what the operation itself pads with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from rota._jax.padding import arrays, dims
from rota._jax.padding.arrays import Array
from rota._jax.padding.dims import Dim
from rota._jax.padding.operation import Operation, rule
from rota._jax.padding.refusal import NoRuleError
from rota._jax.padding.rules.products import marked
from rota._jax.padding.rules.reductions import skipping_padding
from rota._jax.padding.sizes import Padded, Sizes


class _Slide(NamedTuple):
    """How a window moves along one axis of the operand."""

    axis: int
    low: Dim  # the operation's own padding, before the first element
    high: Dim
    dilation: int  # of the operand
    reach: int  # of all the padded result's windows together

    @property
    def is_shifted(self) -> bool:
        """Whether `_align` adds the padding and the dilation. XLA's own negative padding can read
        out of bounds."""
        return dims.varies(self.low) or self.low < 0


def _reach(count: int, stride: int, width: int, dilation: int) -> int:
    return max(count - 1, 0) * stride + max(width - 1, 0) * dilation + 1


def _align(sizes: Sizes, array: Array, slides: Sequence[_Slide], fill: Any) -> Array:
    for slide in slides:
        if slide.is_shifted:
            array = arrays.grow_axis(array, slide.axis, (0, 0, slide.dilation - 1), fill)
            array = arrays.window(array, slide.axis, sizes.offset(-slide.low), slide.reach, fill)
    return array


def _padding(value: Padded, slides: Sequence[_Slide]) -> tuple[tuple[int, int], ...]:
    """What is left for the primitive to add, so that it gives all of the padded result."""

    def widths(slide: _Slide) -> tuple[int, int]:
        if slide.is_shifted:
            return 0, 0
        length = (value.array.shape[slide.axis] - 1) * slide.dilation + 1
        return slide.low, max(slide.reach - slide.low - length, 0)

    return tuple(map(widths, slides))


def _dilations(slides: Sequence[_Slide]) -> tuple[int, ...]:
    return tuple(1 if slide.is_shifted else slide.dilation for slide in slides)


def _within_kernel(convolve: Any, lhs: Array, rhs: Array, is_live: Array) -> Array:
    """For a kernel with padding, whose zeros would turn an infinity or NaN beyond it into NaN."""

    def with_care() -> Array:
        is_finite, signs = jnp.isfinite(lhs), jnp.nan_to_num(jnp.sign(lhs))
        result = convolve(jnp.where(is_finite, lhs, signs), rhs)
        met = convolve((~is_finite).astype(lhs.dtype), is_live.astype(rhs.dtype))
        net = convolve(jnp.where(jnp.isinf(lhs), signs, 0), jnp.sign(rhs))
        return result + jnp.where(met == 0, 0, jnp.where(abs(net) == met, net * np.inf, np.nan))

    needs_care = arrays.most_of_batch(~jnp.isfinite(lhs).all())
    return lax.cond(needs_care, with_care, lambda: convolve(lhs, rhs))


@rule("conv_general_dilated")
def _convolve(op: Operation, lhs: Padded, rhs: Padded) -> Any:
    op.require_fixed("window_strides", "lhs_dilation", "rhs_dilation")
    op.require_fixed("feature_group_count", "batch_group_count")
    sizes, params = op.sizes, op.params
    lhs_axes, rhs_axes, out_axes = params["dimension_numbers"]
    for count, axis in (("batch_group_count", 0), ("feature_group_count", 1)):
        if params[count] > 1 and (lhs.varying([lhs_axes[axis]]) or rhs.varying([rhs_axes[0]])):
            raise NoRuleError("for groups along a varying axis")
    slides = []
    for at, (axis, tap, out) in enumerate(
        zip(lhs_axes[2:], rhs_axes[2:], out_axes[2:], strict=True)
    ):
        stride, dilation = params["window_strides"][at], params["rhs_dilation"][at]
        reach = _reach(op.extents[out], stride, rhs.array.shape[tap], dilation)
        low, high = params["padding"][at]
        slides.append(_Slide(axis, low, high, params["lhs_dilation"][at], reach))

    def convolve(image: Array, kernel: Array) -> Array:
        batch, feature, *spatial = (op.shape[axis] for axis in out_axes)
        with marked("rota.live.conv", (batch,), tuple(spatial), (feature,)):
            return op.bind(
                image, kernel, padding=_padding(lhs, slides), lhs_dilation=_dilations(slides)
            )

    image = _align(sizes, sizes.mask(lhs, lhs_axes[1:], 0), slides, 0)
    kernel = sizes.mask(rhs, rhs_axes[1:], 0)
    is_live = sizes.is_live(rhs, rhs_axes[2:])
    if is_live is None or not jnp.issubdtype(lhs.dtype, np.floating):
        return convolve(image, kernel)
    return _within_kernel(convolve, image, kernel, is_live)


class _Pool:
    """The windows of a pooling operation, which gives `counts` results along each axis."""

    def __init__(self, op: Operation, operand: Padded, counts: Sequence[int]) -> None:
        params, ones = op.params, [1] * len(counts)
        self._sizes, self._operand = op.sizes, operand
        self._widths, self._strides = (
            list(params["window_dimensions"]),
            list(params["window_strides"]),
        )
        self.slides = []
        for axis, (low, high) in enumerate(params["padding"]):
            gap, dilation = (
                params.get(k, ones)[axis] for k in ("window_dilation", "base_dilation")
            )
            if dims.varies(gap) or dims.varies(dilation):
                raise NoRuleError("for a varying dilation")
            if dims.varies(self._widths[axis]) or dims.varies(self._strides[axis]):
                self._span_axis(axis, (low, high, gap, dilation) == (0, 0, 1, 1))
            reach = _reach(counts[axis], self._strides[axis], self._widths[axis], gap)
            self.slides.append(_Slide(axis, low, high, dilation, reach))
        self.params = {
            "window_dimensions": tuple(self._widths),
            "window_strides": tuple(self._strides),
            "padding": _padding(operand, self.slides),
        }
        if "base_dilation" in params:
            self.params["base_dilation"] = _dilations(self.slides)

    def _span_axis(self, axis: int, is_plain: bool) -> None:
        if not is_plain or not self._sizes.are_equal(self._widths[axis], self._operand.shape[axis]):
            raise NoRuleError("for a varying window, unless it is the whole axis")
        self._widths[axis], self._strides[axis] = self._operand.array.shape[axis], 1

    def prepare(self, value: Padded, fill: Any) -> Array:
        crossed = [
            slide.axis
            for slide in self.slides
            if self._widths[slide.axis] > 1 or (slide.low, slide.high) != (0, 0)
        ]
        return _align(self._sizes, self._sizes.mask(value, crossed, fill), self.slides, fill)


@rule("reduce_window_sum", "reduce_window_max", "reduce_window_min")
def _pool(op: Operation, operand: Padded) -> Any:
    identity = {"reduce_window_max": arrays.lowest, "reduce_window_min": arrays.highest}
    fill = identity[op.name](operand.dtype) if op.name in identity else 0
    pool = _Pool(op, operand, op.extents)
    return op.bind(pool.prepare(operand, fill), **pool.params)


@rule("reduce_window")
def _pool_with(op: Operation, *operands: Padded) -> Any:
    count = len(operands) // 2
    pool = _Pool(op, operands[0], op.extents)
    flags = Padded(jnp.ones(operands[0].array.shape, np.bool_), operands[0].shape)
    return lax.reduce_window(
        (pool.prepare(flags, False), *(pool.prepare(x, 0) for x in operands[:count])),
        (np.True_, *(start.array for start in operands[count:])),
        skipping_padding(op, core.ClosedJaxpr(op.params["jaxpr"], op.params["consts"])),
        window_dilation=op.params["window_dilation"],
        **pool.params,
    )[1:]


def _never_selected(op: Operation, dtype: Any) -> Any:
    return arrays.lowest(dtype) if op.params["select_prim"].name == "ge" else arrays.highest(dtype)


@rule("select_and_gather_add")
def _pool_tangent(op: Operation, tangents: Padded, operand: Padded) -> Any:
    pool = _Pool(op, operand, op.extents)
    fill = _never_selected(op, operand.dtype)
    return op.bind(pool.prepare(tangents, 0), pool.prepare(operand, fill), **pool.params)


@rule("select_and_scatter_add")
def _pool_gradient(op: Operation, source: Padded, operand: Padded) -> Any:
    pool = _Pool(op, operand, source.array.shape)
    array = pool.prepare(operand, _never_selected(op, operand.dtype))
    widths, strides, padding = (pool.params[k] for k in pool.params)
    counts = lax.reduce_window_shape_tuple(array.shape, widths, strides, padding)
    result = op.bind(arrays.fit(op.sizes.mask(source, None, 0), counts), array, **pool.params)
    for slide in pool.slides:
        if slide.is_shifted:
            start = op.sizes.offset(slide.low)
            result = arrays.window(result, slide.axis, start, op.extents[slide.axis])
    return result
