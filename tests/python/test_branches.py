"""What export does so that loops can run at once, or be unrolled."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import rota
from helpers import assert_same, normal, ops_of, steps_of


def smoothed(xs):
    return lax.scan(lambda mean, x: (0.9 * mean + 0.1 * x,) * 2, 0.0, xs)[1]


def recurrent(w):
    return lax.fori_loop(0, 200, lambda _, h: jnp.tanh(h @ w + 0.1), w[:4])


def test_loops_side_by_side_write_no_memory_in_common(export):
    def fn(x, y, v, w):
        return smoothed(x), smoothed(y), recurrent(v), recurrent(w)

    args = [normal(30_000, seed=i) for i in (0, 1)] + [normal(32, 32, seed=i) / 9 for i in (0, 1)]
    path = export(fn, *args)
    loops = [step for step in steps_of(path) if step.get("turns") == 30_000]
    first, second = (
        {(each["buffer"], each.get("offset")) for each in loop["outputs"]} for loop in loops
    )
    assert all(buffer.startswith("literal") for buffer, _ in first & second)
    alone = rota.load(path, threads=1)(*args)
    assert_same(alone, jax.jit(fn)(*args), 1e-5)
    program = rota.load(path, threads=3)
    for _ in range(20):
        assert_same(program(*args), alone)


def test_random_bits_are_made_in_one_pass(export):
    def fn(seed):
        key = jax.random.key(seed)
        keys = jax.random.key_data(jax.random.split(key, 3000))
        counted = lax.fori_loop(3, 7, lambda i, n: (n * 5) ^ i, jnp.arange(4000) + seed)
        return jax.random.bits(key, (50, 100)), keys, counted

    path = export(fn, np.int32(0))
    assert "while" not in ops_of(path)
    assert_same(rota.load(path)(np.int32(7)), jax.jit(fn)(np.int32(7)))
