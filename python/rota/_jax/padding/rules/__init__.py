"""One rule for each primitive that may meet a varying size. Any other is refused."""

from rota._jax.padding.rules import (
    callbacks,
    control,
    elementwise,
    gather,
    layout,
    linalg,
    products,
    random,
    reductions,
    scatter,
    slices,
    sorting,
    windows,
)

__all__ = [
    "callbacks",
    "control",
    "elementwise",
    "gather",
    "layout",
    "linalg",
    "products",
    "random",
    "reductions",
    "scatter",
    "slices",
    "sorting",
    "windows",
]
