"""Usage: python -m bench.weights_export PATH MEBIBYTES FORM

Exports a stack of dense layers with that much of weights, while bench/weights.py watches its
memory. That file lists the forms.
"""

import functools
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import rota

LAYERS = 16


def layers(mebibytes: float, form: str) -> Any:
    """NumPy's arrays are not aligned, so JAX copies them whenever it is given the chance."""
    dtype = np.dtype(jnp.bfloat16 if form == "bf16" else np.float32)
    width = round((mebibytes * 2**20 / LAYERS / dtype.itemsize) ** 0.5)
    rng = np.random.default_rng(0)
    made = np.empty((LAYERS, width, width), dtype)
    for row in (row for layer in made for row in layer):
        row[:] = (rng.random(width, np.float32) - 0.5) * (12 / width) ** 0.5
    return made if form == "scan" else list(made)


def main(path: str, mebibytes: str, form: str) -> None:
    weights = layers(float(mebibytes), form)

    def layer(x: Any, w: Any) -> tuple[Any, None]:
        w = jnp.transpose(w) if form == "transposed" else w
        w = jnp.multiply(w, 0.9) if form == "scaled" else w
        return jnp.tanh(x @ w), None

    def model(weights: Any, x: Any) -> Any:
        if form == "scan":
            return jax.lax.scan(layer, x, weights)[0]
        return functools.reduce(lambda x, w: layer(x, w)[0], weights, x)

    x = np.ones((1, len(weights[0])), np.float32)
    if form == "params":
        rota.export(model, x, params=weights, path=path)
    else:
        rota.export(lambda x: model(weights, x), x, path=path)


if __name__ == "__main__":
    main(*sys.argv[1:])
