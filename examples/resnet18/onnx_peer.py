"""The same network as an ONNX graph on the same weights, for ONNX Runtime to compare with."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from examples.resnet18.model import Weights, blocks


def graph(weights: Weights) -> bytes:
    nodes: list[Any] = []

    def node(kind: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"t{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def convolve(conv: str, norm: str, x: str, stride: int) -> str:
        pads = [weights[f"{conv}.weight"].shape[-1] // 2] * 4
        x = node("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=pads)
        return node(
            "BatchNormalization",
            x,
            *(f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")),
        )

    x = node("Relu", convolve("conv1", "bn1", "images", 2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for name, stride in blocks():
        y = node("Relu", convolve(f"{name}.conv1", f"{name}.bn1", x, stride))
        y = convolve(f"{name}.conv2", f"{name}.bn2", y, 1)
        if stride > 1:
            x = convolve(f"{name}.downsample.0", f"{name}.downsample.1", x, stride)
        x = node("Relu", node("Add", x, y))
    logits = node(
        "Gemm", node("Flatten", node("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1
    )

    network = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, 224, 224])],
        [helper.make_tensor_value_info(logits, TensorProto.FLOAT, [1, 1000])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return bytes(
        helper.make_model(
            network, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]
        ).SerializeToString()
    )


def classifier(weights: Weights, threads: int) -> Callable[[NDArray[Any]], NDArray[Any]]:
    """It takes one image with its channels first, as ONNX has them."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    model = onnxruntime.InferenceSession(graph(weights), options)
    return lambda images: np.asarray(model.run(None, {"images": images})[0])
