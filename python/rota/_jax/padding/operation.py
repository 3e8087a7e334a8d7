"""What a rule is given, and the table of rules."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rota._jax.padding import arrays, dims
from rota._jax.padding.arrays import Array
from rota._jax.padding.dims import Shape
from rota._jax.padding.refusal import NoRuleError
from rota._jax.padding.sizes import Padded, Sizes

# A rule returns an array for each result, of any shape that has the true one in its leading corner.
Rule = Callable[..., Any]

RULES: dict[str, Rule] = {}  # by the name of the primitive
# Primitives whose running time depends on their data. They must not be given padding.
ITERATIVE: set[str] = set()


def rule(*names: str, iterates: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        ITERATIVE.update(names if iterates else ())
        return function

    return register


def bind(primitive: Any, operands: Sequence[Array], params: dict[str, Any]) -> Any:
    found = primitive.get_bind_params(params)
    functions, params = found if isinstance(found, tuple) else ((), found)  # a pair in JAX 0.9
    return primitive.bind(*functions, *operands, **params)


@dataclasses.dataclass(frozen=True)
class Operation:
    """An equation that has a symbolic shape or parameter."""

    eqn: Any
    sizes: Sizes
    # In a scan, false for a step past this row's length, whose data may be anything.
    is_alive: Array | None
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
        """For ITERATIVE primitives: its array, with `fill` for all that is not true data."""
        array = self.sizes.mask(value, axes, fill)
        if self.is_alive is None:
            return array
        return arrays.select(self.is_alive, array, arrays.scalar(fill, value.dtype))


def flatten(param: Any) -> list[Any]:
    if isinstance(param, tuple | list):
        return [leaf for item in param for leaf in flatten(item)]
    return [param]
