"""Makes steps of max, min and sum pooling. XLA's own kernel takes one element at a time."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from rota._xla import graph, products
from rota._xla.calls import Calls, Operand
from rota._xla.products import Own
from rota._xla.views import View

MOST_POOLED_TAPS = 384
# Below these, XLA's kernel is as fast.
LEAST_WORK = 4096
LEAST_CHANNELS = 4
LEAST_LINE = 24

# By reducer: the step's kind, and the initial value that leaves no trace.
_KINDS = {
    "stablehlo.maximum": ("max", -math.inf),
    "stablehlo.minimum": ("min", math.inf),
    "stablehlo.add": ("sum", 0.0),
}


class _Slide(NamedTuple):
    """How the window moves along one axis."""

    taps: int
    stride: int
    input_dilation: int
    dilation: int
    low: int
    high: int


_STILL = _Slide(1, 1, 1, 1, 0, 0)


def _slides(operation: Any) -> list[_Slide]:
    rank, attributes = len(graph.shape(operation.results[0])), operation.attributes
    names = ("window_dimensions", "window_strides", "base_dilations", "window_dilations")
    columns = [graph.integers(operation, n) if n in attributes else [1] * rank for n in names]
    padding = np.array(attributes["padding"]) if "padding" in attributes else 0
    return list(map(_Slide, *columns, *np.broadcast_to(padding, (rank, 2)).T.tolist()))


def is_candidate(operation: Any) -> bool:
    if operation.name != "stablehlo.reduce_window" or len(operation.results) != 1:
        return False
    values = (operation.operands[0], operation.results[0])
    if any(graph.element(value) != "f32" or 0 in graph.shape(value) for value in values):
        return False
    slides = _slides(operation)
    taps = math.prod(slide.taps for slide in slides)
    # A cumulative sum is such a window too, and XLA has a better way for it.
    is_centred = all(max(s.low, s.high) <= s.taps * s.dilation // 2 + 1 for s in slides)
    is_large = taps * math.prod(graph.shape(values[1])) >= LEAST_WORK
    reducer = graph.combiner(operation.regions[0])
    return 1 < taps <= MOST_POOLED_TAPS and is_centred and is_large and reducer in _KINDS


def _channel_axes(calls: Calls, shape: tuple[int, ...], slides: list[_Slide]) -> list[int]:
    """The axis that is dense in memory, unless the window moves along it. Among convolutions that
    is the channels', wherever the function has it, and otherwise it is the last."""
    long = [axis for axis, size in enumerate(shape) if size > 1 or slides[axis] != _STILL]
    still = [axis for axis in long if slides[axis] == _STILL]
    follows_convolutions = any(step.op == "convolution" for step in calls.steps)
    if still and (still[-1] == long[-1] or (follows_convolutions and shape[still[-1]] >= 8)):
        return still[-1:]
    return []


def _take(calls: Calls, operation: Any) -> None:
    (source, start), slides = operation.operands, _slides(operation)
    kind, identity = _KINDS[str(graph.combiner(operation.regions[0]))]
    shape = graph.shape(source)
    channels = _channel_axes(calls, shape, slides)
    moving = [axis for axis, slide in enumerate(slides) if slide != _STILL]
    width, line = math.prod(shape[axis] for axis in channels), slides[moving[-1]]
    # With few channels, a vector holds the windows of a stretch of the line.
    fills_vectors = width >= LEAST_CHANNELS or (
        line.stride * width < 8 and line.stride <= 3 and shape[moving[-1]] * width >= LEAST_LINE
    )
    if graph.splat(start) != identity or not fills_vectors or len(moving) > 3:
        return
    order = [*(a for a in range(len(shape)) if a not in moving + channels), *moving, *channels]

    def flat(sizes: tuple[int, ...]) -> tuple[int, ...]:
        kept = [sizes[axis] for axis in moving] + [width]
        return math.prod(sizes) // math.prod(kept), *kept

    image = Operand(*graph.underlying(source))
    view = image.view.transposed(order).reshaped(flat(shape))
    if not view or view.strides[-1 if channels else -2] != 1:
        image, view = Operand.laid_out(source, order[::-1]), View.dense(flat(shape))
    out = View.dense(flat(graph.shape(operation.results[0])))
    used = [slides[axis] for axis in moving]
    windows = [products.window(s.stride, s.low, s.input_dilation, s.dilation, False) for s in used]
    options = {"kind": kind, "shape": [slide.taps for slide in used], "windows": windows}
    step = Own("pooling", {"input": (0, view), "out": (1, out)}, options)
    calls.put_in_order(step, [image], operation, order)


def take_all(calls: Calls, main: Any) -> None:
    """Call it once the convolutions have been taken."""
    for operation in list(filter(is_candidate, graph.operations(main))):
        if not graph.is_inside_a_kernel(operation):
            _take(calls, operation)
