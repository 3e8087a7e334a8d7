"""Usage: python -m bench.growth_export KIND SIZE DIRECTORY

Exports one function, and prints the milliseconds of CPU time and the peak in megabytes.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import rota
from bench.usage import family_usage

# A function, and its argument.
Example = tuple[Callable[[Any], Any], Any]


def _network(layers: int, width: int, outputs: int) -> Example:
    import jax.numpy as jnp

    weights = np.random.default_rng(0).standard_normal((layers, width, outputs), np.float32)
    weights /= width**0.5

    def network(x: Any) -> Any:
        for each in weights:
            x = jnp.tanh(x @ each)
        return x

    return network, np.ones((8, width), np.float32)


def _leaves(count: int) -> Example:
    return (lambda xs: [x + 1 for x in xs]), [np.ones(4, np.float32)] * count


# Each with its usual size, and what that counts.
FUNCTIONS: dict[str, tuple[Callable[[int], Example], int, str]] = {
    "weights": (lambda size: _network(1, 1024, 256 * size), 16, "MiB of weights"),
    "steps": (lambda size: _network(size, 64, 64), 30, "layers"),
    "ports": (_leaves, 100, "inputs and outputs"),
}


def main(kind: str, size: str, directory: str) -> None:
    path = Path(directory) / "f.rota"
    rota.export(*_network(1, 64, 64), path=path)  # starts JAX and the compiler
    function, argument = FUNCTIONS[kind][0](int(size))
    began, _ = family_usage(os.getpid())
    rota.export(function, argument, path=path)
    ended, peak = family_usage(os.getpid())
    print(ended - began, peak)


if __name__ == "__main__":
    main(*sys.argv[1:])
