"""Makes steps of convolutions. Left alone, XLA would expand a depthwise one into a dense one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from jaxlib.mlir.dialects import stablehlo

from rota._xla import graph, live, products
from rota._xla.calls import Calls, Operand
from rota._xla.endings import endings
from rota._xla.precision import MOST_TERMS_IN_XLA, is_computable, widen
from rota._xla.products import Convolution


def is_candidate(operation: Any) -> bool:
    return bool(operation.name == "stablehlo.convolution") and is_computable(operation)


def _convolution(operation: Any) -> Convolution:
    attributes = operation.attributes
    axes = products.convolution_axes(
        stablehlo.ConvDimensionNumbers(attributes["dimension_numbers"])
    )
    count = len(axes[0]) - 2

    def each(name: str, default: Any) -> list[Any]:
        if name not in attributes or count == 0:
            return [default] * count
        if name == "padding":
            return list(np.broadcast_to(np.array(attributes[name]), (count, 2))[:, 0].tolist())
        return list(attributes[name])

    columns = (
        each("window_strides", 1),
        each("padding", 0),
        each("lhs_dilation", 1),
        each("rhs_dilation", 1),
        each("window_reversal", False),
    )
    return Convolution(
        *axes,
        attributes["feature_group_count"].value,
        attributes["batch_group_count"].value,
        list(map(products.window, *columns)),
    )


def take(calls: Calls, operation: Any) -> None:
    """Where the features are not dense, XLA is asked for a layout in which they are."""
    widen(operation)
    convolution = _convolution(operation)
    image, rhs = (Operand(*graph.underlying(operand)) for operand in operation.operands)
    for lhs in (image, Operand.laid_out(operation.operands[0], convolution.input_axes[::-1])):
        for ending in endings(operation):
            out = ending.out(convolution.out_axes)
            if step := products.as_convolution(
                convolution, lhs.view, rhs.view, out.view, ending.add
            ):
                step = live.mark_convolution(step, operation, convolution, out.view, calls.batch)
                ending.replace(calls, step, [lhs, rhs], out)
                return
    # It has more axes than a step can take. XLA's plain loops are no slower in f64.
    depth = math.prod(rhs.view.shape[axis] for axis in convolution.kernel_axes[:-1])
    if depth > MOST_TERMS_IN_XLA:
        graph.compute_in(operation, lambda element: "f64" if element == "f32" else element)
