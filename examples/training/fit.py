"""Fits a small network to a curve. Training and evaluation are entries over the same weights.

Usage: python -m examples.training.fit

It exports fit.rota, and saves what it has learnt in fit.safetensors.
"""

import itertools
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

import rota

WIDTHS = (1, 32, 32, 1)
MOST_SAMPLES = 256

Tree = dict[str, Any]


def make_state() -> Tree:
    rng = np.random.default_rng(0)
    layers = [
        {"w": np.float32(rng.standard_normal((m, n)) / m**0.5), "b": np.zeros(n, np.float32)}
        for m, n in itertools.pairwise(WIDTHS)
    ]
    return {"layers": layers, "momentum": jax.tree.map(np.zeros_like, layers)}


def samples(count: int, rng: np.random.Generator) -> tuple[NDArray[Any], NDArray[Any]]:
    x = rng.uniform(-3, 3, count).astype(np.float32)
    return x, np.sin(2 * x)


def loss(layers: list[Tree], x: jax.Array, y: jax.Array) -> jax.Array:
    hidden = x[:, None]
    for layer in layers[:-1]:
        hidden = jnp.tanh(hidden @ layer["w"] + layer["b"])
    return jnp.mean(((hidden @ layers[-1]["w"] + layers[-1]["b"])[:, 0] - y) ** 2)


def train(params: Tree, state: Tree, x: jax.Array, y: jax.Array) -> tuple[Tree, jax.Array]:
    value, gradient = jax.value_and_grad(loss)(state["layers"], x, y)
    momentum = jax.tree.map(lambda m, g: 0.9 * m + g, state["momentum"], gradient)
    layers = jax.tree.map(lambda w, m: w - params["rate"] * m, state["layers"], momentum)
    return {"layers": layers, "momentum": momentum}, value


def evaluate(params: Tree, state: Tree, x: jax.Array, y: jax.Array) -> tuple[Tree, jax.Array]:
    """Export sees that the state comes back as it was, so calls of this run at once."""
    return state, loss(state["layers"], x, y)


def export(path: str | os.PathLike[str]) -> None:
    example = samples(16, np.random.default_rng(0))
    entries = {
        fn.__name__: rota.Entry(fn, *example, shapes=["n", "n"], sizes={"n": (32, MOST_SAMPLES)})
        for fn in (train, evaluate)
    }
    rota.export_module(entries, params={"rate": 0.02}, state=make_state(), path=path)


def main() -> None:
    export("fit.rota")
    program = rota.load("fit.rota")
    rng = np.random.default_rng(1)
    held_out = samples(200, rng)
    print(f"at first: loss {program['evaluate'](*held_out):.4f}")
    for rate in (0.02, 0.01, 0.002):
        program.set_params({"rate": rate})
        for _ in range(2000):
            program["train"](*samples(30, rng))
        print(f"2,000 steps at {rate}: loss {program['evaluate'](*held_out):.4f}")
    program.save_state("fit.safetensors")


if __name__ == "__main__":
    main()
