"""Random numbers, with the bits that JAX gives at the true size."""

from __future__ import annotations

import math
from typing import Any

import jax

from rota._jax.padding import dims
from rota._jax.padding.operation import Operation, rule
from rota._jax.padding.refusal import NoRuleError
from rota._jax.padding.rules.layout import reshape
from rota._jax.padding.sizes import Padded


def _require_threefry(dtype: Any) -> None:
    """Other kinds of key give a whole array of keys the numbers of the first."""
    if str(dtype) != "key<fry>":
        raise NoRuleError("for keys other than JAX's default, threefry2x32")


@rule("random_wrap", "random_unwrap", "random_clone", "random_seed")
def _keys(op: Operation, operand: Padded) -> Any:
    return op.bind(operand.array)


@rule("random_fold_in")
def _fold_in(op: Operation, keys: Padded, data: Padded) -> Any:
    _require_threefry(keys.dtype)
    return op.bind(keys.array, data.array)


@rule("random_gamma", needs_true_data=True)
def _gamma(op: Operation, keys: Padded, shapes: Padded) -> Any:
    if keys.varying():
        _require_threefry(keys.dtype)
    return op.bind(keys.array, op.harmless(shapes, 1))


@rule("random_bits", "random_split")
def _draw(op: Operation, keys: Padded) -> Any:
    """Each number depends only on the key and its own place in row-major order."""
    _require_threefry(keys.dtype)
    shape = op.params["shape"]
    if not any(map(dims.varies, shape)):
        return op.bind(keys.array)
    if not jax.config.jax_threefry_partitionable:  # type: ignore[attr-defined]
        raise NoRuleError("while jax_threefry_partitionable is off")
    count = math.prod(shape)
    drawn = op.bind(keys.array, shape=(op.sizes.extent(count),))
    if op.params.get("num_streams", 1) != 1 or op.params.get("order") is not None:
        raise NoRuleError("for several streams, or another order")
    is_list = op.eqn.primitive.multiple_results  # in newer JAX
    result = reshape(
        op.sizes, Padded(drawn[0] if is_list else drawn, (*keys.shape, count)), op.shape
    )
    return [result] if is_list else result
