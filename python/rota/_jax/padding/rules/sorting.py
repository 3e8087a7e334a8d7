"""Sort and top-k: the padding is given the value that comes last, and ties keep their order."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from rota._jax.padding import arrays
from rota._jax.padding.arrays import Array
from rota._jax.padding.operation import Operation, rule
from rota._jax.padding.sizes import Padded, Sizes


def _sorts_last(dtype: Any) -> Any:
    if jnp.issubdtype(dtype, np.complexfloating):
        return complex(np.nan, np.nan)
    is_float = jnp.issubdtype(dtype, np.floating)
    return (
        np.nan if is_float and np.isnan(np.array(np.nan).astype(dtype)) else arrays.highest(dtype)
    )


@rule("sort")
def _sort(op: Operation, *operands: Padded) -> Any:
    axes, count = [op.params["dimension"]], op.params["num_keys"]
    keys = [op.sizes.mask(key, axes, _sorts_last(key.dtype)) for key in operands[:count]]
    is_stable = op.params["is_stable"] or bool(operands[0].varying(axes))
    return op.bind(*keys, *(other.array for other in operands[count:]), is_stable=is_stable)


def _mask_lowest(sizes: Sizes, value: Padded, axis: int) -> Array:
    """top_k orders floats by their bits, so a NaN with a sign is below -inf."""
    if not jnp.issubdtype(value.dtype, np.floating) or not value.varying([axis]):
        return sizes.mask(value, [axis], arrays.lowest(value.dtype))
    bits = lax.bitcast_convert_type(value.array, jnp.dtype(f"int{jnp.finfo(value.dtype).bits}"))
    return lax.bitcast_convert_type(sizes.mask(Padded(bits, value.shape), [axis], -1), value.dtype)


@rule("top_k")
def _top_k(op: Operation, operand: Padded) -> Any:
    axis = op.params.get("axis", -1) % len(operand.shape)
    masked = _mask_lowest(op.sizes, operand, axis)
    stable = {"is_stable": True} if "is_stable" in op.params else {}  # in newer JAX
    return op.bind(masked, k=min(op.extents[axis], masked.shape[axis]), **stable)
