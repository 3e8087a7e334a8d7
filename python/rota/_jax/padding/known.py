"""Follows small constant indices through the arithmetic that JAX wraps them in.

`table[:n]` is then a plain slice, not a gather from an unknown place.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from rota._jax.padding import dims

Known = NDArray[Any] | None

MOST_ELEMENTS = 16


def _broadcast(params: dict[str, Any], x: NDArray[Any]) -> NDArray[Any]:
    new = [a for a in range(len(params["shape"])) if a not in params["broadcast_dimensions"]]
    return np.broadcast_to(np.expand_dims(x, new), params["shape"])


_FOLDS: dict[str, Callable[..., Any]] = {
    "add": lambda _, a, b: np.add(a, b),
    "lt": lambda _, a, b: np.less(a, b),
    "convert_element_type": lambda _, x: x,
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda params, *parts: np.concatenate(parts, params["dimension"]),
}


def _is_small_index(aval: Any) -> bool:
    dtype = getattr(aval, "dtype", None)
    if not isinstance(dtype, np.dtype) or dtype.kind not in "biu":
        return False
    return not any(map(dims.varies, aval.shape)) and math.prod(aval.shape) <= MOST_ELEMENTS


def of_constant(aval: Any, value: Any) -> Known:
    is_known = _is_small_index(aval) and not isinstance(value, jax.core.Tracer)
    return np.asarray(value, aval.dtype) if is_known else None


def of_result(eqn: Any, inputs: Sequence[Known]) -> Known:
    if len(eqn.outvars) != 1 or not _is_small_index(aval := eqn.outvars[0].aval):
        return None
    name = eqn.primitive.name
    if name == "select_n" and inputs[0] is not None and inputs[0].ndim == 0:
        which = int(inputs[0])
        return inputs[1 + which] if 0 <= which < len(inputs) - 1 else None
    if name not in _FOLDS or any(value is None for value in inputs):
        return None
    return np.asarray(_FOLDS[name](eqn.params, *inputs)).astype(aval.dtype)
