"""What the tests of straight-line code share."""

import numpy as np

from helpers import steps_of

FLOATS = [np.float32, np.float64]
TOLERANCES = {np.float32: 2e-5, np.float64: 1e-12}


def kernels_of(path):
    return [step for step in steps_of(path) if "straight_line" in step.get("kernel", "")]


def each_of(functions):
    """A function that gives all their results, and has many steps to save."""
    return lambda *args: {name: fn(*args) for name, fn in functions.items()}
