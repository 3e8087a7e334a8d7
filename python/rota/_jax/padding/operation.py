"""What a rule is given, and the table of rules."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from jax.extend import core

from rota._jax.jaxprs import bind
from rota._jax.padding import arrays, dims
from rota._jax.padding.arrays import Array
from rota._jax.padding.dims import Dim, Shape
from rota._jax.padding.refusal import NoRuleError
from rota._jax.padding.sizes import Padded, Sizes

# A rule returns an array for each result, of any shape that has the true one in its leading corner.
Rule = Callable[..., Any]

# The primitive whose inner operations are traced only when it is lowered.
OPAQUE = "call_hi_primitive"

RULES: dict[str, Rule] = {}  # by the name of the primitive
# Primitives that could run for ever or fail on padding.
NEED_TRUE_DATA: set[str] = set()
# For rules that hold only at some sizes: from an equation, a number that is negative at the others.
MARGINS: dict[str, Callable[[Any], Dim]] = {}


def rule(*names: str, needs_true_data: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        NEED_TRUE_DATA.update(names if needs_true_data else ())
        return function

    return register


@dataclasses.dataclass(frozen=True)
class Operation:
    """An equation that has a symbolic shape or parameter."""

    eqn: Any
    sizes: Sizes
    # In a scan, false for a step past this row's length, whose data may be anything.
    is_alive: Array | None
    is_in_branch: bool
    # Runs an inner jaxpr: run(jaxpr, inputs, is_alive).
    run: Callable[[Any, Sequence[Padded], Array | None], list[Padded]]

    @property
    def name(self) -> str:
        return str(self.eqn.primitive.name)

    @property
    def params(self) -> dict[str, Any]:
        return dict(self.eqn.params)

    @property
    def shape(self) -> Shape:
        """The true shape of the first result."""
        return tuple(self.eqn.outvars[0].aval.shape)

    @property
    def extents(self) -> tuple[int, ...]:
        return self.sizes.extents(self.shape)

    def bind(self, *operands: Array, **changed: Any) -> Any:
        """The primitive itself. Every symbolic parameter must be among `changed`."""
        self.require_fixed(*(name for name in self.params if name not in changed))
        return bind(self.eqn.primitive, operands, {**self.params, **changed})

    def require_fixed(self, *names: str) -> None:
        for name in names:
            if any(map(dims.varies, flatten(self.params[name]))):
                raise NoRuleError(f"for a varying {name}")

    def harmless(self, value: Padded, fill: Any, axes: Iterable[int] | None = None) -> Array:
        """Its array, with `fill` for all that is not true data."""
        array = self.sizes.mask(value, axes, fill)
        if self.is_alive is None:
            return array
        return arrays.select(self.is_alive, array, arrays.scalar(fill, value.dtype))


def flatten(param: Any) -> list[Any]:
    if isinstance(param, tuple | list):
        return [leaf for item in param for leaf in flatten(item)]
    return [param]


def inner_equations(eqn: Any) -> Iterator[Any]:
    """The equation, and all that are inside it."""
    yield eqn
    for param in flatten(list(eqn.params.values())):
        if isinstance(param, core.Jaxpr | core.ClosedJaxpr):
            yield from equations(param)


def equations(jaxpr: Any) -> Iterator[Any]:
    return (inner for eqn in jaxpr.eqns for inner in inner_equations(eqn))


def symbols(eqn: Any) -> Iterator[Dim]:
    """The symbolic dimensions in its own types and parameters."""
    shapes = [getattr(atom.aval, "shape", ()) for atom in (*eqn.invars, *eqn.outvars)]
    return filter(dims.varies, flatten([*shapes, *eqn.params.values()]))
