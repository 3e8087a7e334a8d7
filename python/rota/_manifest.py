"""Puts a program file together from compiled functions."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rota._draft import Draft
from rota._image import Image
from rota._image import Json as Json
from rota._ports import ALIGNMENT, Port, bytes_of
from rota._targets import Target
from rota._wasm_module import WasmModule

Weight = NDArray[Any] | str  # a constant, or the id of a parameter or of an output of `prepare`
Code = Image | WasmModule


@dataclasses.dataclass(frozen=True)
class Signature:
    """A module takes the state, then the inputs, then the weights. It returns the new state, then
    the outputs. Steps call these buffers s0, i0, w0 and o0, counting up."""

    state: Sequence[Port]
    inputs: Sequence[Port]
    weights: Sequence[Port]
    outputs: Sequence[Port]
    is_batched: bool = False  # it is one of several variants, which are to share packed weights
    rows: int = 0  # the length of the leading axis that vmap gave it, if any
    shared_inputs: int = 0  # how many of the last inputs lack that axis
    sizes: tuple[str, ...] = ()  # if there are any, the first input holds their true values
    makes_member: bool = False  # it is a `begin`, whose outputs a request keeps

    @property
    def parameter_ids(self) -> list[str]:
        return _ids("s", self.state) + _ids("i", self.inputs) + _ids("w", self.weights)

    @property
    def result_ids(self) -> list[str]:
        return _ids("s", self.state) + _ids("o", self.outputs)


class Source(NamedTuple):
    """Where an operation was written. A compiled step has a list of these as its "source"."""

    file: str
    line: int
    scope: str
    operation: str
    library: str  # the file that the line led to, if the operation is a library's; or ""
    library_line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def _ids(letter: str, ports: Sequence[Port]) -> list[str]:
    return [f"{letter}{index}" for index in range(len(ports))]


@dataclasses.dataclass
class Compiled:
    target: Target
    signature: Signature
    code: Code
    twin: Code | None  # the same kernels for `target.twin`, if they are to be checked
    entry: Json  # scratch, steps and so on: all but the ports
    literals: dict[str, bytes]  # the constants that were inside the module
    producer: str
    warnings: list[str]


class Piece:
    """An array's bytes, which are not copied. Only pieces that begin alike are read to compare."""

    def __init__(self, contents: NDArray[Any] | bytes) -> None:
        self.array = np.frombuffer(contents, np.uint8) if isinstance(contents, bytes) else contents

    @functools.cached_property
    def _digest(self) -> bytes:
        return hashlib.sha256(bytes_of(self.array)).digest()

    def __hash__(self) -> int:
        start = self.array.flat[:ALIGNMENT].tobytes()[:ALIGNMENT]
        return hash((self.array.nbytes, start))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Piece) and self._digest == other._digest


class _Data:
    """The data section."""

    def __init__(self) -> None:
        self.arrays: list[NDArray[Any]] = []
        self.size = 0
        self._shared: dict[Piece, Json] = {}

    def add_alone(self, array: NDArray[Any]) -> Json:
        span = {"offset": self.size, "size": array.nbytes}
        self.arrays.append(array)
        self.size += array.nbytes + -array.nbytes % ALIGNMENT
        return span

    def add(self, contents: NDArray[Any] | bytes) -> Json:
        """Equal pieces are stored once."""
        if (piece := Piece(contents)) not in self._shared:
            self._shared[piece] = self.add_alone(piece.array)
        return self._shared[piece]


def declare(letter: str, ports: Sequence[Port], first: int = 0) -> list[Json]:
    return [
        {"name": port.name, "id": f"{letter}{index}", "type": port.type}
        for index, port in enumerate(ports, first)
    ]


def map_objects(value: Any, change: Callable[[Json], Json]) -> Any:
    """A copy of some JSON with every object changed, the innermost first."""
    if isinstance(value, list):
        return [map_objects(item, change) for item in value]
    if isinstance(value, dict):
        return change({key: map_objects(item, change) for key, item in value.items()})
    return value


def objects_in(value: Any) -> Iterator[Json]:
    """Every object in some JSON."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from objects_in(item)


def _join(joined: dict[Target, Any], target: Target, code: Code, prefix: str) -> None:
    joined.setdefault(target, type(code)()).append(code, prefix)


class Assembler:
    """Gathers compiled modules into the code of each target, over one copy of their constants."""

    def __init__(self) -> None:
        self._data = _Data()
        self._code: dict[Target, Code] = {}
        self._twins: dict[Target, Code] = {}
        self._producer = ""
        self._constants: dict[tuple[int, str], Json] = {}
        self._sources: dict[Source, int] = {}
        # By address, so that each size does not hash the weights again.
        self._weight_ids: dict[object, tuple[str, NDArray[Any]]] = {}

    @property
    def size(self) -> int:
        return self._data.size

    def _constant(self, word: str, type_: str, contents: NDArray[Any] | bytes) -> str:
        span = self._data.add(contents)
        new = {"name": f"{word}.{len(self._constants)}", "type": type_, "value": span}
        return str(self._constants.setdefault((span["offset"], type_), new)["name"])

    def _weight(self, port: Port, weight: Weight) -> str:
        if isinstance(weight, str):
            return weight
        key = (weight.ctypes.data, weight.strides, port.type)
        if key not in self._weight_ids:
            self._weight_ids[key] = self._constant("weight", port.type, weight), weight
        return self._weight_ids[key][0]

    def add(
        self,
        compiled: Compiled,
        weights: Sequence[Weight],
        prefix: str = "",
        renames: Mapping[str, str] | None = None,
    ) -> Json:
        """Returns the module's entry, less its ports, with names that are right for the file."""
        self._producer = compiled.producer
        _join(self._code, compiled.target, compiled.code, prefix)
        if compiled.twin:
            _join(self._twins, compiled.target, compiled.twin, prefix)
        ids = dict(renames or {})
        ports = compiled.signature.weights
        for id_, port, weight in zip(_ids("w", ports), ports, weights, strict=True):
            ids[id_] = self._weight(port, weight)
        for id_, literal in compiled.literals.items():
            ids[id_] = self._constant("literal", f"u8[{len(literal)}]", literal)

        def rename(item: Json) -> Json:
            if item.get("buffer") in ids:
                item["buffer"] = ids[item["buffer"]]
            for key in ("kernel", "comparator"):
                if isinstance(item.get(key), str):
                    item[key] = prefix + item[key]
            if isinstance(item.get("code"), bytes):  # of a tape
                item["code"] = self._data.add(item["code"])
            if "op" in item and "source" in item:
                rows = [self._sources.setdefault(s, len(self._sources)) for s in item["source"]]
                item["source"] = rows[0] if len(rows) == 1 else rows
            return item

        return dict(map_objects(compiled.entry, rename))

    def state(self, ports: Sequence[Port], values: Sequence[NDArray[Any]]) -> list[Json]:
        state = declare("s", ports)
        for piece, value in zip(state, values, strict=True):
            if np.frombuffer(bytes_of(value), np.uint8).any():
                piece["value"] = self._data.add(value)
        return state

    def param(self, value: NDArray[Any]) -> Json:
        """A span of its own, so that it can be replaced."""
        return self._data.add_alone(value)

    def _store(self, target: Target, code: Code) -> Json:
        cpu = {"arch": target.arch, "features": code.features}
        return {"cpu": cpu, "code": code.describe(self._data.add)}

    def store_code(self, target: Target) -> Json:
        """The target's `cpu` and `code`. No module may be added for it afterwards."""
        return self._store(target, self._code[target])

    def store_twin(self, target: Target) -> Json:
        """The same for its twin. That is only for the self-check, so it comes last in the data."""
        assert target.twin
        return self._store(target.twin, self._twins[target])

    def head(self) -> Json:
        """The keys that a manifest begins with."""
        head = {"producer": self._producer, "constants": list(self._constants.values())}
        return head | ({"sources": self._source_table()} if self._sources else {})

    def _source_table(self) -> Json:
        names: dict[str, int] = {}
        rows = [
            names.setdefault(field, len(names)) if isinstance(field, str) else field
            for source in self._sources
            for field in source
        ]
        return {"names": list(names), "rows": rows}

    def write(self, manifest: bytes, draft: Draft) -> None:
        draft.write(manifest, self._data.size, map(bytes_of, self._data.arrays))


def encode(shared: Json, targets: Sequence[Json]) -> bytes:
    """A manifest. A key that the targets agree on stands once, except `cpu` and `code`."""
    first, *others = targets
    apart = {key for each in others for key in {*each, *first} if each.get(key) != first.get(key)}
    apart |= {"cpu", "code"} if others else set()
    manifest = shared | {key: value for key, value in first.items() if key not in apart}
    if others:
        manifest["targets"] = [{k: v for k, v in each.items() if k in apart} for each in targets]
    return json.dumps(manifest, separators=(",", ":")).encode()


def assemble(targets: Sequence[Compiled], draft: Draft) -> None:
    """Writes a program file whose one entry is a module, as it was compiled for each target. It has
    no weights and no state."""
    assembler, signature = Assembler(), targets[0].signature
    ports = {"inputs": declare("i", signature.inputs), "outputs": declare("o", signature.outputs)}
    own = [
        {"entries": [{"name": "main", **ports, **assembler.add(each, ())}]}
        | assembler.store_code(each.target)
        for each in targets
    ]
    assembler.write(encode({**assembler.head(), "state": []}, own), draft)
