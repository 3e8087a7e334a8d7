"""Reductions along rows, which the exporter cuts into vectors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rota
from helpers import assert_same, normal, steps_of


def has_windows(path):
    return any("reduce-window" in step.get("kernel", "") for step in steps_of(path))


@pytest.mark.parametrize("length", [40, 64, 264, 384, 1024, 100, 2048])
def test_rows_are_reduced_as_numpy_does(export, length):
    x = normal(3, 50, length) - 9
    x[1, 2, length - 1], x[2, 7, 11] = np.nan, np.inf
    path = export(lambda x: (x.sum(-1), (2 * x).max(-1), (-x).min(-1), (2 * x).sum(-1)), x)
    total, largest, least, twice = rota.load(path)(x)
    np.testing.assert_allclose(total, x.sum(-1, np.float64), rtol=1e-6)
    np.testing.assert_allclose(twice, 2 * x.sum(-1, np.float64), rtol=1e-6)
    np.testing.assert_array_equal(largest, 2 * x.max(-1))
    np.testing.assert_array_equal(least, -x.max(-1))
    if length in (40, 64, 384, 1024):
        assert not has_windows(path)


def test_rows_that_are_reduced_can_still_be_returned_and_carried(load):
    def fn(x):
        def turn(rows, _):
            rows = jax.nn.softmax(rows + x)
            return rows, jnp.var(rows, -1)

        doubled = 2 * x
        return doubled, doubled.max(-1), jax.lax.scan(turn, x, length=3)

    x = normal(64, 128)
    assert_same(load(fn, x)(x), jax.jit(fn)(x), 1e-5)
