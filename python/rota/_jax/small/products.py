"""Reads a sum as one dot with small weights, even if scales follow a dot for each block."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from rota._jax.small.parts import Part, Parts, is_late_rounded
from rota._jax.small.scaling import Scaled, Scalings
from rota._xla.nested_views import NestedView
from rota._xla.views import Axis, merged

Pair = tuple[int | None, int | None]  # an axis of the input and one of the weights


@dataclasses.dataclass(frozen=True)
class Product:
    dot: Any  # the first equation
    side: int  # of the weights, in that
    input: Any
    weights: Scaled
    summed: tuple[Pair, ...]
    axes: tuple[Pair, ...]  # of the result


def _is_float(atom: Any) -> bool:
    return bool(jnp.issubdtype(atom.aval.dtype, jnp.floating))


def _form(term: Product) -> Hashable:
    """What the terms of a sum must share to be one dot."""
    weights = term.weights
    return term.summed, term.axes, term.input.aval.dtype, tuple(weights.others), weights.roundings


def _concatenated(*arrays: Any, axis: int) -> Any:
    return lax.concatenate(arrays, axis)


def _side_by_side(parts: Sequence[Part], axis: int) -> Part | None:
    """Joins evenly spaced views of one array."""
    first = parts[0]
    step = parts[1].view.offset - first.view.offset
    for index, part in enumerate(parts):
        expected = first.view._replace(offset=first.view.offset + index * step)
        if part.source is not first.source or part[1:] != (expected, first.coding) or step < 0:
            return None
    axes = list(first.view.axes)
    axes[axis] = tuple(merged([Axis(len(parts), (step,)), *axes[axis]]))
    return first.through(NestedView(tuple(axes), first.view.offset))


class Products:
    def __init__(self, parts: Parts, scalings: Scalings) -> None:
        self._parts = parts
        self._scalings = scalings
        self._builder = parts.builder

    def weights_side(self, dot: Any) -> int | None:
        fixed = [self._builder.is_fixed(atom) for atom in dot.invars]
        side = fixed.index(True) if fixed.count(True) == 1 else None
        return side if side is not None and self._builder.is_heavy(dot.invars[side]) else None

    def with_weights(self, dot: Any, side: int, weights: Scaled) -> Product:
        summed, batch = dot.params["dimension_numbers"]
        free = [
            [axis for axis in range(atom.aval.ndim) if axis not in (*summed[i], *batch[i])]
            for i, atom in enumerate(dot.invars)
        ]
        axes: list[Pair] = [*zip(*batch, strict=True)]
        axes += [(axis, None) for axis in free[0]] + [(None, axis) for axis in free[1]]
        pairs = (
            tuple((a, b) if side else (b, a) for a, b in each)
            for each in (zip(*summed, strict=True), axes)
        )
        return Product(dot, side, dot.invars[1 - side], weights, *pairs)

    def of_dot(self, dot: Any) -> Product | None:
        side = self.weights_side(dot)
        if side is None or (weights := self._scalings.of(dot.invars[side])) is None:
            return None
        is_mixed = dot.invars[1 - side].aval.dtype == jnp.float32
        if is_mixed and is_late_rounded(self._builder, dot.invars[side]):
            weights = weights.widened_at_once()
        return self.with_weights(dot, side, weights)

    def _term(self, atom: Any, depth: int = 6) -> Product | None:
        """A dot, perhaps with scales after it."""
        eqn = self._builder.producer(atom)
        if eqn is None or depth == 0 or self._builder.is_fixed(atom) or not _is_float(atom):
            return None
        name = eqn.primitive.name
        if name == "dot_general":
            return self.of_dot(eqn)
        if name not in ("mul", "div", "transpose", "convert_element_type"):
            return None
        main, *rest = eqn.invars[
            :: -1 if name == "mul" and self._builder.is_fixed(eqn.invars[0]) else 1
        ]
        if (inner := self._term(main, depth - 1)) is None or name == "convert_element_type":
            return inner
        if name == "transpose":
            return dataclasses.replace(
                inner, axes=tuple(inner.axes[i] for i in eqn.params["permutation"])
            )
        is_scale = self._builder.is_fixed(rest[0]) and main.aval.shape == atom.aval.shape
        return self._scaled(inner, name, self._parts.of(rest[0])) if is_scale else None

    def _scaled(self, product: Product, name: str, scales: Part) -> Product | None:
        axes, shape = scales.view.axes, product.weights.values.view.shape
        own = {axis: loops for (_, axis), loops in zip(product.axes, axes, strict=False)}
        of_input = (
            loops for (_, axis), loops in zip(product.axes, axes, strict=False) if axis is None
        )
        if any(loop.strides[0] for loops in of_input for loop in loops):
            return None
        view = scales.view._replace(axes=tuple(own.get(axis, ()) for axis in range(len(shape))))
        weights = self._scalings.combined(
            product.weights, name, scales._replace(view=view).spread(shape)
        )
        return dataclasses.replace(product, weights=weights)

    def of_reduction(self, eqn: Any) -> Product | None:
        """A sum over blocks that were a dot's batch."""
        if (inner := self._term(eqn.invars[0])) is None:
            return None
        blocks = [inner.axes[axis] for axis in eqn.params["axes"]]
        if not blocks or any(None in pair for pair in blocks):
            return None
        kept = tuple(pair for pair in inner.axes if pair not in blocks)
        return dataclasses.replace(inner, summed=(*blocks, *inner.summed), axes=kept)

    def _terms(self, eqn: Any) -> list[Product]:
        """Those of a running sum, or none. It may start from zeros."""
        terms, total = [], eqn.outvars[0]
        while (eqn := self._builder.producer(total)) and eqn.primitive.name == "add":
            if self._builder.is_fixed(total) or (term := self._term(eqn.invars[1])) is None:
                return []
            if eqn.invars[1].aval.shape != total.aval.shape:
                return []
            terms.append(term)
            total = eqn.invars[0]
        if first := self._term(total):
            return [first, *terms[::-1]]
        is_zero = (
            self._builder.is_fixed(total)
            and self._scalings.whole_number(self._parts.of(total)) == 0
        )
        return terms[::-1] if is_zero else []

    def of_addition(self, eqn: Any) -> Product | None:
        """A sum over blocks that a loop in Python made. XLA sees if their inputs are one array."""
        terms = self._terms(eqn)
        if len(terms) < 2 or len(set(map(_form, terms))) != 1:
            return None
        first, inputs = terms[0], [term.input for term in terms]
        for ours, theirs in first.summed:
            assert theirs is not None
            if (values := _side_by_side([term.weights.values for term in terms], theirs)) is None:
                continue
            columns = {key: [t.weights.others[key] for t in terms] for key in first.weights.others}
            others = {
                key: _side_by_side(parts, theirs) or self._parts.concatenated(parts, theirs)
                for key, parts in columns.items()
            }
            whole = self._builder.emit(_concatenated, inputs, first.dot.source_info, axis=ours)
            weights = Scaled(values, others, first.weights.roundings)
            return dataclasses.replace(first, input=whole, weights=weights)
        return None
