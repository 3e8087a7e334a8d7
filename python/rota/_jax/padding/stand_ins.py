"""Common functions that JAX cannot trace with symbolic shapes, in forms that it can.

Each is given the original, and calls it unless it meets a dimension of one of our traces. If a
version of JAX has moved an original, the function is refused there.
"""

from __future__ import annotations

import builtins
import functools
import math
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rota._jax.padding import dims
from rota._jax.padding.dims import Dim
from rota._jax.padding.scope import scope_of

Function = Callable[..., Any]

PATCHES: list[tuple[Any, str, Any]] = []


def _inside(name: str) -> Any:
    return sys.modules.get(f"jax._src.{name}")


def _stands_for(name: str, *owners: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for owner in owners:
            if (original := getattr(owner, name, None)) is not None:
                PATCHES.append((owner, name, _given(original, function)))
        return function

    return register


def _given(original: Function, function: Function) -> Function:
    @functools.wraps(original)
    def stand_in(*args: Any, **options: Any) -> Any:
        return function(original, *args, **options)

    return stand_in


@_stands_for("len", builtins)
def _len(original: Function, value: Any) -> Any:
    try:
        return original(value)
    except Exception:
        shape = value.shape if isinstance(value, jax.core.Tracer) else ()
        if shape and scope_of(shape[0]):
            return shape[0]
        raise


@_stands_for("__pow__", dims.Symbolic)
def _power(original: Function, dim: Dim, exponent: Any, *rest: Any) -> Any:
    is_fraction = isinstance(exponent, float) or (isinstance(exponent, int) and exponent < 0)
    if scope_of(dim) and is_fraction:
        return (dim / 1) ** exponent
    return original(dim, exponent, *rest)


@_stands_for("sqrt", math)
@_stands_for("log", math)
def _of_number(original: Function, value: Any, *rest: Any) -> Any:
    if scope_of(value) and not rest:
        return getattr(jnp, original.__name__)(value / 1)
    return original(value, *rest)


def _ufunc(function: Function) -> Function:
    """NumPy calls the method of its function's name on an object that it does not know."""

    def method(dim: Dim) -> Any:
        if not scope_of(dim):
            raise TypeError(f"NumPy cannot compute with the symbolic size {dim}")
        return function(jnp.asarray(dim, jax.dtypes.canonicalize_dtype(np.float64)))

    return method


PATCHES += [
    (dims.Symbolic, function.__name__, _ufunc(function)) for function in (jnp.sqrt, jnp.log)
]


def _index(value: Any) -> Any:
    return value if scope_of(value) else operator.index(value)


# These ask for an int where a symbolic dimension would do, as in a strided convolution's gradient.
PATCHES += [
    (module, "operator", types.SimpleNamespace(**{**vars(operator), "index": _index}))
    for module in map(_inside, ("lax.convolution", "numpy.lax_numpy", "numpy.setops"))
    if hasattr(module, "operator")
]


@_stands_for("_const", _inside("lax.lax"))
def _constant(original: Function, example: Any, value: Any) -> Any:
    if scope_of(value):
        return jnp.asarray(value, jnp.result_type(example))
    return original(example, value)


def _at_bound(dim: Dim) -> Dim:
    scope = scope_of(dim)
    return dims.span(dim, scope.box)[1] if scope else dim


@_stands_for("int_dtype_for_dim", _inside("lax.utils"))
def _index_type_for_axis(original: Function, dim: Dim, **options: Any) -> Any:
    """With 64-bit types on, JAX would give a symbolic axis wider indices than a fixed one."""
    return original(_at_bound(dim), **options)


@_stands_for("int_dtype_for_shape", _inside("lax.utils"))
def _index_type_for_shape(original: Function, shape: Any, **options: Any) -> Any:
    return original(tuple(map(_at_bound, shape)), **options)


@_stands_for("_parse_indices", _inside("numpy.indexing"))
def _parse_indices(original: Function, indices: Any, *rest: Any) -> Any:
    """For `x[n // 2]`."""
    return original(tuple(jnp.asarray(at) if scope_of(at) else at for at in indices), *rest)


@_stands_for("_squeeze", _inside("numpy.lax_numpy"))
def _squeeze(original: Function, array: Any, axis: tuple[int, ...] | None) -> Any:
    if axis is None and any(map(scope_of, array.shape)):
        axis = tuple(at for at, dim in enumerate(array.shape) if dim == 1)
    return original(array, axis)


@_stands_for("_pad_wrap", _inside("numpy.lax_numpy"))
def _pad_wrap(original: Function, array: Any, widths: Any) -> Any:
    if not any(map(scope_of, array.shape)):
        return original(array, widths)
    for axis, (before, after) in enumerate(widths):
        if (length := array.shape[axis]) == 0:
            return original(array, widths)
        places = (jnp.arange(before + length + after) - before) % length
        array = jnp.take(array, places, axis, mode="clip") if before or after else array
    return array


@_stands_for("_infer_scan_length", _inside("lax.control_flow.loops"))
def _scan_length(original: Function, xs: Any, avals: Any, length: Any) -> Any:
    """For `length=n`, and for equal lengths that are written in different ways."""
    lengths = [*([] if length is None else [length]), *(n for x in xs for n in np.shape(x)[:1])]
    if any(map(scope_of, lengths)) and all(map(np.ndim, xs)):
        if any(other != lengths[0] for other in lengths):
            raise ValueError(f"scan got different lengths: {lengths}")
        return lengths[0]
    return original(xs, avals, length)


@_stands_for("fori_loop", lax)
def _fori_loop(
    original: Function, lower: Any, upper: Any, body_fun: Function, init_val: Any, **options: Any
) -> Any:
    """A scan, as it is at any one size, so that it can be differentiated."""
    ends = lower, upper
    if not any(map(scope_of, ends)) or not all(scope_of(n) or isinstance(n, int) for n in ends):
        return original(lower, upper, body_fun, init_val, **options)

    def step(carry: tuple[Any, Any], _: None) -> tuple[tuple[Any, Any], None]:
        return (carry[0] + 1, body_fun(*carry)), None

    count = jax.core.max_dim(upper - lower, 0)
    return lax.scan(step, (jnp.asarray(lower), init_val), length=count)[0][1]


@_stands_for("associative_scan", lax)
def _associative_scan(
    original: Function, fn: Function, elems: Any, reverse: bool = False, axis: int = 0
) -> Any:
    """One element at a time. Since `fn` is associative, only the rounding differs."""
    if not any(scope_of(jnp.shape(leaf)[axis]) for leaf in jax.tree.leaves(elems)):
        return original(fn, elems, reverse, axis)
    axis %= jax.tree.leaves(elems)[0].ndim

    def step(carry: tuple[Any, Any], item: Any) -> tuple[Any, Any]:
        is_first, so_far = carry
        joined = jax.tree.map(lambda a, b: jnp.where(is_first, a, b), item, fn(so_far, item))
        return (False, joined), joined

    items = jax.tree.map(lambda x: jnp.moveaxis(jnp.expand_dims(x, axis + 1), axis, 0), elems)
    ones = jax.tree.map(lambda x: jnp.ones(x.shape[1:], x.dtype), items)
    _, results = lax.scan(step, (True, ones), items, reverse=reverse)
    return jax.tree.map(lambda y: jnp.moveaxis(y, 0, axis).squeeze(axis + 1), results)


@_stands_for("searchsorted", jnp, _inside("numpy"), _inside("numpy.lax_numpy"))
def _searchsorted(
    original: Function, a: Any, v: Any, side: str = "left", sorter: Any = None, **options: Any
) -> Any:
    """A bisection with enough steps for the bound. More than enough do no harm."""
    scope = scope_of(a.shape[0]) if isinstance(a, jax.Array) and a.ndim == 1 else None
    if scope is None or side not in ("left", "right"):
        return original(a, v, side, sorter, **options)
    a, v = a if sorter is None else a[sorter], jnp.asarray(v)

    def precedes(x: Any, y: Any) -> Any:
        return (x < y) | (jnp.isnan(y) & ~jnp.isnan(x))

    def halve(_: Any, ends: tuple[Any, Any]) -> tuple[Any, Any]:
        low, high = ends
        middle = low + (high - low) // 2
        is_left = ~precedes(a[middle], v) if side == "left" else precedes(v, a[middle])
        return jnp.where(is_left, low, middle), jnp.where(is_left, middle, high)

    steps = dims.span(a.shape[0], scope.box)[1].bit_length()
    ends = jnp.zeros(v.shape, np.int32), jnp.full(v.shape, a.shape[0], np.int32)
    return lax.fori_loop(0, steps, halve, ends)[1]
