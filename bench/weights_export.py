"""Usage: python -m bench.weights_export PATH MEBIBYTES FORM

Exports a stack of dense layers with that much of weights, while bench/weights.py watches its
memory.
"""

import sys
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

import rota

LAYERS = 16
FORMS = ("constants", "params", "transposed", "bf16")


def layers(mebibytes: float, form: str) -> list[Any]:
    """NumPy's arrays are not aligned, so JAX copies them whenever it is given the chance."""
    dtype = np.dtype(jnp.bfloat16 if form == "bf16" else np.float32)
    width = round((mebibytes * 2**20 / LAYERS / dtype.itemsize) ** 0.5)
    rng = np.random.default_rng(0)
    made = [np.empty((width, width), dtype) for _ in range(LAYERS)]
    for row in (row for layer in made for row in layer):
        row[:] = (rng.random(width, np.float32) - 0.5) * (12 / width) ** 0.5
    return made


def main(path: str, mebibytes: str, form: str) -> None:
    weights = layers(float(mebibytes), form)

    def model(weights: Sequence[Any], x: Any) -> Any:
        for w in weights:
            x = jnp.tanh(x @ (jnp.transpose(w) if form == "transposed" else w))
        return x

    x = np.ones((1, len(weights[0])), np.float32)
    if form == "params":
        rota.export(model, x, params=weights, path=path)
    else:
        rota.export(lambda x: model(weights, x), x, path=path)


if __name__ == "__main__":
    main(*sys.argv[1:])
