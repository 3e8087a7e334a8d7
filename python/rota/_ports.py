"""The types of inputs, outputs and state, and how Python values become arrays of those types."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rota import _native
from rota._errors import Error, InputError

ALIGNMENT = 64
_ALIGNED_FROM = 32 * 1024  # bytes

_NUMPY_NAMES = {
    "bool": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "c64": "complex64",
    "c128": "complex128",
}
_FLOAT8_FORMS = ("e3m4", "e4m3", "e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_ML_DTYPES_NAMES = {
    "bf16": "bfloat16",
    **{f"f8{form}": f"float8_{form}" for form in _FLOAT8_FORMS},
    "f4e2m1fn": "float4_e2m1fn",
    **{f"i{bits}": f"int{bits}" for bits in (2, 4)},
    **{f"u{bits}": f"uint{bits}" for bits in (2, 4)},
}
ELEMENTS = frozenset(_NUMPY_NAMES | _ML_DTYPES_NAMES)
_ROTA_NAMES = {theirs: ours for ours, theirs in (_NUMPY_NAMES | _ML_DTYPES_NAMES).items()}


def numpy_dtype(element: str) -> np.dtype[Any]:
    """The dtype for an element type such as "f32"."""
    if element in _NUMPY_NAMES:
        return np.dtype(_NUMPY_NAMES[element])
    try:
        import ml_dtypes
    except ImportError:
        raise Error(f"{element} arrays need ml_dtypes: pip install ml_dtypes") from None
    scalar: type[np.generic] = getattr(ml_dtypes, _ML_DTYPES_NAMES[element])
    return np.dtype(scalar)


def is_supported(dtype: np.dtype[Any]) -> bool:
    return dtype.name in _ROTA_NAMES


def stored_bits(dtype: np.dtype[Any]) -> int:
    """The bits that XLA keeps of each element. A program gives even the smallest a whole byte."""
    name = _ROTA_NAMES[dtype.name]
    return int(name[1]) if name[1] in "24" else 8 * dtype.itemsize


def type_text(dtype: np.dtype[Any], shape: Sequence[int | str]) -> str:
    return f"{_ROTA_NAMES.get(dtype.name, dtype.name)}[{','.join(map(str, shape))}]"


class _Fields(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class Port(_Fields):
    """The name and type of an input, an output, a parameter or a piece of state. It unpacks as
    `(name, dtype, shape)`. Where an axis varies, `shape` has its bound."""

    _varying: tuple[str | None, ...] = ()  # `axes`, or empty if all are fixed

    def __new__(
        cls,
        name: str,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        axes: Sequence[str | None] = (),
    ) -> Self:
        port = super().__new__(cls, name, dtype, shape)
        port._varying = tuple(axes) if any(axes) else ()
        return port

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**{**self._asdict(), "axes": self._varying, **changes})

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and self._varying == getattr(other, "_varying", ())

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = _Fields.__hash__

    @property
    def axes(self) -> tuple[str | None, ...]:
        """For each axis, a size such as "n" or an expression of sizes; None if it is fixed."""
        return self._varying or (None,) * len(self.shape)

    @property
    def varies(self) -> bool:
        return bool(self._varying)

    @property
    def type(self) -> str:
        """As in "f32[1,64]" or "f32[n,3]"."""
        pairs = zip(self.axes, self.shape, strict=True)
        return type_text(self.dtype, [axis or length for axis, length in pairs])

    def _fits(self, shape: tuple[int, ...]) -> bool:
        """Whether the fixed axes are right. The runtime checks those that vary."""
        if not self._varying or len(shape) != len(self.shape):
            return shape == self.shape
        axes = zip(self._varying, shape, self.shape, strict=True)
        return all(varies or given == fixed for varies, given, fixed in axes)

    def __repr__(self) -> str:
        fields = super().__repr__()
        return f"{fields[:-1]}, axes={self.axes})" if self.varies else fields


def as_ports(described: Sequence[Sequence[Any]]) -> tuple[Port, ...]:
    """From the extension's lists of (name, element type, shape, axes)."""
    return tuple(
        Port(name, numpy_dtype(element), tuple(shape), *axes)
        for name, element, shape, *axes in described
    )


def _empty(dtype: np.dtype[Any], shape: Sequence[int]) -> NDArray[Any]:
    size = math.prod(shape) * dtype.itemsize
    if size < _ALIGNED_FROM:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, memoryview(_native.Block(size)))


def maker(port: Port) -> Callable[..., NDArray[Any]]:
    """Makes empty arrays for the port, given the shape if that varies. Large ones are aligned,
    and take the memory of arrays that have been released."""
    if port.varies:
        return functools.partial(_empty, port.dtype)
    if math.prod(port.shape) * port.dtype.itemsize < _ALIGNED_FROM:
        return functools.partial(np.empty, port.shape, port.dtype)
    return functools.partial(_empty, port.dtype, port.shape)


def as_array(value: Any) -> NDArray[Any]:
    """The value in NumPy; a typed PRNG key gives its uint32 words."""
    jax = sys.modules.get("jax")
    if (
        jax
        and isinstance(value, jax.Array)
        and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
    ):
        value = jax.random.key_data(value)
    return np.asarray(value)


def _converts(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    """NumPy's 64-bit defaults become what the program wants. Other types were chosen."""
    if source.name == "complex128":
        return target.kind == "c"
    return source.name in ("float64", "int64", "uint64") and target.kind != "b"


def _narrow(array: NDArray[Any], dtype: np.dtype[Any], what: str, rounds: bool) -> NDArray[Any]:
    name = _ROTA_NAMES[dtype.name]
    is_integer = name[0] in "iu"
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C")
        if rounds and not is_integer:
            lost = np.isfinite(array) & ~np.isfinite(result)
            lost |= np.isinf(array) & ~np.isinf(result)
        else:
            back = result.real.astype(array.dtype)
            lost = (back != array) | ((result.real.astype(float) < 0) != (array < 0))
            lost |= ~np.isfinite(result)
    if not lost.any():
        return result
    value = array[lost][0].item()
    if is_integer and isinstance(value, float) and not value.is_integer():
        fault = "is not a whole number, so it cannot be"
    elif not is_integer and np.isfinite(result[lost][0]):
        fault = "cannot be held exactly in"
    else:
        fault = "is out of range for"
    raise InputError(f"{what}: {value} {fault} {name}")


def bytes_of(array: NDArray[Any]) -> memoryview:
    """In C order. They are the array's own if it is dense, and otherwise a copy's."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def convert(port: Port, value: Any, role: str) -> NDArray[Any]:
    """A dense array of the port's type, or an error that says why there is none."""
    # The extension passes on an array whose dtype is equal but another object, as after a pickle.
    if type(value) is np.ndarray and value.dtype == port.dtype and value.shape == port.shape:
        return np.asarray(value, port.dtype, order="C")
    what = f'{role} "{port.name}"'
    try:
        array = as_array(value)
        if array.dtype.kind == "O" and all(isinstance(item, int | float) for item in array.flat):
            array = array.astype(float)  # Python ints past 64 bits
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{what}: expected {port.type}: {error}") from None
    if array.dtype.kind in "OUSMm":
        raise InputError(f"{what}: expected {port.type}, got {type(value).__name__}")
    is_same = array.dtype.name == port.dtype.name
    if not port._fits(array.shape) or not (is_same or _converts(array.dtype, port.dtype)):
        raise InputError(f"{what}: expected {port.type}, got {type_text(array.dtype, array.shape)}")
    if is_same:
        return np.asarray(array, port.dtype, order="C")
    # A Python int is a number like any other, but an integer array is expected to stay exact.
    return _narrow(array, port.dtype, what, array.dtype.kind in "fc" or not hasattr(value, "dtype"))
