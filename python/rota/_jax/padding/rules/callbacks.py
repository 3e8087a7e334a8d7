"""Callbacks, which a program never runs, and Equinox's tests of whether to reach one."""

from __future__ import annotations

from typing import Any

from rota._jax.padding import arrays
from rota._jax.padding.operation import Operation, rule
from rota._jax.padding.refusal import NoRuleError
from rota._jax.padding.sizes import Padded


@rule("debug_print", "debug_callback")
def _debug(op: Operation, *operands: Padded) -> Any:
    """Left in for the compiler to drop or refuse, as it does for fixed shapes."""
    return op.bind(*(operand.array for operand in operands))


@rule("pure_callback")
def _callback(op: Operation, *operands: Padded) -> Any:
    """In a branch it fails the call that reaches it, so its results are never seen."""
    if not op.is_in_branch:
        raise NoRuleError("outside a branch")
    avals = tuple(a.update(shape=op.sizes.extents(a.shape)) for a in op.params["result_avals"])
    return op.bind(*(operand.array for operand in operands), result_avals=avals)


# These reduce over every row of a batch too, so a dead step must not count.
@rule("unvmap_any", "unvmap_max", "unvmap_all", needs_true_data=True)
def _over_all_rows(op: Operation, operand: Padded) -> Any:
    identity = arrays.highest if op.name == "unvmap_all" else arrays.lowest
    return op.bind(op.harmless(operand, identity(operand.dtype)))
