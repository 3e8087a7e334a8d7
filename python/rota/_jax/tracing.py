"""Traces a function of pytrees into one of flat arrays."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from numpy.typing import NDArray

from rota._errors import ExportError
from rota._jax import structure
from rota._jax.arguments import Arguments
from rota._jax.flat import NOTHING, Flat, port_of, to_words
from rota._ports import Port
from rota._report import reporting_trace_errors
from rota._trees import Structure

# Takes the parameters, the state, the member and the inputs. Returns the new state and member, and
# the result.
Body = Callable[[Any, Any, Any, Any], tuple[Any, Any, Any]]


def _values(flat: Flat) -> list[NDArray[Any]]:
    values = flat.values()
    if values is None:
        raise ExportError(f"{flat.word}= needs values, not only shapes")
    return values


class Shared:
    """What all of a program's functions take first: its parameters and its state."""

    def __init__(self, params: Any, state: Any) -> None:
        mend = "Give only the arrays, as from equinox.partition, and close over the rest"
        self.params, self.state = Flat.of(params, "params", mend), Flat.of(state, "state")
        self.param_values, self.initial_state = _values(self.params), _values(self.state)
        self._has_params, self.has_state = params is not None, state is not None
        self.leading = self.select("params", "state")

    def select(self, params: Any, state: Any) -> list[Any]:
        """Those of the two that the program has."""
        return [params] * self._has_params + [state] * self.has_state

    def describe_call(self, name: str, *rest: str) -> str:
        return f"{name}({', '.join([*self.leading, *rest])})"

    def split(self, result: Any, name: str, second: str) -> tuple[Any, Any]:
        """The new state, and the rest of what a function returned."""
        if not self.has_state:
            return None, result
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ExportError(f"with state=, {name} must return a pair: (state, {second})")
        return result[0], result[1]


@dataclasses.dataclass(frozen=True)
class Traced:
    """The jaxpr maps the arrays of the parameters, the state, the member and the inputs to those
    of the new state, the new member and the outputs."""

    jaxpr: Any
    params: list[Port]
    state: list[Port]
    member: list[Port]
    inputs: list[Port]
    outputs: list[Port]
    result: Structure


def _cut(arrays: Sequence[Any], flats: Sequence[Flat]) -> list[Any]:
    rest = iter(arrays)
    return [flat.build(list(itertools.islice(rest, len(flat.ports)))) for flat in flats]


def trace(
    body: Body, shared: Shared, inputs: Flat, member: Flat = NOTHING, name: str = "the function"
) -> Traced:
    flats = (shared.params, shared.state, member, inputs)
    names: list[str] = []
    described: list[Structure] = []

    def flat(*arrays: Any) -> list[Any]:
        new_state, new_member, result = body(*_cut(arrays, flats))
        described.append(structure.describe(result, "out", names))
        return [
            *shared.state.next_arrays(new_state, f"the state that {name} returns"),
            *member.next_arrays(new_member, f"the {member.word} that {name} returns"),
            *map(to_words, jax.tree.leaves(result)),
        ]

    with reporting_trace_errors():
        jaxpr = jax.make_jaxpr(flat)(*(spec for each in flats for spec in each.specs))
    if any(isinstance(var.aval, jax.ref.AbstractRef) for var in jaxpr.jaxpr.constvars):
        raise ExportError("the function closes over a jax.Ref: pass what changes as state=")
    results = jaxpr.out_avals[len(shared.state.ports) + len(member.ports) :]
    outputs = list(map(port_of, structure.distinct(names), results))
    params, state = shared.params.ports, shared.state.ports
    return Traced(jaxpr, params, state, member.ports, inputs.ports, outputs, described[0])


def trace_call(
    fn: Callable[..., Any], shared: Shared, arguments: Arguments, inputs: Flat
) -> Traced:
    """`inputs` are those of `arguments`, perhaps with other shapes."""
    what = shared.describe_call("fn", *arguments.names) if shared.leading else "the function"

    def body(params: Any, state: Any, _: None, values: Any) -> tuple[Any, None, Any]:
        args, kwargs = arguments.spread(values)
        with reporting_trace_errors(f"trace {what}"):
            result = fn(*shared.select(params, state), *args, **kwargs)
        new_state, out = shared.split(result, "the function", "out")
        return new_state, None, out

    return trace(body, shared, inputs)
