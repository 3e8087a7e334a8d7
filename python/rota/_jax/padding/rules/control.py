"""Calls, branches and loops: the rules are applied to the inner jaxprs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rota._jax import jaxprs
from rota._jax.padding import arrays, dims
from rota._jax.padding.arrays import Array
from rota._jax.padding.operation import OPAQUE, Operation, rule
from rota._jax.padding.patching import patched
from rota._jax.padding.refusal import NoRuleError
from rota._jax.padding.sizes import Padded


def _arrays(values: Sequence[Padded]) -> list[Array]:
    return [value.array for value in values]


def _like(models: Sequence[Padded], given: Sequence[Array]) -> list[Padded]:
    return [Padded(array, model.shape) for model, array in zip(models, given, strict=True)]


def _both(is_alive: Array | None, condition: Array) -> Array:
    return condition if is_alive is None else is_alive & condition


# Nothing is differentiated after padding, so a custom derivative has no further use.
@rule(*jaxprs.CALLS)
def _call(op: Operation, *operands: Padded) -> Any:
    return _arrays(op.run(jaxprs.callee(op.eqn), operands, op.is_alive))


@rule(OPAQUE)
def _expand(op: Operation, *operands: Padded) -> Any:
    """The pieces are settled by now, so its trace has to hold for all of this one."""
    doubts = op.sizes.scope.doubts if op.sizes.scope else []
    count, avals = len(doubts), [atom.aval for atom in op.eqn.invars]
    specs = [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in avals]
    try:
        with patched():
            jaxpr = jax.make_jaxpr(lambda *xs: op.eqn.primitive.to_lojax(*xs, **op.params))(*specs)
    except Exception as error:
        raise NoRuleError(f"for a varying size ({type(error).__name__}: {error})") from error
    for doubt in doubts[count:]:
        if doubt.is_binding:
            raise NoRuleError(f"for sizes that differ in whether {doubt.text}")
    return _arrays(op.run(jaxpr, operands, op.is_alive))


@rule("custom_linear_solve")
def _solve(op: Operation, *operands: Padded) -> Any:
    counts = op.params["const_lengths"]
    start = counts.matvec + counts.vecmat
    inputs = [*operands[start : start + counts.solve], *operands[sum(counts) :]]
    return _arrays(op.run(op.params["jaxprs"].solve, inputs, op.is_alive))


@rule("cond")
def _cond(op: Operation, index: Padded, *operands: Padded) -> Any:
    def branch(jaxpr: Any) -> Callable[[], list[Array]]:
        return lambda: _arrays(op.run(jaxpr, operands, op.is_alive))

    branches = list(map(branch, op.params["branches"]))
    if platforms := op.params.get("branches_platforms"):
        return next(b for b, p in zip(branches, platforms, strict=True) if not p or "cpu" in p)()
    return lax.switch(index.array, branches)


@rule("while", needs_true_data=True)
def _while(op: Operation, *operands: Padded) -> Any:
    tested, stepped = op.params["cond_nconsts"], op.params["body_nconsts"]
    first = operands[tested + stepped :]

    def goes_on(carry: list[Array]) -> Array:
        """Under the user's own vmap there is a flag for each row, and some rows are padding."""
        inputs = [*operands[:tested], *_like(first, carry)]
        return op.harmless(op.run(op.params["cond_jaxpr"], inputs, op.is_alive)[0], False)

    def step(carry: list[Array]) -> list[Array]:
        inputs = [*operands[tested : tested + stepped], *_like(first, carry)]
        after = _arrays(op.run(op.params["body_jaxpr"], inputs, op.is_alive))
        if not op.params["cond_jaxpr"].out_avals[0].shape:
            return after
        flags = goes_on(carry)
        return [
            lax.select(lax.broadcast_in_dim(flags, new.shape, range(flags.ndim)), new, old)
            for new, old in zip(after, carry, strict=True)
        ]

    return lax.while_loop(lambda carry: goes_on(carry).any(), step, _arrays(first))


class _Scan:
    def __init__(self, op: Operation, operands: Sequence[Padded]) -> None:
        consts, carried = jaxprs.scan_counts(op.eqn)
        self._op, self._consts = op, operands[:consts]
        self._first, self._xs = operands[consts : consts + carried], operands[consts + carried :]

    def _step(
        self, carry: list[Array], xs: list[Array], is_alive: Array | None
    ) -> tuple[list[Array], list[Array]]:
        slices = [Padded(x, whole.shape[1:]) for x, whole in zip(xs, self._xs, strict=True)]
        inputs = [*self._consts, *_like(self._first, carry), *slices]
        results = _arrays(self._op.run(self._op.params["jaxpr"], inputs, is_alive))
        return results[: len(carry)], results[len(carry) :]

    def of_fixed_length(self) -> list[Array]:
        carry, ys = lax.scan(
            lambda carry, xs: self._step(carry, xs, self._op.is_alive),
            _arrays(self._first),
            _arrays(self._xs),
            **{name: self._op.params[name] for name in ("length", "reverse", "unroll")},
        )
        return [*carry, *ys]

    def of_varying_length(self) -> list[Array]:
        """Only true steps are taken. In a batch, the shorter rows sit out some of them."""
        op = self._op
        length = op.sizes.value(op.params["length"])
        steps = arrays.most_of_batch(jnp.asarray(length))

        def step(count: Array, state: tuple[list[Array], list[Array]]) -> Any:
            at = steps - 1 - count if op.params["reverse"] else count
            xs = [_row(x.array, at) for x in self._xs]
            carry, ys = self._step(state[0], xs, _both(op.is_alive, at < length))
            return (
                [arrays.select(at < length, *pair) for pair in zip(carry, state[0], strict=True)],
                [_with_row(whole, y, at) for whole, y in zip(state[1], ys, strict=True)],
            )

        avals = [var.aval for var in op.eqn.outvars[len(self._first) :]]
        empty = [jnp.zeros(op.sizes.extents(aval.shape), aval.dtype) for aval in avals]
        carry, ys = lax.fori_loop(np.int32(0), steps, step, (_arrays(self._first), empty))
        return [*carry, *ys]


def _row(array: Array, at: Array) -> Array:
    return lax.dynamic_index_in_dim(array, at, keepdims=False, allow_negative_indices=False)


def _with_row(array: Array, row: Array, at: Array) -> Array:
    return lax.dynamic_update_index_in_dim(array, row, at, 0, allow_negative_indices=False)


@rule("scan")
def _scan(op: Operation, *operands: Padded) -> Any:
    scan = _Scan(op, operands)
    return scan.of_varying_length() if dims.varies(op.params["length"]) else scan.of_fixed_length()
