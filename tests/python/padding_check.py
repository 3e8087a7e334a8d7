"""Compares a padded function with JAX at the true sizes."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend import core

from rota._jax import padding

# Compiling takes nearly all of these tests' time.
QUICK = {"xla_backend_optimization_level": 0}


def parse(types):
    """From "f32[n,3] i32[m]" to dtypes and shapes of text."""
    names = {"f": "float", "i": "int", "u": "uint", "bf": "bfloat", "c": "complex", "bool": "bool"}
    parsed = []
    for text in types.split():
        element, _, shape = text.rstrip("]").partition("[")
        kind = element.rstrip("0123456789")
        dtype = jnp.dtype(names[kind] + element[len(kind) :])
        parsed.append((dtype, shape.split(",") if shape else []))
    return parsed


def _specs(types, dims):
    return [jax.ShapeDtypeStruct(padding.substitute(s, dims), t) for t, s in parse(types)]


def trace(fn, types, bounds):
    def make(dims):
        return jax.make_jaxpr(fn)(*_specs(types, dims))

    return padding.trace(make, bounds, lambda jaxpr: [jaxpr])


def make_data(rng, dtype, shape, kind):
    if dtype == np.bool_:
        return rng.random(shape) < {"negative": 0, "positive": 1}.get(kind, 0.5)
    if jnp.issubdtype(dtype, np.integer):
        low, high = {"negative": (-9, 0), "positive": (1, 9)}.get(kind, (-11, 12))
        return rng.integers(low, high, shape).astype(dtype)
    # Quarters have ties, and their sums are exact in any order.
    values = rng.integers(-8, 9, shape) / 4
    if kind in ("negative", "positive"):
        values = (abs(values) + 0.25) * (1 if kind == "positive" else -1)
    if kind == "special":
        odd = rng.choice([np.nan, -np.nan, np.inf, -np.inf], shape)
        values = np.where(rng.random(shape) < 0.25, odd, values)
    return np.asarray(values).astype(dtype)


def with_garbage(rng, array, shape, is_nan):
    if array.dtype == np.bool_:
        choices = [False, True]
    elif jnp.issubdtype(array.dtype, np.integer):
        choices = [jnp.iinfo(array.dtype).min, jnp.iinfo(array.dtype).max, 0, 1]
    else:
        choices = [np.nan] if is_nan else [np.inf, -np.inf, 6e4, -6e4, 0]
    padded = np.asarray(rng.choice(np.array(choices).astype(array.dtype), shape))
    padded[tuple(map(slice, array.shape))] = array
    return padded


def assert_same(got, want, context):
    assert got.dtype == want.dtype, context
    got = np.asarray(got)[tuple(map(slice, want.shape))]
    if not jnp.issubdtype(want.dtype, np.inexact):
        np.testing.assert_array_equal(got, want, err_msg=context)
        return
    tolerance = 1e-4 if want.dtype.itemsize >= 4 else 3e-2
    got, want = (np.asarray(x).astype(np.result_type(x.dtype, np.float32)) for x in (got, want))
    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
    np.testing.assert_allclose(got, want, tolerance, tolerance * scale, err_msg=context)


def _compiled(fn, *args):
    return jax.jit(fn).lower(*args).compile(QUICK)


def _check_rung(fn, types, piece, rungs, points, kinds, is_batched):
    rng = np.random.default_rng(0)
    padded = padding.pad(piece.traced, rungs)
    cases = [
        [
            [make_data(rng, t, padding.substitute(s, sizes), kind) for t, s in parse(types)]
            for sizes in points
        ]
        for kind in kinds
    ]
    reference = _compiled(lambda each: [jax.tree.leaves(fn(*args)) for args in each], cases[0])
    run, vectors = None, np.array([list(sizes.values()) for sizes in points], np.int32)
    for index, (kind, each) in enumerate(zip(kinds, cases, strict=True)):
        shapes = [aval.shape for aval in padded.in_avals[1:]]
        calls = [
            [vector, *(with_garbage(rng, *p, index % 2 == 0) for p in zip(a, shapes, strict=True))]
            for vector, a in zip(vectors, each, strict=True)
        ]
        if is_batched:
            stacked = list(map(np.stack, zip(*calls, strict=True)))
            run = run or _compiled(jax.vmap(core.jaxpr_as_fun(padded)), *stacked)
            results = list(zip(*map(np.asarray, run(*stacked)), strict=True))
        else:
            run = run or _compiled(core.jaxpr_as_fun(padded), *calls[0])
            results = [run(*call) for call in calls]
        for sizes, got, want in zip(points, results, reference(each), strict=True):
            for aval, a, b in zip(piece.traced.out_avals, got, want, strict=True):
                assert padding.substitute(aval.shape, sizes) == b.shape
                assert_same(a, b, f"{kind} data at {sizes}, padded to {rungs}")


def _check_unserved(fn, types, bounds, pieces):
    for point in itertools.product(*(range(1, most + 1) for most in bounds.values())):
        sizes = dict(zip(bounds, point, strict=True))
        serving = [p for p in pieces if all(a <= sizes[n] <= b for n, (a, b) in p.ranges.items())]
        assert len(serving) <= 1
        if not serving:
            with pytest.raises((TypeError, ValueError, IndexError, ZeroDivisionError)):
                jax.eval_shape(fn, *_specs(types, sizes))


KINDS = ("mixed", "negative", "positive", "special")


def check(fn, types, bound=7, *, kinds=KINDS, is_thorough=False, is_batched=False):
    """Returns the ranges that are served. Thorough is every size, and a lower rung too."""
    names = padding.names_in([dim for _, shape in parse(types) for dim in shape])
    bounds = {name: bound - 2 * index for index, name in enumerate(names)}
    pieces = trace(fn, types, bounds)
    for piece in pieces:
        tops = [{name: most for name, (_, most) in piece.ranges.items()}]
        if is_thorough:
            tops += [{name: min(a + 2, b) for name, (a, b) in piece.ranges.items()}]
            tops += [{name: a for name, (a, _) in piece.ranges.items()}]
        for rungs in {tuple(top.values()): top for top in tops}.values():
            each = [range(piece.ranges[name][0], most + 1) for name, most in rungs.items()]
            points = [dict(zip(names, sizes, strict=True)) for sizes in itertools.product(*each)]
            if not is_thorough:
                points = points[:: max(1, (len(points) + 1) // 2)]
            _check_rung(fn, types, piece, rungs, points, kinds, is_batched)
    if is_thorough:
        _check_unserved(fn, types, bounds, pieces)
    return [piece.ranges for piece in pieces]
