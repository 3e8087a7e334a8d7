"""Compiles a peer's C or C++, and calls it in a C loop. control_peers/peer.h is the other end."""

import ctypes
import hashlib
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import casadi
import numpy as np
from numpy.typing import NDArray

from bench.harness import BUILD

SOURCES = Path(__file__).parent / "control_peers"
CACHE = BUILD / "bench/compiled_peers"
CPU = "x86-64-v3"

_CASADI_CALL = """
void peer_call(const double **inputs, double **outputs) {{
    static const double *arg[{arg}] __attribute__((aligned(64)));
    static double *res[{res}], w[{w} + 1] __attribute__((aligned(64)));
    static casadi_int iw[{iw} + 1];
    for (int i = 0; i < {inputs}; i++)
        arg[i] = inputs[i];
    res[0] = outputs[0];
    {name}(arg, res, iw, w, 0);
}}
"""


def library(source: str, compiler: Sequence[str], libraries: Sequence[str] = ()) -> Path:
    """Some take minutes to compile, so each is kept under the hash of all that made it."""
    flags = [f"-march={CPU}", "-fno-math-errno", "-fno-semantic-interposition", "-DNDEBUG"]
    command = [*compiler, *flags, "-fPIC", "-shared"]
    version = subprocess.check_output([compiler[0], "--version"], text=True)
    loop = SOURCES / "loop.c"
    key = repr((source, command, libraries, version, loop.read_text()))
    path = CACHE / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.so"
    if path.exists():
        return path
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        made = Path(scratch, path.name)
        files = ["-x", "c++" if compiler[0].endswith("++") else "c", "-", "-x", "c", str(loop)]
        rest = ["-x", "none", *libraries, "-lm", f"-I{SOURCES}", "-o", str(made)]
        subprocess.run([*command, *files, *rest], input=source, text=True, check=True)
        os.replace(made, path)
    return path


def _aligned(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """A copy by columns, on a cache line as Rota's own memory is."""
    room = np.zeros(values.size + 8)
    start = -room.ctypes.data % 64 // 8
    copy = room[start : start + values.size].reshape(values.shape, order="F")
    copy[...] = values
    return copy


class CompiledPeer:
    """A harness.Timer. An input is an array or an address."""

    def __init__(self, path: Path, inputs: Sequence[Any], shapes: Sequence[Any]) -> None:
        self._run = ctypes.CDLL(str(path)).peer_run
        self._run.restype = ctypes.c_double
        self._inputs = [x if isinstance(x, int) else _aligned(x) for x in inputs]
        self._outputs = [_aligned(np.zeros(shape)) for shape in shapes]
        self._addresses = [
            (ctypes.c_void_p * len(some))(
                *(x if isinstance(x, int) else x.ctypes.data for x in some)
            )
            for some in (self._inputs, self._outputs)
        ]

    def __call__(self, count: int) -> float:
        return float(self._run(*self._addresses, count))

    def result(self) -> list[NDArray[Any]]:
        """The outputs of one more call."""
        self(1)
        return [output.copy() for output in self._outputs]


class CasadiPeer(CompiledPeer):
    """The generated code of a function with one result, of which it computes only the nonzeros."""

    def __init__(self, function: Any, inputs: Sequence[Any], compiler: Sequence[str]) -> None:
        generator = casadi.CodeGenerator("peer")
        generator.add(function)
        call = _CASADI_CALL.format(
            name=function.name(),
            inputs=function.n_in(),
            arg=function.sz_arg(),
            res=function.sz_res(),
            iw=function.sz_iw(),
            w=function.sz_w(),
        )
        self._sparsity = function.sparsity_out(0)
        super().__init__(library(generator.dump() + call, compiler), inputs, [function.nnz_out(0)])

    def result(self) -> list[NDArray[Any]]:
        return [casadi.DM(self._sparsity, super().result()[0]).full().squeeze()]
