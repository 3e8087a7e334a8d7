"""The transformers of bench/encoders.py as ONNX graphs, on the same weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from bench.encoder_models import PATCHES, VIT, WHISPER, Transformer, Weights

Feed = Mapping[str, NDArray[Any]]

MINILM = Transformer(
    6,
    12,
    1e-12,
    "encoder.layer.{}",
    (
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
        "attention.output.dense",
    ),
    ("intermediate.dense", "output.dense"),
    ("attention.output.LayerNorm", "output.LayerNorm"),
)


class Graph:
    """With `is_fused`, it has the operators that ONNX Runtime's optimizer for transformers would
    put in. Without, it has standard ones, for a runtime to fuse as it likes."""

    def __init__(self, weights: Weights, feed: Feed, is_fused: bool) -> None:
        self.weights, self.feed, self.is_fused = weights, feed, is_fused
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a node's name, or a constant."""
        names = []
        for each in inputs:
            names.append(each if isinstance(each, str) else f"c{len(self._constants)}")
            if not isinstance(each, str):
                self._constants.append(numpy_helper.from_array(np.asarray(each), names[-1]))
        self._nodes.append(helper.make_node(kind, names, [f"t{len(self._nodes)}"], **attributes))
        return str(self._nodes[-1].output[0])

    def pair(self, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
        weight = self.weights[f"{name}.weight"]
        return weight, self.weights.get(f"{name}.bias", np.zeros(len(weight), np.float32))

    def dense(self, name: str, x: str) -> str:
        weight, bias = self.pair(name)
        return self.node("Add", self.node("MatMul", x, weight.T), bias)

    def normalize(self, model: Transformer, name: str, x: str) -> str:
        return self.node("LayerNormalization", x, *self.pair(name), epsilon=model.epsilon)

    def attend(self, model: Transformer, names: Sequence[str], x: str, mask: str | None) -> str:
        if self.is_fused:
            weights, biases = map(np.concatenate, zip(*map(self.pair, names), strict=True))
            inputs = [x, weights.T, biases, *([mask] if mask else [])]
            return self.node("Attention", *inputs, num_heads=model.heads, domain="com.microsoft")
        width = len(self.pair(names[0])[0]) // model.heads
        heads = [self.node("Reshape", self.dense(n, x), [0, 0, model.heads, width]) for n in names]
        orders = ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        query, key, value = (
            self.node("Transpose", each, perm=order)
            for each, order in zip(heads, orders, strict=True)
        )
        scores = self.node("Mul", self.node("MatMul", query, key), np.float32(width**-0.5))
        odds = self.node("Softmax", self.node("Add", scores, mask) if mask else scores)
        mixed = self.node("Transpose", self.node("MatMul", odds, value), perm=[0, 2, 1, 3])
        return self.node("Reshape", mixed, [0, 0, -1])

    def mix(self, model: Transformer, layer: int, x: str, mask: str | None = None) -> str:
        *inputs, output = model.names(layer, model.projections)
        return self.dense(output, self.attend(model, inputs, x, mask))

    def widen(self, model: Transformer, layer: int, x: str) -> str:
        up, down = model.names(layer, model.hidden)
        if not self.is_fused:
            return self.dense(down, self.node("Gelu", self.dense(up, x)))
        weight, bias = self.pair(up)
        hidden = self.node("MatMul", x, weight.T)
        return self.dense(down, self.node("BiasGelu", hidden, bias, domain="com.microsoft"))

    def transform(self, model: Transformer, x: str) -> str:
        for layer in range(model.layers):
            first, second = model.names(layer, model.norms)
            x = self.node("Add", x, self.mix(model, layer, self.normalize(model, first, x)))
            x = self.node("Add", x, self.widen(model, layer, self.normalize(model, second, x)))
        return x

    def finish(self, output: str) -> bytes:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feed.items()
        ]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self._nodes, "encoder", inputs, outputs, self._constants)
        sets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
        return bytes(helper.make_model(graph, ir_version=9, opset_imports=sets).SerializeToString())


def minilm(graph: Graph) -> bytes:
    node, weights, tokens = graph.node, graph.weights, graph.feed["ids"].shape[1]
    places = weights["embeddings.position_embeddings.weight"][:tokens]
    x = node("Gather", weights["embeddings.word_embeddings.weight"], "ids")
    x = node("Add", x, places + weights["embeddings.token_type_embeddings.weight"][0])
    x = graph.normalize(MINILM, "embeddings.LayerNorm", x)
    counts = node("Cast", "mask", to=TensorProto.FLOAT)
    penalty = node("Mul", node("Sub", counts, np.float32(1)), np.float32(1e30))
    mask = "mask" if graph.is_fused else node("Unsqueeze", penalty, [1, 2])
    for layer in range(MINILM.layers):
        first, second = MINILM.names(layer, MINILM.norms)
        x = graph.normalize(MINILM, first, node("Add", x, graph.mix(MINILM, layer, x, mask)))
        x = graph.normalize(MINILM, second, node("Add", x, graph.widen(MINILM, layer, x)))
    pooled = node("ReduceSum", node("Mul", x, node("Unsqueeze", counts, [2])), [1], keepdims=0)
    return graph.finish(node("Div", pooled, node("ReduceL2", pooled, [1])))


def whisper(graph: Graph) -> bytes:
    node = graph.node
    x = node("Gelu", node("Conv", "spectrogram", *graph.pair("conv1"), pads=[1, 1]))
    x = node("Gelu", node("Conv", x, *graph.pair("conv2"), pads=[1, 1], strides=[2]))
    x = node("Add", node("Transpose", x, perm=[0, 2, 1]), graph.weights["embed_positions.weight"])
    return graph.finish(graph.normalize(WHISPER, "layer_norm", graph.transform(WHISPER, x)))


def vit(graph: Graph) -> bytes:
    node, weights = graph.node, graph.weights
    x = node("Reshape", node("Conv", "image", *graph.pair(PATCHES), strides=[16, 16]), [0, 0, -1])
    x = node(
        "Concat", weights["embeddings.cls_token"], node("Transpose", x, perm=[0, 2, 1]), axis=1
    )
    x = graph.transform(VIT, node("Add", x, weights["embeddings.position_embeddings"]))
    first = graph.normalize(VIT, "layernorm", node("Gather", x, 0, axis=1))
    return graph.finish(graph.dense("classifier", first))
