"""Seeded random programs: chains of steps, each from a matrix to a matrix along a random axis.

Values stay small multiples of a quarter, so sums are exact and ties fall the same way as in JAX.
"""

import random

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def _indices(x):
    return jnp.nan_to_num(x[:, 0] * 3, posinf=99, neginf=-99).astype(np.int32)


def _tidy(x):
    return jnp.floor(jnp.fmod(x, 3) * 4) / 4


def _convolve(x, stride, padding, dilation):
    kernel = np.array([1, -2, 0.5], np.float32).reshape(1, 1, 3, 1)
    return lax.conv_general_dilated(
        x[None, None], kernel, (stride, 1), padding, rhs_dilation=(dilation, 1)
    )[0, 0]


def _pool(x, k, start, combine):
    return lax.reduce_window(x, start, combine, (k + 1, 1), (k, 1), "SAME")


def _scan(x, reverse):
    last, rows = lax.scan(
        lambda c, row: (jnp.maximum(c - 1, row), c + row), x[0], x, reverse=reverse
    )
    return rows - last


# Each acts along the first axis. `k` is 1, 2 or 3.
KEEPING = [
    lambda x, k: -abs(x) - k,
    lambda x, k: x - x.max(0),
    lambda x, k: x + x.min(),
    lambda x, k: _tidy(x + x.sum(0)),
    lambda x, k: x + x.argmax(0) - x.argmin(0),
    lambda x, k: jnp.where((x > -k).all(0) | (x > k).any(0), x, -x),
    lambda x, k: x + jnp.arange(len(x))[:, None] - len(x) // k,
    lambda x, k: _tidy(x @ _tidy(x.T @ x)),
    lambda x, k: lax.cumsum(x, reverse=k > 1),
    lambda x, k: lax.cummin(x, reverse=k > 1),
    lambda x, k: jnp.sort(x, 0, descending=k > 1),
    lambda x, k: jnp.argsort(x, 0, descending=k > 1).astype(x.dtype),
    lambda x, k: x - jnp.sort(x, 0)[len(x) // 2],
    lambda x, k: x[::-1],
    lambda x, k: jnp.roll(x, k, 0),
    lambda x, k: x - x[-k] + x[k],
    lambda x, k: x[_indices(x)],
    lambda x, k: jnp.take(x, _indices(x), 0, fill_value=k),
    lambda x, k: x.at[_indices(x)].add(x, mode=["drop", "clip"][k % 2]),
    lambda x, k: x.at[_indices(x)].max(x - k),
    # Without the sorts, jit may update x in place while it still reads it.
    lambda x, k: x.at[k:].set(jnp.sort(x[:-k])),
    lambda x, k: lax.dynamic_update_slice_in_dim(x, jnp.sort(-x[::k]), _indices(x)[0], 0),
    lambda x, k: jnp.tril(x, k - 2),
    lambda x, k: x.reshape(x.shape[::-1]).T,
    lambda x, k: _scan(x, k > 1),
    lambda x, k: lax.cond(x[0, 0] > 0, lambda: x[::-1], lambda: x - x[-1]),
    lambda x, k: lax.fori_loop(0, len(x), lambda i, y: jnp.minimum(y + 0.25, x[i]), x),
]
SHRINKING = [
    lambda x, k: x[::k],
    lambda x, k: x[:k],
    lambda x, k: x[-k:],
    lambda x, k: x[: (len(x) + 1) // 2],
    lambda x, k: jnp.concatenate([x[:1], jnp.diff(x, axis=0)[k:]]),
    lambda x, k: lax.top_k(jnp.nan_to_num(x.T, nan=-np.inf, neginf=-np.inf), k)[0].T,
    lambda x, k: lax.dynamic_slice_in_dim(x, _indices(x)[-1], (len(x) + k - 1) // k),
    lambda x, k: jax.ops.segment_sum(x, _indices(x), k + 1),
    lambda x, k: _tidy(_convolve(x, k, "SAME", 1)),
    lambda x, k: _pool(x, k, -np.inf, lax.max),
    lambda x, k: _pool(x, k, 0.0, lax.add),
]
GROWING = [
    lambda x, k: jnp.concatenate([x[::k], -x]),
    lambda x, k: jnp.pad(x, ((k, 1), (0, 0)), constant_values=-k),
    lambda x, k: lax.pad(x, np.float32(k), ((0, k, 1), (0, 0, 0))),
    lambda x, k: jnp.tile(x, (2, 1)),
    lambda x, k: jnp.repeat(x, 2, 0),
    lambda x, k: _tidy(x @ x.T),
    lambda x, k: _tidy(_convolve(x, 1, ((2 * k, 2), (0, 0)), k)),
]


def program(seed):
    """A function, and the types of its arguments."""
    rng = random.Random(seed)
    chosen = [*rng.choices(KEEPING, k=3), rng.choice(SHRINKING), rng.choice(GROWING)]
    rng.shuffle(chosen)
    steps = [(step, rng.randint(1, 3), rng.random() < 0.25) for step in chosen]

    def fn(*parts):
        x = jnp.concatenate(parts)
        for step, k, is_across in steps:
            x = step(x.T, k).T if is_across else step(x, k)
        return x, x.mean(0), x.max()

    return fn, rng.choice(["f32[n,3]", "f32[n,3]", "f32[n,m]", "f32[n,2] f32[m,2]", "f32[n,n]"])
