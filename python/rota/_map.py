"""Many requests at once: stacks in, stacks out, and an account of those that failed."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rota import _native, _ports
from rota._errors import (
    CallError,
    DeadlineError,
    Error,
    InputError,
    MapDeadlineError,
    MapError,
    StepLimitError,
    from_native,
)
from rota._ports import Port
from rota._trees import Tree

Progress = Callable[[int, int], object]
OnStep = Callable[[int, Any], object]

PROGRESS_NS = 100_000_000


def dense_input(port: Port, value: Any) -> NDArray[Any]:
    """`_ports.convert`, which takes microseconds even to find that nothing needs converting."""
    if isinstance(value, np.ndarray | np.generic) and (value.dtype, value.shape) == port[1:3]:
        return np.asarray(value, order="C")
    return _ports.convert(port, value, "input")


def _stack(port: Port, value: Any) -> NDArray[Any]:
    try:
        if port.dtype == np.uint32 and port.shape and isinstance(value, list | tuple):
            value = list(map(_ports.as_array, value))  # NumPy cannot stack typed PRNG keys
        array = _ports.as_array(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f'input "{port.name}": expected a stack of {port.type}: {error}') from None
    if array.shape == (0,):  # an empty list has no way to show the other axes
        return np.empty((0, *port.shape), port.dtype)
    if array.ndim == 0 or array.shape[1:] != port.shape:
        is_numeric = array.dtype.kind not in "OUSMm"
        found = _ports.type_text(array.dtype, array.shape) if is_numeric else type(value).__name__
        raise InputError(
            f'input "{port.name}": expected a stack of {port.type}, with a leading axis for the '
            f"requests, got {found}"
        )
    return dense_input(port._replace(shape=array.shape), value)


def stack_inputs(ports: Sequence[Port], leaves: Sequence[Any]) -> list[NDArray[Any]]:
    """Dense arrays of the ports' types, with one leading axis in common."""
    if not ports:
        raise InputError("the program has no inputs, so there is nothing to map over")
    stacks = [_stack(port, leaf) for port, leaf in zip(ports, leaves, strict=True)]
    for port, stack in zip(ports, stacks, strict=True):
        if len(stack) != len(stacks[0]):
            raise InputError(
                f'input "{port.name}" is a stack of {len(stack)} requests, '
                f'but "{ports[0].name}" is a stack of {len(stacks[0])}'
            )
    return stacks


class Job:
    """One map. `result` is the tree of a request's outputs."""

    def __init__(
        self,
        inputs: list[NDArray[Any]],
        count: int,
        outputs: Sequence[Port],
        result: Tree,
        timeout_ns: int | None,
        on_step: OnStep | None = None,
        progress: Progress | None = None,
    ) -> None:
        self._inputs, self._count, self._result = inputs, count, result
        self._on_step, self._progress = on_step, progress
        self._deadline = 0 if timeout_ns is None else time.monotonic_ns() + timeout_ns
        self._outputs = [np.zeros((count, *port.shape), port.dtype) for port in outputs]
        self._has_ended = np.zeros(count, np.bool_)
        self._failures: dict[int, Error] = {}
        self._has_timed_out = False

    def run_batched(self, native: _native.Program, max_steps: int = 0) -> None:
        streamed: list[int] = [0] * self._count if self._on_step else []
        self._report(0)
        while not self._run_until_interrupted(native, max_steps, streamed):
            pass
        self._has_timed_out = not self._has_ended.all()
        self._report_all()

    def _run_until_interrupted(
        self, native: _native.Program, max_steps: int, streamed: list[int]
    ) -> bool:
        """If a handler of Ctrl-C does not raise, the requests in flight have to begin again."""
        taken = [0] * len(streamed)
        ended_before = int(self._has_ended.sum()) if self._progress else 0

        def stream_new_step(index: int) -> None:
            taken[index] += 1
            if taken[index] > streamed[index]:
                streamed[index] += 1
                self._stream(index)

        return native.map(
            self._inputs + self._outputs,
            self._has_ended,
            max_steps,
            self._deadline,
            self._note_failure,
            stream_new_step if self._on_step else None,
            (lambda ended: self._report(ended_before + ended)) if self._progress else None,
        )

    def run_in_order(self, native: _native.Program, entry: int, must_finish: bool) -> None:
        """Stops at a failure, since each later request was meant for the state after that one."""
        next_report = 0
        for index in range(self._count):
            now = time.monotonic_ns()
            if now >= next_report:
                self._report(index)
                next_report = now + PROGRESS_NS
            if 0 < self._deadline <= now:
                self._has_timed_out = True
                break
            # A call that is stopped would leave state that is in place half changed.
            timeout_ns = self._deadline - now if self._deadline and not must_finish else None
            leaves = tuple(stack[index, ...] for stack in self._inputs)
            try:
                outputs = native.call(entry, leaves, timeout_ns)
            except DeadlineError:
                self._has_timed_out = True
                break
            except CallError as error:
                self._failures[index], self._has_ended[index] = error, True
                break
            for stack, output in zip(self._outputs, outputs, strict=True):
                stack[index] = output
            self._has_ended[index] = True
            self._stream(index)
        self._report_all()

    def results(self) -> Any:
        """The stacked outputs, or a MapError that holds them."""
        results = self._result.build(iter(self._outputs))
        if not self._failures and not self._has_timed_out:
            return results
        error = (MapDeadlineError if self._has_timed_out else MapError)(self._summary())
        error.results, error.failures = results, dict(sorted(self._failures.items()))
        error.succeeded = self._has_ended
        error.succeeded[list(self._failures)] = False
        raise error

    def only_outputs(self) -> tuple[NDArray[Any], ...]:
        """The outputs of a job's one request, or its own error."""
        if self._has_timed_out:
            raise DeadlineError("the deadline passed")
        if self._failures:
            raise self._failures.pop(0)
        return tuple(stack[0, ...] for stack in self._outputs)

    def _summary(self) -> str:
        unfinished = self._count - int(self._has_ended.sum())
        parts = []
        if self._has_timed_out:
            parts.append(
                f"the deadline passed with {unfinished} of {self._count} requests not done"
            )
        if self._failures:
            first = min(self._failures)
            parts.append(f"request {first} of {self._count} failed: {self._failures[first]}")
        if len(self._failures) > 1:
            parts.append(f"{len(self._failures) - 1} more failed")
        if unfinished and not self._has_timed_out:
            parts.append(f"the {unfinished} after it did not run")
        return "; ".join(parts)

    def _output_of(self, index: int) -> Any:
        return self._result.build(stack[index, ...].copy() for stack in self._outputs)

    def _note_failure(self, index: int, status: str, message: bytes) -> None:
        if status == "limit":
            error = self._failures[index] = StepLimitError(message.decode())
            error.result = self._output_of(index)
        else:
            self._failures[index] = from_native(status, message)

    def _stream(self, index: int) -> None:
        if self._on_step:
            self._on_step(index, self._output_of(index))

    def _report(self, ended: int) -> None:
        if self._progress:
            self._progress(ended, self._count)

    def _report_all(self) -> None:
        if self._progress:
            self._report(int(self._has_ended.sum()))
