"""Programs of a chosen size, written as manifests so that they take no compiling."""

import json
import platform
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rota import _native

Json = dict[str, Any]

WIDTH = 512


def buffers(prefix: str, count: int, type: str = "f32[]") -> list[Json]:
    return [{"name": f"{prefix}{i}", "type": type} for i in range(count)]


def copy(source: str, target: str) -> Json:
    return {"op": "copy", "from": source, "to": target}


def entry(**changes: Any) -> Json:
    """Copies x0 to y0, unless it is changed."""
    ports = {"inputs": buffers("x", 1), "outputs": buffers("y", 1)}
    return {**ports, "steps": [copy("x0", "y0")], **changes}


def assemble(*entries: Json, data: Sequence[bytes] = (), **rest: Any) -> bytes:
    manifest = {"cpu": {"arch": platform.machine(), "features": []}, "entries": entries, **rest}
    return bytes(_native.assemble(json.dumps(manifest, separators=(",", ":")).encode(), list(data)))


def save(path: Path, contents: bytes) -> Path:
    path.write_bytes(contents)
    return path


def with_weights(count: int) -> bytes:
    """Layers of 1 MiB each."""
    size, row = 4 * WIDTH * WIDTH, f"f32[1,{WIDTH}]"
    constants = [
        {**each, "value": {"offset": i * size, "size": size}}
        for i, each in enumerate(buffers("w", count, f"f32[{WIDTH},{WIDTH}]"))
    ]
    first = {"buffer": "s0", "type": "f32[]"}
    steps = [
        {**copy("x0", ""), "to": first},
        *({"op": "matmul", "a": f"s{i}", "b": f"w{i}", "out": f"s{i + 1}"} for i in range(count)),
        {**copy("", "y0"), "from": {**first, "buffer": f"s{count}"}},
    ]
    main = entry(scratch=buffers("s", count + 1, row), steps=steps)
    return assemble(main, constants=constants, data=[np.eye(WIDTH, dtype="f4").tobytes()] * count)


def with_steps(count: int) -> bytes:
    return assemble(entry(steps=[copy("x0", "y0")] * count))


def _through(prefix: str, count: int) -> list[Json]:
    names = ["x0", *(f"{prefix}{i}" for i in range(count)), "y0"]
    return [copy(names[i], names[i + 1]) for i in range(count + 1)]


def with_scratch(count: int) -> bytes:
    return assemble(entry(scratch=buffers("s", count), steps=_through("s", count)))


def with_state(count: int) -> bytes:
    return assemble(entry(steps=_through("s", count)), state=buffers("s", count))


def with_ports(count: int) -> bytes:
    steps = [copy(f"x{i}", f"y{i}") for i in range(count)]
    return assemble(entry(inputs=buffers("x", count), outputs=buffers("y", count), steps=steps))


def with_entries(count: int) -> bytes:
    return assemble(entry(), *(entry(name=f"entry{i}") for i in range(1, count)))


def batched() -> bytes:
    return assemble(entry(), batch=[1, 8, 64])


# Each copies every input to the output of its number. Beside it is a usual size, and of what.
PROGRAMS: dict[str, tuple[Callable[[int], bytes], int, str]] = {
    "weights": (with_weights, 16, "MiB of weights"),
    "steps": (with_steps, 10_000, "steps"),
    "scratch": (with_scratch, 5000, "scratch buffers"),
    "state": (with_state, 2000, "pieces of state"),
    "ports": (with_ports, 2000, "inputs and outputs"),
    "entries": (with_entries, 100, "entries"),
}
