"""Lowers a traced function to StableHLO, for one request or a batch."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rota._errors import ExportError
from rota._jax import (
    forwarding,
    invariants,
    jaxprs,
    padding,
    seeds,
    short_types,
    small,
    stablehlo,
    stacks,
    weights,
)
from rota._jax.flat import port_of, spec_of
from rota._jax.opening import Opened
from rota._jax.preparation import Preparation
from rota._jax.tracing import Traced
from rota._manifest import Signature, Weight
from rota._ports import Port
from rota._report import reporting_trace_errors

SIZES_ID = "@sizes"


class Buffer(NamedTuple):
    id: str  # in the manifest
    port: Port  # for one request
    is_shared: bool = False  # all the rows of a batch see the same one


def buffers(letter: str, ports: Sequence[Port], first: int = 0) -> list[Buffer]:
    return [Buffer(f"{letter}{index}", port) for index, port in enumerate(ports, first)]


def fit(array: Any, shape: Sequence[int]) -> Any:
    """Its leading corner, or itself as the leading corner of zeros."""
    widths = [(0, wanted - given, 0) for wanted, given in zip(shape, np.shape(array), strict=True)]
    if not any(high for _, high, _ in widths):
        return array
    return jax.lax.pad(array, jnp.zeros((), array.dtype), widths)


@dataclasses.dataclass(frozen=True)
class Function:
    """The jaxpr maps the arrays of `carried`, `inputs` and `weights` to the new ones of `carried`,
    and `outputs`. With `sizes`, their true values come before the inputs."""

    jaxpr: Any
    carried: list[Buffer]  # the pieces of state that it writes, then the member
    inputs: list[Buffer]  # the entry's, then the pieces of state that it only reads
    outputs: list[Buffer]
    weights: list[Weight]
    sizes: tuple[str, ...] = ()

    @property
    def given(self) -> list[Buffer]:
        """The module's arguments before the weights."""
        port = Port("sizes", np.dtype(np.int32), (len(self.sizes),))
        return [*self.carried, *[Buffer(SIZES_ID, port)] * bool(self.sizes), *self.inputs]

    def padded(self, rungs: Mapping[str, int], fixed: Mapping[str, Port]) -> Function:
        """With the shapes of those sizes, except for the buffers whose ids are in `fixed`."""

        def at_rungs(group: Sequence[Buffer]) -> list[Buffer]:
            ports = (b.port._replace(shape=padding.substitute(b.port.shape, rungs)) for b in group)
            return [b._replace(port=fixed.get(b.id, p)) for b, p in zip(group, ports, strict=True)]

        with reporting_trace_errors("pad the function"):
            closed = padding.pad(self.jaxpr, rungs)
        table, *invars = closed.jaxpr.invars
        invars.insert(len(self.carried), table)
        jaxpr = closed.replace(jaxpr=closed.jaxpr.replace(invars=invars))
        groups = map(at_rungs, (self.carried, self.inputs, self.outputs))
        return Function(jaxpr, next(groups), next(groups), next(groups), self.weights, tuple(rungs))

    def _run(self, *arrays: Any) -> list[Any]:
        pairs = zip(arrays, self.jaxpr.in_avals, strict=True)
        results = jaxprs.run(self.jaxpr, [fit(array, aval.shape) for array, aval in pairs])
        made = [*self.carried, *self.outputs]
        return [fit(result, b.port.shape) for result, b in zip(results, made, strict=True)]

    def _weight_avals(self) -> list[Any]:
        return list(self.jaxpr.in_avals[len(self.given) :])

    def _lower(self, rows: int) -> str:
        shapes = (_stacked(buffer, rows).shape for buffer in self.given)
        arguments = list(map(spec_of, self.jaxpr.in_avals, shapes))
        arguments += map(spec_of, self._weight_avals())
        axes = [None if b.is_shared else 0 for b in self.given] + [None] * len(self.weights)
        mapped = jax.vmap(self._run, in_axes=tuple(axes), axis_size=rows) if rows else self._run

        def main(*stored: Any) -> list[Any]:
            arrays = map(short_types.from_bytes, stored, (like.dtype for like in arguments))
            return list(map(short_types.to_bytes, mapped(*arrays)))

        return stablehlo.lower(main, list(map(short_types.as_stored, arguments)), is_rewritten=True)

    def lower(self, rows: int, has_kin: bool, makes_member: bool) -> tuple[str, Signature]:
        """A batch of one has the memory of one request, so it is compiled as one. Its branches
        then stay branches, where vmap would run both. Kin are modules over the same weights."""
        rows = rows if rows > 1 else 0
        task = "vmap the function, which only invariant=True does without"
        with reporting_trace_errors(task) if rows else reporting_trace_errors():
            module = self._lower(rows)
        if rows and "stablehlo.rng_bit_generator" in module:
            raise ExportError(
                "under vmap, rbg keys give every row numbers from the first row's key. "
                "Use JAX's default keys, or pass invariant=True"
            )
        given = [_stacked(buffer, rows) for buffer in self.given]
        return module, Signature(
            given[: len(self.carried)],
            given[len(self.carried) :],
            [port_of(f"weight.{index}", aval) for index, aval in enumerate(self._weight_avals())],
            [_stacked(buffer, rows) for buffer in self.outputs],
            is_batched=has_kin,
            rows=rows,
            shared_inputs=sum(buffer.is_shared for buffer in self.inputs),
            sizes=self.sizes,
            makes_member=makes_member,
        )

    @property
    def renames(self) -> dict[str, str]:
        """From the ids that the compiler gives to the manifest's."""
        groups = {"s": self.carried, "i": self.given[len(self.carried) :], "o": self.outputs}
        return {f"{letter}{n}": b.id for letter in groups for n, b in enumerate(groups[letter])}


def _stacked(buffer: Buffer, rows: int) -> Port:
    has_rows = rows and not buffer.is_shared
    return buffer.port._replace(shape=(rows, *buffer.port.shape)) if has_rows else buffer.port


def _with_weights(
    model: Any,
    consts: Mapping[Any, Any],
    named: Mapping[Any, str],
    invars: Sequence[Any],
    outvars: Sequence[Any],
    eqns: Sequence[Any],
) -> tuple[Any, list[Weight]]:
    """A jaxpr that takes the large constants and the named buffers after `invars`, and those."""
    read = jaxprs.read_by(eqns, outvars)
    large: dict[Any, Weight] = {
        var: np.asarray(value)
        for var, value in consts.items()
        if var in read and jaxprs.is_weight(var)
    }
    large |= {var: id_ for var, id_ in named.items() if var in read}
    small = {var: value for var, value in consts.items() if var not in large}
    return jaxprs.close(model, small, [*invars, *large], outvars, eqns), list(large.values())


def separate(
    traced: Traced, preparation: Preparation, has_sessions: bool, keeps_views: bool
) -> Function:
    """Takes out of the function what is not each call's to compute. State that it hands through
    becomes plain inputs, which are not donated, so XLA only reads them."""
    marked = seeds.mark(traced.jaxpr)
    model, first, count = marked.jaxpr, len(traced.params), len(traced.state)
    params = {var: f"p{index}" for index, var in enumerate(model.invars[:first])}
    origins = forwarding.origins(model)
    written = [index for index in range(count) if origins[index] != first + index]
    others = sorted({*range(count)} - {*written})

    opened = Opened(marked, list(params), keeps_views)
    opened.outvars = [*(opened.outvars[index] for index in written), *opened.outvars[count:]]
    stacks.update_in_place(opened, opened.eqns)
    small.rewrite(opened)
    invariants.leave_loops(opened)
    opened.close()
    consts, eqns = weights.fold(model, opened, keeps_views)
    prepared, eqns = preparation.take(model, eqns, opened.outvars, params, consts)

    used = jaxprs.read_by(eqns, opened.outvars)
    state_vars, state = model.invars[first : first + count], buffers("s", traced.state)
    read = [index for index in others if state_vars[index] in used]
    invars = [
        *(state_vars[index] for index in written),
        *model.invars[first + count :],
        *(state_vars[index] for index in read),
    ]
    jaxpr, large = _with_weights(model, consts, params | prepared, invars, opened.outvars, eqns)
    return Function(
        jaxpr,
        [*(state[index] for index in written), *buffers("s", traced.member, count)],
        buffers("i", traced.inputs) + [state[i]._replace(is_shared=not has_sessions) for i in read],
        buffers("o", traced.outputs),
        large,
    )


def preparing(preparation: Preparation, wanted: Collection[str]) -> Function | None:
    """The function that gives the prepared values whose ids are wanted, if any are."""
    ids = {var: id_ for var, id_ in preparation.outputs.items() if id_ in wanted}
    if not ids:
        return None
    eqns = jaxprs.needed(preparation.eqns, list(ids))
    jaxpr, large = _with_weights(
        preparation.model, preparation.consts, preparation.params, [], list(ids), eqns
    )
    outputs = [Buffer(id_, port_of(f"prepared.{id_[1:]}", var.aval)) for var, id_ in ids.items()]
    return Function(jaxpr, [], [], outputs, large)
