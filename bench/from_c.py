"""Calls a program in a C loop, through the shared library's public functions."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rota
from bench.harness import BUILD, THREADS

_library = ctypes.CDLL(str(BUILD / "bench/native/libcall_loop.so"))
_library.call_loop_open.restype = _library.call_loop_data.restype = ctypes.c_void_p
_library.call_loop_run.restype = ctypes.c_double


class CLoop:
    """A harness.Timer."""

    def __init__(
        self, path: Path, inputs: Sequence[Any], threads: int = THREADS, entry: str = "main"
    ) -> None:
        program = rota.load(path, threads=1)[entry]
        self._outputs = program.outputs
        self._loop = ctypes.c_void_p(_library.call_loop_open(bytes(path), entry.encode(), threads))
        if not self._loop:
            raise RuntimeError(f"cannot load {path}")
        for index, (port, value) in enumerate(zip(program.inputs, inputs, strict=True)):
            self._array(port, False, index)[...] = value

    def _array(self, port: rota.Port, is_output: bool, index: int) -> NDArray[Any]:
        size = int(np.prod(port.shape)) * port.dtype.itemsize
        memory = (ctypes.c_char * size).from_address(
            _library.call_loop_data(self._loop, is_output, index)
        )
        return np.ndarray(port.shape, port.dtype, memoryview(memory))

    def __call__(self, count: int) -> float:
        seconds = float(_library.call_loop_run(self._loop, count))
        if seconds < 0:
            raise RuntimeError("a call failed")
        return seconds

    def result(self) -> list[NDArray[Any]]:
        """The outputs of one more call."""
        self(1)
        return [self._array(port, True, i).copy() for i, port in enumerate(self._outputs)]

    def __del__(self) -> None:
        _library.call_loop_close(self._loop)
