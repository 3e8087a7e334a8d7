"""Compares a new program with JAX on the example arguments."""

from __future__ import annotations

import contextlib
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core
from numpy.typing import NDArray

from rota import _variants
from rota._errors import Error, ExportError
from rota._jax.tracing import Traced
from rota._jax.verdict import Arrays, Reference
from rota._load import load
from rota._program import Program


@contextlib.contextmanager
def _reporting_failures() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise ExportError(f"the program fails on the example arguments: {error}") from None


def _call(program: Program, entry: str, inputs: Arrays) -> tuple[Arrays, float]:
    """The outputs, and the seconds that they took."""
    began = time.monotonic()
    with _reporting_failures():
        outputs = _variants.call_leaves(program, entry, inputs)
    return outputs, time.monotonic() - began


def _repeated(arrays: Arrays, size: int) -> list[NDArray[Any]]:
    return [np.repeat(array[None], size, axis=0) for array in arrays]


def _start(contents: bytes, traced: Traced) -> tuple[Program, Arrays] | None:
    examples = traced.examples()
    if examples is None:
        warnings.warn(
            "the program was not checked against JAX: an example has only a shape", stacklevel=5
        )
        return None
    with _reporting_failures():
        return load(contents), examples


def check(contents: bytes, traced: Traced, sizes: Sequence[int]) -> None:
    """Raises ExportError unless the program agrees with JAX, alone and in each row of each size."""
    if not (started := _start(contents, traced)):
        return
    program, examples = started
    outputs, seconds = _call(program, "main", examples[len(traced.state) :])
    state = _variants.state_leaves(program)
    reference = Reference(traced.jaxpr, [*traced.state, *traced.outputs], examples, seconds)
    reference.compare([*state, *outputs])
    for size in sizes:
        rows, _ = _call(program, f"main@{size}", _repeated(examples, size))
        reference.compare_rows(rows, size)


def check_iteration(contents: bytes, begin: Traced, step: Traced, sizes: Sequence[int]) -> None:
    """The same for `begin`, and for the first step. JAX takes it from our state."""
    if not (started := _start(contents, begin)):
        return
    program, examples = started
    begun, seconds = _call(program, "begin", examples)
    Reference(begin.jaxpr, step.state, examples, seconds).compare(begun, " after begin")
    steps = {variant.rows: variant for variant in _variants.variants(program)}
    second = None
    for size in sizes:
        stepped, began = _repeated(begun, size), time.monotonic()
        with _reporting_failures():
            outputs = _variants.call_variant(program, steps[size], (), stepped)
        seconds = time.monotonic() - began
        second = second or Reference(step.jaxpr, [*step.state, *step.outputs], begun, seconds)
        second.compare_rows([*stepped, *outputs], size)


def _whole_frame(part: Traced, parts: int) -> Any:
    """The jaxpr from the state to every part, joined."""
    one = core.jaxpr_as_fun(part.jaxpr)

    def whole(*state: Any) -> list[Any]:
        stacks = jax.lax.map(lambda index: one(*state, index), np.arange(parts, dtype=np.int32))
        return [jax.lax.collapse(stack, 0, min(stack.ndim, 2)) for stack in stacks]

    return jax.make_jaxpr(whole)(*part.arguments[:-1])


def check_frames(contents: bytes, advance: Traced, part: Traced, parts: int) -> None:
    """The same for the first frame. JAX draws it from our state, so differences do not add up."""
    if not (started := _start(contents, advance)):
        return
    program, examples = started
    frame, seconds = _call(program, "main", examples[len(advance.state) :])
    state = _variants.state_leaves(program)[:-1]
    Reference(advance.jaxpr, advance.state, examples, seconds).compare(state, " after advance")
    Reference(_whole_frame(part, parts), part.outputs, state, seconds).compare(frame)
