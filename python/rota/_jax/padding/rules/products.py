"""Matrix products, and the marks that let Rota's own operations skip the padding."""

from __future__ import annotations

import contextlib
from typing import Any

import jax

from rota._jax.padding import dims
from rota._jax.padding.dims import Shape
from rota._jax.padding.operation import Operation, rule
from rota._jax.padding.sizes import Padded


def marked(kind: str, *groups: Shape) -> contextlib.AbstractContextManager[Any]:
    """A named scope with the true length of each axis, which `_xla/live.py` reads after XLA."""
    if not any(dims.varies(dim) for group in groups for dim in group):
        return contextlib.nullcontext()
    text = "|".join(";".join(map(str, group)) for group in groups).replace(" ", "")
    return jax.named_scope(f"{kind}[{text}]")


@rule("dot_general")
def _dot(op: Operation, lhs: Padded, rhs: Padded) -> Any:
    (lhs_summed, rhs_summed), (batch, _) = op.params["dimension_numbers"]
    # Both sides are masked, since 0 * NaN is NaN.
    operands = op.sizes.mask(lhs, lhs_summed, 0), op.sizes.mask(rhs, rhs_summed, 0)
    shape, rows, columns = op.shape, len(batch), len(lhs.shape) - len(lhs_summed)
    summed = tuple(lhs.shape[axis] for axis in lhs_summed)
    with marked("rota.live", shape[:rows], shape[rows:columns], shape[columns:], summed):
        return op.bind(*operands)
