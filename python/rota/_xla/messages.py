"""Pickles between processes, in which a large array costs its sender no lasting copy.

Such arrays follow the pickle as plain bytes. They arrive in pages of their own, which XLA reads
where they lie, and which go back to the system with the array.
"""

from __future__ import annotations

import math
import mmap
import pickle
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from rota._ports import bytes_of

LEAST_LARGE_BYTES = 1 << 16


def _blank(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    pages = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, mmap.MAP_PRIVATE)
    return np.ndarray(shape, dtype, pages)


class _Pickler(pickle.Pickler):
    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self.large: list[NDArray[Any]] = []

    def reducer_override(self, value: Any) -> Any:
        is_plain = isinstance(value, np.ndarray) and not value.dtype.hasobject
        if not is_plain or value.nbytes < LEAST_LARGE_BYTES:
            return NotImplemented
        self.large.append(value)
        return _blank, (value.shape, value.dtype)


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream)
        self.large: list[NDArray[Any]] = []

    def find_class(self, module: str, name: str) -> Any:
        found, large = super().find_class(module, name), self.large

        def noting(*arguments: Any) -> NDArray[Any]:
            large.append(found(*arguments))
            return large[-1]

        return noting if found is _blank else found


def send(message: object, stream: IO[bytes]) -> None:
    pickler = _Pickler(stream)
    pickler.dump(message)
    for array in pickler.large:
        stream.write(bytes_of(array))
    stream.flush()


def receive(stream: Any) -> Any:
    """From a buffered stream. Raises EOFError or pickle.UnpicklingError if that ends too soon."""
    unpickler = _Unpickler(stream)
    message = unpickler.load()
    for array in unpickler.large:
        if stream.readinto(bytes_of(array)) != array.nbytes:
            raise EOFError
    return message
