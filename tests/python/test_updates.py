"""An update that reads the array which it changes. jax.jit gets some of these wrong."""

import jax
import numpy as np
import pytest
from jax import lax

from helpers import assert_same


def shift(x):
    return x.at[3:].set(x[:-3])


def spread(x):
    return x[None, :, :, None]


CASES = {
    "shift": lambda x: spread(shift(x)),
    "computed": lambda x: spread((y := x * x).at[3:].set(2 * y[:-3])),
    "dynamic": lambda x: spread(lax.dynamic_update_slice(x, x[:-3], (x[1, 1].astype(int), 0))),
    "in a call": lambda x: spread(jax.jit(shift)(x) * 1),
    "in a loop": lambda x: lax.fori_loop(
        0, 2, lambda _, y: spread(shift(y[0, :, :, 0])), spread(x)
    ),
}


@pytest.mark.parametrize("rows", [8, 5000])
@pytest.mark.parametrize("name", CASES)
def test_it_reads_the_old_values(load, name, rows):
    x = np.arange(2 * rows, dtype=np.float32).reshape(rows, 2)
    with jax.disable_jit():
        expected = CASES[name](jax.numpy.asarray(x))
    assert_same(load(CASES[name], x, check=True)(x), expected)
