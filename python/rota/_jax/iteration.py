"""Traces `begin` and `step`, and settles the types of the member that passes between them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rota import _ports
from rota._errors import ExportError
from rota._jax import structure, zeros
from rota._jax.arguments import Arguments
from rota._jax.flat import NOTHING, Flat, cast, type_of, yields_to
from rota._jax.tracing import Shared, Traced, trace
from rota._report import reporting_trace_errors


def _as_done(done: Any, word: str) -> Any:
    """A number is refused, since it most often means that the output and done have been swapped."""
    found = type(done).__name__
    if jax.tree.leaves(done) and jax.tree.leaves(done)[0] is done:
        given = type_of(done, "the done that step returns")
        is_bool = given.dtype == np.bool_
        if is_bool and given.size == 1:
            return jnp.reshape(done, ())
        mend = "reduce it with all() or any()" if is_bool else f"return ({word}, output, done)"
        found = f"{_ports.type_text(given.dtype, given.shape)}: {mend}"
    raise ExportError(f"the done that step returns must be a scalar bool, not {found}")


@dataclasses.dataclass
class _Iteration:
    """As in `lax.while_loop`, a Python number in the member takes the type that `step` gives it."""

    begin_fn: Callable[..., Any]
    step_fn: Callable[..., Any]
    shared: Shared
    arguments: Arguments
    word: str
    types: Any = None  # of the member, as a pytree
    is_settled: bool = True
    output: Any = None
    output_names: list[str] = dataclasses.field(default_factory=list)

    def begin(self, params: Any, state: Any, _: None, values: Any) -> tuple[Any, None, Any]:
        args, kwargs = self.arguments.spread(values)
        with reporting_trace_errors(f"trace {self.shared.describe_call('begin', '*example_args')}"):
            result = self.begin_fn(*self.shared.select(params, state), *args, **kwargs)
        state, member = self.shared.split(result, "begin", self.word)
        what = f"the {self.word} that begin returns"
        if self.types is not None:
            return state, None, jax.tree.map(functools.partial(cast, what=what), member, self.types)
        if not jax.tree.leaves(member):
            raise ExportError(
                f"begin must return the request's {self.word}, and it returns no arrays"
            )
        self.types = jax.tree.map(functools.partial(type_of, what=what), member)
        return state, None, member

    def step(self, params: Any, state: Any, member: Any, _: None) -> tuple[Any, Any, Any]:
        with reporting_trace_errors(f"trace {self.shared.describe_call('step', self.word)}"):
            result = self.step_fn(*self.shared.select(params, state), member)
        triple = f"({self.word}, output, done)"
        state, result = self.shared.split(result, "step", triple)
        if not isinstance(result, tuple | list) or len(result) != 3:
            raise ExportError(f"step must return three things: {triple}")
        new_member, output, done = result
        done = _as_done(done, self.word)
        self.output_names = []
        self.output = structure.describe(output, "out", self.output_names)
        if jax.tree.structure(new_member) == jax.tree.structure(member):
            self._settle(new_member)
        # A trace whose types are not settled is thrown away.
        return state, new_member if self.is_settled else member, (output, done)

    def _settle(self, new_member: Any) -> None:
        def settled(before: Any, leaf: Any) -> Any:
            after = type_of(leaf, f"the {self.word} that step returns")
            is_firmer = not after.weak_type or after.dtype != before.dtype
            fits = is_firmer and after.shape == before.shape and yields_to(before, after)
            return after if fits else before

        types = jax.tree.map(settled, self.types, new_member)
        pairs = zip(jax.tree.leaves(types), jax.tree.leaves(self.types), strict=True)
        self.is_settled = all(after is before for after, before in pairs)
        self.types = types


def trace_iteration(
    begin: Callable[..., Any],
    step: Callable[..., Any],
    shared: Shared,
    arguments: Arguments,
    word: str,
    inputs: Flat,
) -> tuple[Traced, Traced]:
    """The outputs of the first are the member, which the user calls `word`. Those of the second
    are `step`'s output and then done."""
    iteration = _Iteration(begin, step, shared, arguments, word)

    def trace_step() -> Traced:
        return trace(iteration.step, shared, NOTHING, Flat.of(iteration.types, word), "step")

    first = trace(iteration.begin, shared, inputs, name="begin")
    each = trace_step()
    while not iteration.is_settled:  # types only rise, so this ends
        each = trace_step()
    if [port.dtype for port in first.outputs] != [port.dtype for port in each.member]:
        first = trace(iteration.begin, shared, inputs, name="begin")
    names = [*structure.distinct(iteration.output_names), "done"]
    outputs = [port._replace(name=name) for port, name in zip(each.outputs, names, strict=True)]
    return (
        dataclasses.replace(first, jaxpr=zeros.made_in_the_call(first.jaxpr), outputs=each.member),
        dataclasses.replace(each, outputs=outputs, result=iteration.output),
    )
