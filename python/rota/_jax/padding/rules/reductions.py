"""Reductions and cumulative operations: the padding becomes the identity."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from rota._jax.padding import arrays
from rota._jax.padding.arrays import Array
from rota._jax.padding.operation import Operation, rule
from rota._jax.padding.sizes import Padded

_IDENTITIES: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("reduce_sum", "reduce_or", "reduce_xor", "cumsum"), lambda _: 0),
    **dict.fromkeys(("reduce_prod", "cumprod"), lambda _: 1),
    **dict.fromkeys(("reduce_max", "argmax", "cummax", "cumlogsumexp"), arrays.lowest),
    **dict.fromkeys(("reduce_min", "argmin", "cummin"), arrays.highest),
    "reduce_and": lambda _: -1,
}


# The first of equal elements wins an argmax, so a true -inf wins against the padding.
@rule(*(name for name in _IDENTITIES if not name.startswith("cum")))
def _reduce(op: Operation, operand: Padded) -> Any:
    return op.bind(op.sizes.mask(operand, op.params["axes"], _IDENTITIES[op.name](operand.dtype)))


@rule(*(name for name in _IDENTITIES if name.startswith("cum")))
def _accumulate(op: Operation, operand: Padded) -> Any:
    axes = [op.params["axis"]] if op.params["reverse"] else []
    return op.bind(op.sizes.mask(operand, axes, _IDENTITIES[op.name](operand.dtype)))


def skipping_padding(op: Operation, jaxpr: Any) -> Callable[..., tuple[Array, ...]]:
    """The user's reducer, whose identity is unknown, on values that follow a flag of being true."""

    def combine(left: Sequence[Array], right: Sequence[Array]) -> tuple[Array, ...]:
        both = op.run(jaxpr, [Padded(array, ()) for array in (*left[1:], *right[1:])], None)
        chosen = (
            lax.select(right[0], lax.select(left[0], joined.array, b), a)
            for joined, a, b in zip(both, left[1:], right[1:], strict=True)
        )
        return (left[0] | right[0], *chosen)

    return combine


@rule("reduce")
def _reduce_with(op: Operation, *operands: Padded) -> Any:
    axes, count = op.params["dimensions"], len(operands) // 2
    given = [operand.array for operand in operands]
    live = op.sizes.is_live(operands[0], axes)
    if live is None:
        return op.bind(*given)
    combine = skipping_padding(op, op.params["jaxpr"])
    return lax.reduce((live, *given[:count]), (np.True_, *given[count:]), combine, axes)[1:]
