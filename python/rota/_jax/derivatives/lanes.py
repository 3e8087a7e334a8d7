"""Follows an axis whose elements, its lanes, are computed apart, such as one that vmap made."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from rota._jax import jaxprs
from rota._jax.derivatives.linear import ELEMENTWISE

Axes = Sequence[int | None]

_REDUCTIONS = {
    *("argmax", "argmin", "reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_prod"),
    "reduce_sum",
}
_ON_MATRICES = {"cholesky", "lu", "triangular_solve"}
# The parameter that lists a size for each axis of the result, or of the first operand.
_RESULT_SIZES = {"broadcast_in_dim": "shape", "iota": "shape", "reshape": "new_sizes"}
_OPERAND_SIZES = {"dynamic_slice": "slice_sizes", "gather": "slice_sizes", "slice": "limit_indices"}


def _others(rank: int, *excluded: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if not any(axis in some for some in excluded)]


def _dot(eqn: Any, axis: int) -> Axes:
    summed, batch = eqn.params["dimension_numbers"]
    left, right = (
        _others(x.aval.ndim, s, b) for x, s, b in zip(eqn.invars, summed, batch, strict=True)
    )
    pairs = [*zip(*batch, strict=True), *((a, None) for a in left), *((None, a) for a in right)]
    return pairs[axis]


def _indexed(numbers: Any, operand: Any, slices: Any) -> list[tuple[int | None, int | None]]:
    """For each axis of a gather's result or a scatter's updates, the operand's and the indices'.
    Both are None if it is part of an axis."""
    window, collapsed, indexed, batch, index_batch = numbers
    spanned = iter(_others(operand.ndim, collapsed, batch))
    listed = iter(range(slices.ndim))
    pairs: list[tuple[int | None, int | None]] = []
    for axis, length in enumerate(slices.shape):
        if axis in window:
            own = next(spanned)
            is_whole = own not in indexed and operand.shape[own] == length
            pairs.append((own if is_whole else None, None))
        else:
            index = next(listed)
            pairs.append((batch[index_batch.index(index)] if index in index_batch else None, index))
    return pairs


def operand_axes(eqn: Any, axis: int) -> Axes | None:
    """Where each operand has the lanes that all the results have along `axis`; None for one that
    the lanes share. The whole is None if the equation mixes them, or is not known."""
    name, params, result = eqn.primitive.name, eqn.params, eqn.outvars[0].aval
    shapes, length = [atom.aval.shape for atom in eqn.invars], result.shape[axis]
    alike = [axis if shape[axis : axis + 1] == (length,) else None for shape in shapes]
    match name:
        case _ if name in ELEMENTWISE:
            return alike
        case _ if name in _REDUCTIONS:
            return [_others(len(shapes[0]), params["axes"])[axis]]
        case _ if name in _ON_MATRICES and axis < len(shapes[0]) - 2:
            return alike
        case "lu_pivots_to_permutation" if axis < result.ndim - 1:
            return alike
        case "broadcast_in_dim":
            dims = list(params["broadcast_dimensions"])
            return [dims.index(axis) if axis in dims and shapes[0][dims.index(axis)] > 1 else None]
        case "iota" if params["dimension"] != axis:
            return []
        case "reshape" if params["dimensions"] is None:
            before = math.prod(result.shape[:axis])
            kept = (a for a, size in enumerate(shapes[0]) if size == length)
            return next(([a] for a in kept if math.prod(shapes[0][:a]) == before), None)
        case "squeeze":
            return [_others(len(shapes[0]), params["dimensions"])[axis]]
        case "unstack":
            return [axis + (axis >= params["axis"])]
        case "stack" if axis != params["axis"]:
            return [axis - (axis > params["axis"])] * len(shapes)
        case "transpose":
            return [params["permutation"][axis]]
        case "slice" | "dynamic_slice" if alike[0] is not None:
            return alike
        case "dynamic_update_slice" if alike[1] is not None:
            return alike
        case "pad" if not any(params["padding_config"][axis]):
            return alike
        case "concatenate" | "cumsum" | "split" if axis != jaxprs.joined_axis(eqn):
            return alike
        case "rev" if axis not in params["dimensions"]:
            return alike
        case "dot_general":
            return _dot(eqn, axis)
        case "gather":
            pair = _indexed(params["dimension_numbers"], eqn.invars[0].aval, result)[axis]
            return None if pair == (None, None) else pair
        case "scatter" | "scatter-add":
            pairs = _indexed(params["dimension_numbers"], result, eqn.invars[2].aval)
            return next(([*pair, a] for a, pair in enumerate(pairs) if pair[0] == axis), None)
        case "scan" if axis == 0 and not eqn.effects:
            consts, carried = jaxprs.scan_counts(eqn)
            return None if carried else [None] * consts + [0] * (len(shapes) - consts)
    return None


def with_size(sizes: Sequence[int], axis: int | None, size: int) -> tuple[int, ...]:
    return tuple(size if place == axis else each for place, each in enumerate(sizes))


def narrowed(eqn: Any, axis: int, axes: Axes, width: int) -> dict[str, Any]:
    """Its parameters for `width` lanes."""
    name, params = eqn.primitive.name, dict(eqn.params)
    if key := _RESULT_SIZES.get(name):
        params[key] = with_size(params[key], axis, width)
    elif name == "gather" and axis not in params["dimension_numbers"].offset_dims:
        pass
    elif key := _OPERAND_SIZES.get(name):
        params[key] = with_size(params[key], axes[0], width)
    elif name == "scan":
        params |= {"length": width, "unroll": max(min(width, 4), params["unroll"])}
    return params
