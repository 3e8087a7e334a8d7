"""Unrolls a loop over a model's layers. Each layer's weights are then a constant of their own,
which is packed once, and not a slice that every call copies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from rota._jax import jaxprs, nesting
from rota._jax.draft import Draft
from rota._jax.nesting import Body, Nest

# A longer loop stays one, since XLA's time grows with the program.
MOST_STEPS = 256
MOST_EQUATIONS = 50_000

UPDATES = ("dynamic_update_slice", "scatter")


def _derived(body: Body, given: set[Any], is_fixed: Callable[[Any], bool]) -> set[Any]:
    """What depends on the given variables and what is fixed alone."""
    found = set(given)
    for eqn in nesting.equations(body.eqns):
        read = [var for var in jaxprs.variables(eqn.invars) if not is_fixed(var)]
        if read and found.issuperset(read):
            found.update(eqn.outvars)
    return found


def _fixed_at_each_step(draft: Draft, nest: Nest) -> set[Any]:
    """The variables that unrolling would make fixed: slices of weights, and counters."""
    (body,), count = nest.bodies, jaxprs.scan_counts(nest.eqn)[1]
    pairs = zip(body.invars, nest.eqn.invars, strict=True)
    given = {var for var, first in pairs if draft.is_fixed(first)}
    while True:
        found = _derived(body, given, draft.is_fixed)
        carries = zip(body.invars[:count], body.outvars, strict=False)
        lost = {var for var, new in carries if not (draft.is_fixed(new) or new in found)}
        if given.isdisjoint(lost):
            return found
        given -= lost


def is_over_layers(draft: Draft, nest: Nest) -> bool:
    """Whether it is a scan in which a product has other weights at each step."""
    length = nest.eqn.params.get("length")
    if length is None or jax.export.is_symbolic_dim(length) or not 0 < length <= MOST_STEPS:
        return False
    eqns = list(nesting.equations(nest.bodies[0].eqns))
    if length * len(eqns) > MOST_EQUATIONS:
        return False
    fixed = _fixed_at_each_step(draft, nest)
    products = (eqn for eqn in eqns if eqn.primitive.name in jaxprs.PRODUCTS)
    return any(
        var in fixed and not jaxprs.has_symbolic_shape(var) and jaxprs.is_weight(var)
        for eqn in products
        for var in jaxprs.variables(eqn.invars)
    )


def _layer(stack: Any, index: int) -> Any:
    return lax.index_in_dim(stack, index, keepdims=False)


def _stacked(*layers: Any) -> Any:
    return lax.concatenate([lax.expand_dims(layer, [0]) for layer in layers], 0)


def _update_in_stack(stack: Any, part: Any, *starts: Any, index: int) -> Any:
    first = np.array(index, starts[0].dtype)
    starts, part = (first, *starts), lax.expand_dims(part, [0])
    return lax.dynamic_update_slice(stack, part, starts, allow_negative_indices=False)


def _scatter_in_stack(stack: Any, indices: Any, part: Any, index: int, params: Any) -> Any:
    options = dict(params)
    numbers = options["dimension_numbers"]

    def shifted(axes: Sequence[int]) -> tuple[int, ...]:
        return tuple(axis + 1 for axis in axes)

    options["dimension_numbers"] = numbers._replace(
        inserted_window_dims=(0, *shifted(numbers.inserted_window_dims)),
        scatter_dims_to_operand_dims=(0, *shifted(numbers.scatter_dims_to_operand_dims)),
        operand_batching_dims=shifted(numbers.operand_batching_dims),
    )
    first = lax.full((*indices.shape[:-1], 1), index, indices.dtype)
    indices = lax.concatenate([first, indices], indices.ndim - 1)
    return jaxprs.bind(lax.scatter_p, [stack, indices, part], options)


def _can_update_stack(eqn: Any) -> bool:
    """Its indices must have room for the layer's."""
    indices = eqn.invars[1:2] if eqn.primitive.name == "scatter" else eqn.invars[2:]
    is_update = eqn.primitive.name in UPDATES and bool(indices)
    return is_update and indices[0].aval.dtype.itemsize > 1


def _updated_stacks(draft: Draft, nest: Nest) -> dict[int, int]:
    """From a result to the operand that it is, but for one update at each step, as a cache is."""
    (body,), (_, count) = nest.bodies, jaxprs.scan_counts(nest.eqn)
    pairs = list(enumerate(zip(body.invars, nest.eqn.invars, strict=True)))[count:]
    slices = {var: index for index, (var, stack) in pairs if not draft.is_fixed(stack)}
    found = {}
    for index, result in list(enumerate(body.outvars))[count:]:
        if (eqn := draft.producer(result)) and _can_update_stack(eqn):
            old = next(iter(jaxprs.variables(eqn.invars[:1])), None)
            if old in slices:
                found[index] = slices.pop(old)
    return found


def _update_in_place(draft: Draft, stack: Any, result: Any, index: int) -> Any:
    """Has the equation that gave `result` update the stack, and take the layer from that."""
    eqn = draft.producers[result]
    operands, source = [stack, *eqn.invars[1:]], eqn.source_info
    with draft.adding_to([]) as eqns:
        if eqn.primitive.name == "scatter":
            params = tuple(eqn.params.items())
            stack = draft.emit(_scatter_in_stack, operands, source, index=index, params=params)
        else:
            stack = draft.emit(_update_in_stack, operands, source, index=index)
        draft.giving(result, draft.emit(_layer, [stack], source, index=index))
    place = next(at for at in reversed(range(len(draft.eqns))) if draft.eqns[at] is eqn)
    draft.eqns[place : place + 1] = eqns
    return stack


def unroll(draft: Draft, nest: Nest, step: Callable[[list[Any]], list[Any]]) -> list[Any]:
    """The scan's results. `step` adds the body, given its carries and slices."""
    scan, count = nest.eqn, jaxprs.scan_counts(nest.eqn)[1]
    operands, source = list(scan.invars), scan.source_info
    updated = _updated_stacks(draft, nest)
    steps: list[list[Any]] = [[]] * scan.params["length"]
    for index in range(len(steps))[:: -1 if scan.params["reverse"] else 1]:
        slices = [draft.emit(_layer, [stack], source, index=index) for stack in operands[count:]]
        steps[index] = step([*operands[:count], *slices])
        operands[:count] = steps[index][:count]
        for y, x in updated.items():
            operands[x] = _update_in_place(draft, operands[x], steps[index][y], index)
    stacks = [
        operands[updated[y]]
        if y in updated
        else draft.emit(_stacked, [s[y] for s in steps], source)
        for y in range(count, len(scan.outvars))
    ]
    return [*operands[:count], *stacks]
