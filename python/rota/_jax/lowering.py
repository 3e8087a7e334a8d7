"""Lowers a traced function to StableHLO, for one request or a batch, and has it compiled."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from rota._errors import ExportError
from rota._jax import short_types, stablehlo
from rota._jax.tracing import Traced
from rota._jax.weights import Separated
from rota._manifest import Compiled, Signature
from rota._ports import Port
from rota._xla.client import compile_module


@dataclasses.dataclass(frozen=True)
class Options:
    """See `rota.export`."""

    state: Any = None
    in_place: bool = False
    cpu: str | None = None
    interruptible: bool = False
    check: bool = True
    batch: Any = None
    invariant: bool = False
    place: str | None = None

    def state_keys(self) -> dict[str, Any]:
        """The manifest's keys for how the state is kept."""
        return {"in_place": bool(self.in_place), **({"place": self.place} if self.place else {})}


@contextlib.contextmanager
def reporting_trace_errors(what: str = "trace the function") -> Iterator[None]:
    try:
        yield
    except ExportError:
        raise
    except Exception as error:
        raise ExportError(f"JAX cannot {what}: {type(error).__name__}: {error}") from error


class Function:
    """A traced function of one request, with the weights that all its batch sizes share."""

    def __init__(self, traced: Traced) -> None:
        self.traced = traced
        self._separated = Separated(traced.jaxpr)
        self.weights = self._separated.weights

    def _lower(self, axis: tuple[int, ...]) -> str:
        count = len(self.traced.arguments)
        arguments = [
            jax.ShapeDtypeStruct((*axis, *one.shape), one.dtype, weak_type=one.weak_type)
            for one in self.traced.arguments
        ]
        arguments += [jax.ShapeDtypeStruct(weight.shape, weight.dtype) for weight in self.weights]

        def run(args: Sequence[Any], weights: Sequence[Any]) -> list[Any]:
            return self._separated(args, weights)

        mapped = jax.vmap(run, in_axes=(0, None), axis_size=axis[0]) if axis else run

        def main(*stored: Any) -> list[Any]:
            arrays = [
                short_types.from_bytes(array, like.dtype)
                for array, like in zip(stored, arguments, strict=True)
            ]
            return list(map(short_types.to_bytes, mapped(arrays[:count], arrays[count:])))

        return stablehlo.lower(main, list(map(short_types.as_stored, arguments)))

    def compile(self, options: Options, rows: int | None = None) -> Compiled:
        """A batch of one has the memory of one request, so it is compiled as one. Its branches
        then stay branches, where vmap would run both."""
        axis = (rows,) if rows and rows > 1 else ()
        task = "vmap the function, which only invariant=True does without"
        with reporting_trace_errors(task) if axis else reporting_trace_errors():
            module = self._lower(axis)
        if axis and "stablehlo.rng_bit_generator" in module:
            raise ExportError(
                "under vmap, rbg keys give every row numbers from the first row's key. "
                "Use JAX's default keys, or pass invariant=True"
            )
        state, inputs, outputs = (
            [port._replace(shape=(*axis, *port.shape)) for port in ports]
            for ports in (self.traced.state, self.traced.inputs, self.traced.outputs)
        )
        weights = [Port(f"weight.{i}", w.dtype, w.shape) for i, w in enumerate(self.weights)]
        signature = Signature(state, inputs, weights, outputs, is_batched=rows is not None)
        return compile_module(module, signature, options.cpu, options.interruptible)
