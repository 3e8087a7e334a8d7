"""SmolLM2-135M against llama.cpp."""

import contextlib
import ctypes
import functools
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rota
from bench import llama_cpp
from bench.harness import BUILD, THREADS, Case, Row, Samples, Timer, looped, race
from examples.smollm2 import chat, model

PROMPT, ROOM, SHALLOW, DEEP = 128, 4096, 16, 2048
STREAMS, STREAM_PROMPT, STREAM_TOKENS = 8, 17, 48
SCORED = 512  # tokens of the fixed text
PEERS = {"int8": (8, "llama.cpp Q8_0"), "int4": (4, "llama.cpp Q4_0")}
ROUND_SECONDS = 0.3

NOTE = (
    "The language cases give the time for one token of SmolLM2-135M, with its logits. decode is at "
    f"positions {SHALLOW} to {2 * SHALLOW}, or from {DEEP} on, in an f16 cache of {ROOM}; "
    f"prompt reads {PROMPT} tokens at once; streams-8 is {STREAMS} greedy replies of "
    f"{STREAM_TOKENS} tokens, "
    "their prompts included. decode-deep and streams-8 are at 8 bits. llama.cpp is timed with and "
    "without its tiled attention. The floor is the time that all the CPUs take to read as many "
    "bytes as a token needs. A divergence is the mean KL divergence from llama.cpp's f32 model "
    f"over {SCORED} tokens of bench/language_text.txt, read as that case reads them."
)

Logits = NDArray[np.float32]


@functools.cache
def _text() -> NDArray[np.int32]:
    tokens = chat.tokenize(Path(__file__).with_name("language_text.txt").read_text("utf-8"))
    return np.resize(np.array(tokens, np.int32), ROOM)


def _log_odds(logits: Logits) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


@functools.cache
def _exact() -> NDArray[np.float64]:
    with contextlib.closing(llama_cpp.Context(32, SCORED)) as context:
        return _log_odds(context.read(_text()[:SCORED], 0, SCORED))


def _divergence(read: Callable[[NDArray[Any], int], Logits], at_once: int) -> list[float]:
    starts = range(0, SCORED, at_once)
    odds = _log_odds(np.concatenate([read(_text()[at : at + at_once], at) for at in starts]))
    return [float((np.exp(_exact()) * (_exact() - odds)).sum(-1).mean() * 1e3)]


@functools.cache
def _export(format_: str, scratch: Path) -> Path:
    weights, path = model.load_weights(), scratch / f"smollm2-{format_}.rota"

    def entry(count: int, wanted: int) -> rota.Entry:
        def read(caches: model.Caches, tokens: Any, start: Any) -> tuple[model.Caches, Any]:
            caches, x = model.read(weights, caches, tokens, start)
            return caches, model.logits(weights, x[-wanted:])

        return rota.Entry(read, _text()[:count], np.int32(0))

    entries = {"decode": entry(1, 1), "prompt": entry(PROMPT, 1), "score": entry(PROMPT, PROMPT)}
    state = model.empty_caches(ROOM)
    rota.export_module(
        entries, state=state, in_place=True, quantize=format_, check=False, path=path
    )
    return path


@contextlib.contextmanager
def _peers(format_: str, room: int, streams: int = 1) -> Iterator[dict[str, llama_cpp.Context]]:
    with contextlib.ExitStack() as stack:
        opening = functools.partial(llama_cpp.Context, PEERS[format_][0], room, streams)
        yield {
            f"peer/{way}": stack.enter_context(contextlib.closing(opening(way == "tiled")))
            for way in ("plain", "tiled")
        }


def _reading(size: int) -> Timer:
    """Each call reads that many bytes on all the CPUs, out of enough to defeat the caches."""
    library = ctypes.CDLL(str(BUILD / "bench/native/libread_memory.so"))
    turns = itertools.cycle(np.ones((4, THREADS, size // THREADS), np.uint8))
    pool = ThreadPoolExecutor(THREADS)

    def read(share: NDArray[Any]) -> None:
        library.read_memory(share.ctypes, ctypes.c_size_t(share.size))

    return looped(lambda: list(pool.map(read, next(turns))))


def _in_ms(samples: Samples, tokens: int) -> Samples:
    return [sample / 1e3 / tokens for sample in samples]


def _decode(format_: str, first: int, target: float) -> Case:
    def decoding(read: Callable[[NDArray[Any], int], Logits]) -> Timer:
        positions = itertools.cycle(range(first, first + SHALLOW))
        return looped(lambda: read(_text()[(at := next(positions)) : at + 1], at))

    def case(name: str, scratch: Path) -> Iterator[Row]:
        path, (bits, label) = _export(format_, scratch), PEERS[format_]
        program = rota.load(path)
        with _peers(format_, ROOM) as peers:
            for at in range(0, first, PROMPT):
                program["prompt"](_text()[at : at + PROMPT], at)
                for peer in peers.values():
                    peer.read(_text()[at : min(at + PROMPT, first)], at)
            readers = {"rota": program["decode"]} | {who: p.read for who, p in peers.items()}
            cached = sum(
                array[:first].nbytes for pair in model.empty_caches(first) for array in pair
            )
            timers = {who: decoding(read) for who, read in readers.items()}
            times = race(timers | {"floor": _reading(path.stat().st_size + cached)}, ROUND_SECONDS)
            yield Row(name, label, _in_ms(times["rota"], 1), _in_ms(times["peer"], 1), target, "ms")
            yield Row(
                name, "floor", _in_ms(times["rota"], 1), _in_ms(times["floor"], 1), None, "ms"
            )
            if first == SHALLOW:
                found = (_divergence(readers[who], 1) for who in ("rota", "peer/plain"))
                yield Row(f"{name}-kl", label, next(found), next(found), 1, "mnat")
                sizes = ([file.stat().st_size / 1e6] for file in (path, llama_cpp.model_file(bits)))
                yield Row(f"{name}-file", label, next(sizes), next(sizes), None, "MB")
            else:
                odds = [np.exp(_log_odds(read(_text()[:1], first))) for read in readers.values()]
                np.testing.assert_allclose(odds[0], odds[1], rtol=0, atol=0.05)

    return case


def _prompt(format_: str) -> Case:
    def case(name: str, scratch: Path) -> Iterator[Row]:
        program, label = rota.load(_export(format_, scratch)), PEERS[format_][1]
        with _peers(format_, SCORED) as peers:
            readers = {"rota": program["prompt"]} | {who: p.read for who, p in peers.items()}
            calls = {
                who: functools.partial(read, _text()[:PROMPT], 0) for who, read in readers.items()
            }
            times = race({who: looped(call) for who, call in calls.items()}, ROUND_SECONDS)
            yield Row(
                name, label, _in_ms(times["rota"], PROMPT), _in_ms(times["peer"], PROMPT), 1.5, "ms"
            )
            theirs = functools.partial(peers["peer/plain"].read, wanted=PROMPT)
            found = (_divergence(read, PROMPT) for read in (program["score"], theirs))
            yield Row(f"{name}-kl", label, next(found), next(found), 1, "mnat")

    return case


def _streams(name: str, scratch: Path) -> Iterator[Row]:
    path = scratch / "streams.rota"
    model.export(model.load_weights(), path, (STREAMS,), ROOM, quantize="int8", check=False)
    program = rota.load(path)
    prompts = _text()[: STREAMS * STREAM_PROMPT].reshape(STREAMS, -1)

    def ours() -> None:
        steps: list[int] = []
        program.map(
            list(prompts), np.full(STREAMS, STREAM_TOKENS), on_step=lambda i, _: steps.append(i)
        )
        assert len(steps) == STREAMS * STREAM_TOKENS, "a reply has ended early"

    def theirs(peer: llama_cpp.Context) -> None:
        tokens, at = prompts, 0
        for _ in range(STREAM_TOKENS):
            tokens, at = peer.read(tokens, at).argmax(-1)[:, None], at + tokens.shape[1]

    with _peers("int8", ROOM, STREAMS) as peers:
        calls = {"rota": ours} | {who: functools.partial(theirs, p) for who, p in peers.items()}
        times = race({who: looped(call) for who, call in calls.items()})
    each = (_in_ms(times[who], STREAMS * STREAM_TOKENS) for who in ("rota", "peer"))
    yield Row(name, PEERS["int8"][1], next(each), next(each), 1.3, "ms")


CASES: dict[str, Case] = {
    **{f"decode-{format_}": _decode(format_, SHALLOW, 1.25) for format_ in PEERS},
    **{f"prompt-{format_}": _prompt(format_) for format_ in PEERS},
    "decode-deep": _decode("int8", DEEP, 1.5),
    "streams-8": _streams,
}
