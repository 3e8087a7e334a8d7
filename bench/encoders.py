"""Four encoders, against ONNX Runtime and OpenVINO."""

import dataclasses
import functools
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import rota
from bench import encoder_graphs, encoder_models
from bench.encoder_graphs import Feed, Graph
from bench.harness import THREADS, Case, Row, looped, race, seconds_a_call

TARGET = 1.2
TOLERANCE = 1e-4  # of an f32 result's norm, between any two runtimes

NOTE = (
    "The encoders have their published weights. resnet18 and vit (ViT-B/16) take one image, "
    "minilm takes 8 texts of 128 tokens, and whisper-tiny encodes 30 seconds. A peer is timed on "
    "the fastest of its graphs, with standard operators or with ONNX Runtime's fused ones. "
    'OpenVINO is held to f32. minilm-int8 is quantize="int8" against ONNX Runtime\'s dynamic '
    "quantization by channel, and an error is the norm of the difference from f32 over f32's own."
)

Call = Callable[[], NDArray[Any]]


@dataclasses.dataclass
class Encoder:
    function: Callable[..., Any]  # of the weights and the arguments
    weights: Mapping[str, Any]
    arguments: Sequence[NDArray[Any]]
    feed: Feed  # the same, as the graphs take them
    graphs: Mapping[str, Callable[[], bytes]]

    def load(self, path: Path, **options: Any) -> Call:
        function = functools.partial(self.function, self.weights)
        rota.export(function, *self.arguments, path=path, check=False, **options)
        return functools.partial(rota.load(path), *self.arguments)


def _transformer(
    function: Callable[..., Any],
    weights: Mapping[str, Any],
    feed: Feed,
    build: Callable[[Graph], bytes],
) -> Encoder:
    arrays = {name: np.asarray(array) for name, array in weights.items()}
    graphs = {
        "standard": lambda: build(Graph(arrays, feed, is_fused=False)),
        "fused": lambda: build(Graph(arrays, feed, is_fused=True)),
    }
    return Encoder(function, weights, list(feed.values()), feed, graphs)


def _noise(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def resnet18() -> Encoder:
    from examples.resnet18 import model, onnx_peer

    weights, image = model.load_weights(), _noise(1, 224, 224, 3)
    feed = {"images": image.transpose(0, 3, 1, 2).copy()}
    graphs = {"standard": lambda: onnx_peer.graph(weights)}
    return Encoder(model.classify, weights, [image], feed, graphs)


def minilm() -> Encoder:
    from examples.minilm import model

    words = Path(__file__).with_name("language_text.txt").read_text("utf-8").split()
    ids, mask = model.tokenize_padded([" ".join(words[40 * i :]) for i in range(8)], 128)
    feed = {"ids": ids, "mask": mask}
    return _transformer(model.embed, model.load_weights(), feed, encoder_graphs.minilm)


def whisper() -> Encoder:
    weights, feed = encoder_models.whisper_weights(), {"spectrogram": _noise(1, 80, 3000) / 2}
    return _transformer(encoder_models.encode_speech, weights, feed, encoder_graphs.whisper)


def vit() -> Encoder:
    weights, feed = encoder_models.vit_weights(), {"image": _noise(1, 3, 224, 224)}
    return _transformer(encoder_models.classify_image, weights, feed, encoder_graphs.vit)


def in_onnx_runtime(graph: bytes, feed: Feed) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(graph, options)
    return lambda: np.asarray(session.run(None, feed)[0])


def in_openvino(graph: bytes, feed: Feed) -> Call:
    import openvino

    core = openvino.Core()
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": THREADS,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(core.read_model(graph), "CPU", settings).create_infer_request()
    return lambda: np.asarray(request.infer(feed, share_inputs=True, share_outputs=True)[0])


def in_int8(graph: bytes, scratch: Path) -> bytes:
    """Its weights take 7 bits on a CPU whose 8-bit products could saturate, as its manual says."""
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic

    logging.getLogger().setLevel(logging.ERROR)
    (source := scratch / "f32.onnx").write_bytes(graph)
    cpu = Path("/proc/cpuinfo").read_text()
    quantize_dynamic(
        source,
        result := scratch / "int8.onnx",
        op_types_to_quantize=["MatMul", "Attention"],
        per_channel=True,
        reduce_range="avx2" in cpu and "vnni" not in cpu,
        extra_options={"DefaultTensorType": TensorProto.FLOAT},
    )
    return result.read_bytes()


def _error(found: NDArray[Any], exact: NDArray[Any]) -> float:
    return float(np.linalg.norm(found - exact) / np.linalg.norm(exact))


def _fastest(calls: Sequence[Call]) -> Call:
    return min(calls, key=lambda call: min(seconds_a_call(looped(call)) for _ in range(3)))


def _rows(name: str, ours: Call, peers: Mapping[str, Call]) -> Iterator[Row]:
    times = race({who: looped(call) for who, call in {"rota": ours, **peers}.items()})
    in_ms = {who: [each / 1000 for each in samples] for who, samples in times.items()}
    return (Row(name, peer, in_ms["rota"], in_ms[peer], TARGET, "ms") for peer in peers)


def _in_f32(make: Callable[[], Encoder]) -> Case:
    def case(name: str, scratch: Path) -> Iterator[Row]:
        encoder = make()
        ours = encoder.load(scratch / f"{name}.rota")
        peers: dict[str, Call] = {}
        for peer, start in (("ONNX Runtime", in_onnx_runtime), ("OpenVINO", in_openvino)):
            calls = []
            for form, graph in encoder.graphs.items():
                try:
                    calls.append(start(graph(), encoder.feed))
                except RuntimeError as failure:
                    print(f"{name}: {peer} cannot run the {form} graph: {failure}", file=sys.stderr)
            for call in calls:
                assert _error(ours(), call()) < TOLERANCE, f"{peer} gives another result"
            peers |= {peer: _fastest(calls)} if calls else {}
        yield from _rows(name, ours, peers)

    return case


def _minilm_int8(name: str, scratch: Path) -> Iterator[Row]:
    encoder, peer = minilm(), "ONNX Runtime int8"
    exact = in_onnx_runtime(encoder.graphs["standard"](), encoder.feed)()
    ours = encoder.load(scratch / f"{name}.rota", quantize="int8")
    graphs = (in_int8(graph(), scratch) for graph in encoder.graphs.values())
    theirs = _fastest([in_onnx_runtime(graph, encoder.feed) for graph in graphs])
    yield from _rows(name, ours, {peer: theirs})
    errors = ([100 * _error(call(), exact)] for call in (ours, theirs))
    yield Row(f"{name}-error", peer, next(errors), next(errors), 1, "%")


CASES: dict[str, Case] = {
    "resnet18": _in_f32(resnet18),
    "minilm-8x128": _in_f32(minilm),
    "whisper-tiny": _in_f32(whisper),
    "vit": _in_f32(vit),
    "minilm-int8": _minilm_int8,
}
