"""Many requests at once: stacks in, stacks out, and an account of those that failed."""

from __future__ import annotations

import dataclasses
import functools
import numbers
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from rota import _native, _progress
from rota._errors import (
    CallError,
    DeadlineError,
    Error,
    InputError,
    MapDeadlineError,
    MapError,
    from_native,
    step_limit,
)
from rota._loaded_entry import LoadedEntry
from rota._stacks import Stack, make_outputs, row
from rota._version import Version

Progress = Callable[[int, int], object]
OnStep = Callable[[int, Any], object]
States = _native.Session | list[_native.Session] | None  # one for all requests, or one for each

PROGRESS_NS = 100_000_000


@dataclasses.dataclass
class Options:
    deadline: int
    max_steps: int | None
    on_step: OnStep | None
    progress: bool | Progress | None

    def __post_init__(self) -> None:
        steps, progress = self.max_steps, self.progress
        if steps is not None and not (isinstance(steps, numbers.Integral) and steps > 0):
            raise InputError(f"max_steps must be a whole number above 0, not {steps!r}")
        if not (self.on_step is None or callable(self.on_step)):
            raise InputError(f"on_step must be a function, not {self.on_step!r}")
        if not (progress is None or isinstance(progress, bool) or callable(progress)):
            raise InputError(f"progress must be True, False or a function, not {progress!r}")


def _count_requests(inputs: list[Stack], states: States) -> int:
    if not isinstance(states, list):
        if not inputs:
            raise InputError("the entry has no inputs, so there is nothing to map over")
        return len(inputs[0])
    if inputs and len(inputs[0]) != len(states):
        raise InputError(f"there are {len(inputs[0])} requests, but {len(states)} sessions")
    return len(states)


def run(
    version: Version, entry: LoadedEntry, inputs: list[Stack], states: States, options: Options
) -> Any:
    """The stacked outputs, or a MapError that holds them."""
    bar = _progress.Bar() if options.progress is True else None
    progress = options.progress if callable(options.progress) else bar
    job = _Job(version, entry, inputs, states, options, progress)
    try:
        job.run()
    finally:
        if bar:
            bar.close()
    return job.results()


class _Job:
    def __init__(
        self,
        version: Version,
        entry: LoadedEntry,
        inputs: list[Stack],
        states: States,
        options: Options,
        progress: Progress | None,
    ) -> None:
        self._version, self._entry, self._inputs, self._states = version, entry, inputs, states
        self._options, self._progress = options, progress
        self._count = _count_requests(inputs, states)
        shapes = functools.partial(version.native.output_shapes, entry.index)
        self._outputs = make_outputs(entry.outputs, inputs, self._count, shapes)
        self._has_ended = np.zeros(self._count, np.bool_)
        self._failures: dict[int, Error] = {}
        self._broken_sessions: set[_native.Session] = set()  # their later requests do not run
        self._has_timed_out = self._is_stopped = False

    def run(self) -> None:
        entry = self._entry
        writes_one_state = entry.writes_state and not isinstance(self._states, list)
        if entry.is_stage or (writes_one_state and entry.kind != "iterative"):
            self._run_in_order()
        else:
            self._run_batched()
        self._report(int(self._has_ended.sum()) if self._progress else 0)

    def _run_batched(self) -> None:
        streamed: list[int] = [0] * self._count if self._options.on_step else []
        self._report(0)
        while not (self._run_until_interrupted(streamed) or self._is_stopped):
            self._has_ended[self._left_out()] = True
        self._has_ended[self._left_out()] = True
        self._has_timed_out = not (self._is_stopped or self._has_ended.all())
        self._has_ended[self._left_out()] = False

    def _left_out(self) -> list[int]:
        """The requests that come after a failure of their session."""
        if not (self._broken_sessions and isinstance(self._states, list)):
            return []
        first = {self._states[index]: index for index in sorted(self._failures, reverse=True)}
        return [i for i, state in enumerate(self._states) if i > first.get(state, self._count)]

    def _run_until_interrupted(self, streamed: list[int]) -> bool:
        """If a handler of Ctrl-C does not raise, the requests in flight have to begin again."""
        taken = [0] * len(streamed)
        ended_before = int(self._has_ended.sum()) if self._progress else 0

        def stream_new_step(index: int) -> None:
            taken[index] += 1
            if taken[index] > streamed[index]:
                streamed[index] += 1
                self._stream(index)

        return self._version.native.map(
            self._entry.index,
            self._states,
            self._inputs + self._outputs,
            self._has_ended,
            min(int(self._options.max_steps or 0), 2**63),
            self._options.deadline,
            self._note_failure,
            stream_new_step if self._options.on_step else None,
            (lambda ended: self._report(ended_before + ended)) if self._progress else None,
        )

    def _run_in_order(self) -> None:
        """Stops at a failure, since each later request was meant for the state after that one."""
        next_report = 0
        for index in range(self._count):
            now = time.monotonic_ns()
            if now >= next_report:
                self._report(index)
                next_report = now + PROGRESS_NS
            self._has_timed_out = 0 < self._options.deadline <= now
            if self._has_timed_out or not self._call(index):
                break
            self._stream(index)

    def _call(self, index: int) -> bool:
        state = self._states[index] if isinstance(self._states, list) else self._states
        # A call that is stopped would leave state that is in place half changed.
        deadline = 0 if self._version.must_finish else self._options.deadline
        leaves = tuple(row(stack, index) for stack in self._inputs)
        try:
            outputs = self._version.native.call(self._entry.index, state, leaves, deadline)
        except DeadlineError:
            self._has_timed_out = True
            return False
        except CallError as error:
            self._failures[index], self._has_ended[index] = error, True
            return False
        for stack, output in zip(self._outputs, outputs, strict=True):
            row(stack, index)[...] = output
        self._has_ended[index] = True
        return True

    def results(self) -> Any:
        results = self._entry.build(self._outputs)
        if not self._failures and not self._has_timed_out:
            return results
        error = (MapDeadlineError if self._has_timed_out else MapError)(self._summary())
        error.results, error.failures = results, dict(sorted(self._failures.items()))
        error.succeeded = self._has_ended
        error.succeeded[list(self._failures)] = False
        raise error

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
            which = "after a failure of their session" if self._broken_sessions else "after it"
            parts.append(f"the {unfinished} {which} did not run")
        return "; ".join(parts)

    def _output_of(self, index: int) -> Any:
        return self._entry.build([row(stack, index).copy() for stack in self._outputs])

    def _note_failure(self, index: int, status: str, message: bytes) -> bool:
        """Returns whether the map goes on."""
        if not isinstance(self._states, list):
            self._is_stopped = self._entry.writes_state
        elif self._states[index] in self._broken_sessions:
            return True
        elif self._entry.uses_state:
            self._broken_sessions.add(self._states[index])
        self._failures[index] = (
            step_limit(message, self._output_of(index))
            if status == "limit"
            else from_native(status, message)
        )
        return not self._is_stopped

    def _stream(self, index: int) -> None:
        if self._options.on_step:
            self._options.on_step(index, self._output_of(index))

    def _report(self, ended: int) -> None:
        if self._progress:
            self._progress(ended, self._count)
