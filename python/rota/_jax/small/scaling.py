"""Reads a fixed array as small values with their scales, if that is how it is made."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from rota._jax import jaxprs
from rota._jax.small.parts import Part, Parts, holds_floats_of, is_late_rounded, is_real
from rota._jax.small.ranges import is_integer, limits
from rota._xla.nested_views import NestedView
from rota._xla.widening import LEAST_BLOCK

KEYS = ("zeros", "scales", "offsets")


@dataclasses.dataclass(frozen=True)
class Scaled:
    """`(values - zeros) * scales + offsets`, in which JAX would round to each of `roundings`."""

    values: Part
    others: dict[str, Part] = dataclasses.field(default_factory=dict)
    roundings: tuple[Any, ...] = ()

    def seen(self, change: Callable[[NestedView], NestedView | None]) -> Scaled | None:
        """Rearranged."""
        values = self.values.through(change(self.values.view))
        others = {k: new for k, p in self.others.items() if (new := p.through(change(p.view)))}
        is_whole = values and len(others) == len(self.others)
        return Scaled(values, others, self.roundings) if values and is_whole else None

    def rounded(self, dtype: Any) -> Scaled:
        is_finer = is_integer(dtype) or holds_floats_of(dtype, np.float32)
        return self if is_finer else dataclasses.replace(self, roundings=(*self.roundings, dtype))

    def having(self, **others: Part) -> Scaled:
        return dataclasses.replace(self, others={**self.others, **others})

    def rounding_for(self, result: Any) -> tuple[Any, ...] | None:
        """The roundings that a step with a result of that type must do, or None if it cannot.
        They are lost in its result's own if that is no finer. It can do one, at the end."""
        if not is_integer(result) and all(holds_floats_of(each, result) for each in self.roundings):
            return ()
        is_possible = len(self.roundings) <= 1 and all(
            each.itemsize == 2 for each in self.roundings
        )
        return self.roundings if is_possible else None

    def widened_at_once(self) -> Scaled:
        """See `is_late_rounded`."""
        return dataclasses.replace(self, roundings=self.roundings[:-1])


def in_f32(*arrays: Any, operation: Callable[..., Any]) -> Any:
    return operation(*(array.astype(np.float32) for array in arrays))


class Scalings:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._builder = parts.builder
        self._known: dict[Any, Scaled | None] = {}

    def bounds(self, part: Part) -> tuple[int, int]:
        """Of integers. Weights are read only where they might need fewer bits than their type."""
        if part.is_nibbles:
            return limits(part.dtype)
        least, most = self._parts.ranges.possible(part.source)
        return (least, most) if most - least < 16 else self._parts.ranges.tightest(part.source)

    def is_small(self, part: Part) -> bool:
        if not self._builder.is_heavy(part.source) or not is_real(part.dtype):
            return False
        if not is_integer(part.dtype):
            return bool(part.dtype.itemsize < 4)
        least, most = self.bounds(part)
        return most - least < 256 and max(-least, most) < 2**16

    def of(self, atom: Any) -> Scaled | None:
        if not self._builder.is_heavy(atom) or 0 in atom.aval.shape or not is_real(atom.aval.dtype):
            return None
        if atom not in self._known:
            eqn = self._builder.origin(atom)
            found = self._derived(eqn) if eqn and atom.aval.dtype != np.float64 else None
            self._known[atom] = found or self.plain(atom)
        return self._known[atom]

    def plain(self, atom: Any) -> Scaled | None:
        """As values alone."""
        part = self._parts.of(atom)
        return Scaled(part) if self.is_small(part) else None

    def _scaled(self, atom: Any) -> Scaled | None:
        found = self.of(atom)
        return found if found and found.others else None

    def _derived(self, eqn: Any) -> Scaled | None:
        name = eqn.primitive.name
        if name in ("add", "sub", "mul", "div"):
            return self._arithmetic(eqn)
        if name in jaxprs.JOINS:
            return self._joined(eqn)
        if name not in (*jaxprs.REARRANGEMENTS, "convert_element_type"):
            return None
        if (inner := self._scaled(eqn.invars[0])) is None:
            return None
        if name == "convert_element_type":
            return self._converted(eqn, inner)
        return inner.seen(lambda view: jaxprs.rearranged(eqn, view))

    def _converted(self, eqn: Any, inner: Scaled) -> Scaled | None:
        (operand,), after = eqn.invars, eqn.outvars[0].aval.dtype
        if is_integer(operand.aval.dtype):
            return inner if self._is_exact_in(inner, after) else None
        if is_integer(after):
            return None
        if not holds_floats_of(after, operand.aval.dtype):
            return inner.rounded(after)
        return inner.widened_at_once() if is_late_rounded(self._builder, operand) else inner

    def _is_exact_in(self, scaled: Scaled, dtype: Any) -> bool:
        """Whether it is a difference of integers that the type holds."""
        if list(scaled.others) != ["zeros"] or not is_integer(scaled.values.dtype):
            return False
        zeros = scaled.others["zeros"]
        if (zero := self.whole_number(zeros)) is None and not is_integer(zeros.dtype):
            return False
        (least, most), values = limits(dtype), self.bounds(scaled.values)
        low, high = self.bounds(zeros) if zero is None else (zero, zero)
        return least <= values[0] - high and values[1] - low <= most

    def whole_number(self, part: Part) -> int | None:
        """Its one value, if that is a known integer."""
        if (
            part.source.aval.size != 1
            or part.is_nibbles
            or not self._builder.is_constant(part.source)
        ):
            return None
        value = float(np.asarray(self._builder.value(part.source)).reshape(()))
        return int(value) if value.is_integer() else None

    def _arithmetic(self, eqn: Any) -> Scaled | None:
        name, result, (left, right) = eqn.primitive.name, eqn.outvars[0].aval, eqn.invars
        for main, other in [(left, right), (right, left)][: 2 if name in ("add", "mul") else 1]:
            if main.aval.shape != result.shape or (inner := self.of(main)) is None:
                continue
            part = self._parts.of(other).spread(result.shape)
            if part.view.distinct * LEAST_BLOCK > inner.values.view.distinct:
                continue
            if is_integer(result.dtype) and name in ("mul", "div"):
                return None
            found = self.combined(inner, name, part)
            if self._is_exact_in(found, result.dtype):
                return found
            return None if is_integer(result.dtype) else found.rounded(result.dtype)
        return None

    def combined(self, scaled: Scaled, name: str, part: Part) -> Scaled:
        """With a part of the same shape added, subtracted, multiplied or divided."""
        others = scaled.others
        if scaled.roundings:  # which are then not the last thing that is done
            scaled = dataclasses.replace(
                scaled, roundings=(*scaled.roundings, np.dtype(np.float32))
            )
        if name in ("mul", "div"):
            operation = jnp.multiply if name == "mul" else jnp.divide
            keys = [key for key in ("scales", "offsets") if key in others]
            changed = {key: self.compute(operation, others[key], part) for key in keys}
            if "scales" not in others:
                changed["scales"] = part if name == "mul" else self.compute(jnp.reciprocal, part)
            return scaled.having(**changed)
        key, adds = ("offsets", name == "add") if "scales" in others else ("zeros", name == "sub")
        if key in others:
            part = self.compute(jnp.add if adds else jnp.subtract, others[key], part)
        elif not adds:
            part = self.compute(jnp.negative, part)
        return scaled.having(**{key: part})

    def compute(self, operation: Callable[..., Any], *parts: Part) -> Part:
        return self._parts.apply(in_f32, *parts, operation=operation)

    def _joined(self, eqn: Any) -> Scaled | None:
        pieces = list(filter(None, map(self._scaled, eqn.invars)))
        forms = {(tuple(piece.others), piece.roundings) for piece in pieces}
        if len(pieces) < len(eqn.invars) or len(forms) != 1:
            return None

        def joined(parts: Sequence[Part]) -> Part:
            parts = [self._parts.joinable(eqn, part) for part in parts]
            return self._parts.concatenated(parts, jaxprs.joined_axis(eqn))

        values = joined([piece.values for piece in pieces])
        others = {key: joined([piece.others[key] for piece in pieces]) for key in pieces[0].others}
        return Scaled(values, others, pieces[0].roundings) if self.is_small(values) else None
