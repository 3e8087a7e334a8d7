"""The entries that `derivatives=` adds beside a function: see docs/solvers.md."""

from __future__ import annotations

import dataclasses
import functools
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rota._entry import Entry
from rota._errors import ExportError
from rota._jax import tracing
from rota._jax.derivatives.linear import Pattern
from rota._jax.derivatives.matrices import Function
from rota._jax.flat import Flat, to_words
from rota._jax.options import Options
from rota._jax.planning import Source, Traces
from rota._jax.sizes import Sizes
from rota._jax.tracing import Shared
from rota._ports import Port
from rota._report import labelled, reporting_trace_errors
from rota._sparsity import KINDS, SPARSITY, derivative_name
from rota._trees import LEAF

MOST_JACOBIAN_SIDE = 2**17  # rows, and columns


def _items(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _read_kinds(entry: Entry, options: Options) -> list[str]:
    given = [] if entry.derivatives is None else _items(entry.derivatives)
    if not all(isinstance(kind, str) and kind in KINDS for kind in given):
        raise ExportError(
            f'derivatives= must be "jacobian", "hessian" or both, not {entry.derivatives!r:.60}'
        )
    if not given and entry.wrt is not None:
        raise ExportError("wrt= goes with derivatives=")
    for option, value, reason in (
        ("step", entry.step, "write the loop in the function"),
        ("sizes", entry.sizes, "a pattern has one shape, so export an entry for each size"),
        ("quantize", options.quantize, "they would not be those of the rounded function"),
    ):
        if given and value is not None:
            raise ExportError(f"derivatives= cannot go with {option}=: {reason}")
    return [kind for kind in KINDS if kind in given]


def _is_real(port: Port) -> bool:
    if jnp.issubdtype(port.dtype, jnp.complexfloating):
        raise ExportError(
            f'"{port.name}" is complex, and derivatives= is for real numbers: split it into parts'
        )
    return bool(jnp.issubdtype(port.dtype, jnp.floating))


def _read_wrt(wrt: Any, examples: Flat) -> list[int]:
    """The inputs that are differentiated, by their places."""
    ports, arguments = examples.ports, _described(examples)["keys"]
    if wrt is None:
        return [index for index, port in enumerate(ports) if _is_real(port)]
    chosen: set[int] = set()
    for item in _items(wrt):
        is_place = isinstance(item, numbers.Integral) and not isinstance(item, bool)
        name = arguments[item] if is_place and 0 <= item < len(arguments) else item
        own = [i for i, port in enumerate(ports) if f"{port.name}.".startswith(f"{name}.")]
        if not (own and isinstance(name, str)):
            listed = ", ".join(port.name for port in ports) or "none"
            raise ExportError(f"wrt= has {item!r:.60}, which is no input (inputs: {listed:.400})")
        if not (real := [index for index in own if _is_real(ports[index])]):
            raise ExportError(f'wrt= has "{name}", which holds no floating-point numbers')
        chosen.update(real)
    return sorted(chosen)


def _described(examples: Flat) -> dict[str, Any]:
    assert isinstance(examples.structure, dict)
    return examples.structure


def _with_multipliers(examples: Flat, count: int, dtype: Any) -> Flat:
    described, name = _described(examples), "multipliers"
    while name in described["keys"]:
        name += "_"
    return Flat.named(
        [*examples.treedef.unflatten(examples.leaves), np.linspace(0.5, 1.5, count).astype(dtype)],
        examples.word,
        described
        | {"keys": [*described["keys"], name], "children": [*described["children"], LEAF]},
        [*(port.name for port in examples.ports), name],
    )


def _starts(ports: Sequence[Port], chosen: Sequence[int]) -> Any:
    starts, sizes = np.full(len(ports), -1), [np.prod(ports[i].shape, dtype=int) for i in chosen]
    starts[list(chosen)] = np.cumsum([0, *sizes])[:-1]
    return starts


def _compressed(pattern: Pattern) -> dict[str, Any]:
    indptr = np.searchsorted(pattern.columns, np.arange(pattern.shape[1] + 1))
    return {"shape": pattern.shape, "indptr": indptr, "indices": pattern.rows}


def _source(
    name: str, label: str, fn: Callable[[list[Any]], Any], examples: Flat, shared: Shared
) -> Source:
    """`fn` takes the arrays of the parameters, the state and the inputs. It writes no state."""

    def body(params: Any, state: Any, _: None, values: Any) -> tuple[Any, None, Any]:
        return state, None, fn(list(map(to_words, jax.tree.leaves((params, state, values)))))

    @functools.cache
    def traces() -> Traces:
        return (tracing.trace(body, shared, examples),)

    fixed = Sizes([aval.shape for aval in examples.avals], {}, {}, {})
    return Source(name, label, lambda _: traces(), examples, fixed)


def _sources(source: Source, kinds: Sequence[str], wrt: Any, shared: Shared) -> Iterator[Source]:
    inputs = _read_wrt(wrt, source.examples)
    (traced,) = source.trace(source.examples)
    outputs = [index for index, port in enumerate(traced.outputs) if _is_real(port)]
    if not (inputs and outputs):
        raise ExportError(
            f"derivatives= needs an {'output' if inputs else 'input'} of floating-point numbers"
        )
    function = Function(
        traced.jaxpr,
        [len(traced.params) + len(traced.state) + index for index in inputs],
        [len(traced.state) + index for index in outputs],
    )
    if max(function.shape) > MOST_JACOBIAN_SIDE:
        raise ExportError(
            f"a Jacobian of {function.shape[0]:,} by {function.shape[1]:,} is past the limit of "
            f"{MOST_JACOBIAN_SIDE:,} rows or columns"
        )
    starts = {
        "input_starts": _starts(traced.inputs, inputs),
        "output_starts": _starts(traced.outputs, outputs),
    }
    nothing = Flat.named([], "arguments", {"kind": "tuple", "keys": [], "children": []}, [])
    for kind in kinds:
        name, examples = derivative_name(source.name, kind), source.examples
        with reporting_trace_errors(f"find the function's {kind.title()}"):
            pattern, nonzeros = getattr(function, kind)
        if kind == "hessian":
            examples = _with_multipliers(examples, function.shape[0], function.dtype)
        values = _source(name, f'entry "{name}": ', nonzeros, examples, shared)
        yield dataclasses.replace(values, batch=source.batch, invariant=source.invariant)
        arrays = {k: np.asarray(v, np.int32) for k, v in (_compressed(pattern) | starts).items()}
        constant = functools.partial(lambda arrays, _: arrays, arrays)
        yield _source(name + SPARSITY, values.label, constant, nothing, shared)


def sources(source: Source, entry: Entry, options: Options, shared: Shared) -> list[Source]:
    """Those that the entry asks for."""
    with labelled(source.label):
        kinds = _read_kinds(entry, options)
        return list(_sources(source, kinds, entry.wrt, shared)) if kinds else []
