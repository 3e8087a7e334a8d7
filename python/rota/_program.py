"""Calling programs."""

from __future__ import annotations

import numbers
import os
from typing import Any

from rota import _map, _ports, _progress
from rota._errors import InputError, LoadError
from rota._native import Program as NativeProgram
from rota._ports import Port
from rota._trees import LEAF
from rota._version import Version

Source = str | os.PathLike[str] | bytes


def read_source(path: Source) -> tuple[bytes, bool]:
    """A path or a program's bytes, and whether it is a path."""
    if isinstance(path, bytes | bytearray | memoryview):
        return bytes(path), False
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected a path or bytes, got {type(path).__name__}")
    if b"\0" in os.fsencode(path):
        raise LoadError(f"{path!r}: a path cannot hold a null character")
    return os.fsencode(path), True


def to_nanoseconds(timeout: float | None) -> int | None:
    if timeout is None:
        return None
    if not (isinstance(timeout, numbers.Real) and timeout >= 0):
        raise InputError(f"the timeout must be 0 or more seconds, not {timeout!r}")
    return int(min(timeout, 1e9) * 1e9)


class Program:
    """A loaded program. Call it as you would the function that was exported. An iterative one runs
    until the request is done, and gives its last output.

    Any number of threads may call it at once. If it has state, their calls take turns.
    """

    def __init__(self, native: NativeProgram) -> None:
        self._version = Version(native)

    @property
    def _native(self) -> NativeProgram:
        return self._version.native

    def _copy_state(self, native: NativeProgram, arrays: list[Any], inwards: bool) -> None:
        native.copy_state(arrays, inwards)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        version = self._version
        entry = version.main or version.entry(None)
        if kwargs or len(args) != entry.leaf_arguments:
            args = entry.leaves(args, kwargs)
        outputs = version.call(entry.index, args, None)
        result = entry.result
        return outputs[0] if result.kind == LEAF else result.build(iter(outputs))

    def call(
        self, /, *args: Any, entry: str | None = None, timeout: float | None = None, **kwargs: Any
    ) -> Any:
        """Calls the named entry. After `timeout` seconds it stops between steps or in a loop, with
        the state as it was, and raises DeadlineError."""
        nanoseconds = to_nanoseconds(timeout)
        version = self._version
        chosen = version.entry(entry)
        return chosen.result.build(
            iter(version.call(chosen.index, chosen.leaves(args, kwargs), nanoseconds))
        )

    def map(
        self,
        /,
        *args: Any,
        progress: bool | _map.Progress | None = False,
        timeout: float | None = None,
        max_steps: int | None = None,
        on_step: _map.OnStep | None = None,
        **kwargs: Any,
    ) -> Any:
        """Runs many requests, batched. Every leaf of the arguments, and of the result, has a
        leading axis for them. An iterative program gives each one's last output. With state, they
        are calls in order, which stop at the first that fails.

        `progress` is True for a bar on standard error, or is called with the number of requests
        that have ended and the number in all. `on_step(index, output)` is called after each step
        of each request. `max_steps` lowers the program's own limit.

        If any request fails, or `timeout` seconds pass, a MapError carries what there is.
        """
        nanoseconds = to_nanoseconds(timeout)
        if max_steps is not None and not (
            isinstance(max_steps, numbers.Integral) and max_steps > 0
        ):
            raise InputError(f"max_steps must be a whole number above 0, not {max_steps!r}")
        if not (on_step is None or callable(on_step)):
            raise InputError(f"on_step must be a function, not {on_step!r}")
        if not (progress is None or isinstance(progress, bool) or callable(progress)):
            raise InputError(f"progress must be True, False or a function, not {progress!r}")
        version = self._version
        request = version.entry(None)
        stacks = _map.stack_inputs(request.inputs, request.leaves(args, kwargs))
        bar = _progress.Bar() if progress is True else None
        report = progress if callable(progress) else bar
        job = _map.Job(
            stacks, len(stacks[0]), request.outputs, request.result, nanoseconds, on_step, report
        )
        try:
            if version.kind in ("stateful", "frames"):
                job.run_in_order(version.native, request.index, version.must_finish)
            else:
                job.run_batched(version.native, min(int(max_steps or 0), 2**63))
        finally:
            if bar:
                bar.close()
        return job.results()

    @property
    def kind(self) -> str:
        """One of "function", "stateful", "iterative" and "frames"."""
        return self._version.kind

    @property
    def batch_sizes(self) -> tuple[int, ...]:
        """The numbers of requests that a step can take."""
        return self._version.batch_sizes

    @property
    def entries(self) -> tuple[str, ...]:
        """The names of the entries. An exported function has one, "main"."""
        return tuple(self._version.entries)

    @property
    def inputs(self) -> tuple[Port, ...]:
        """A request's inputs, in the order that C passes them."""
        return self._version.entry(None).inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        """A request's outputs, in the order that C receives them."""
        return self._version.entry(None).outputs

    @property
    def state(self) -> Any:
        """A copy of the state, or None if the program has none. Assign to it to replace it."""
        version = self._version
        arrays = [_ports.maker(port)() for port in version.state_ports]
        if arrays:
            self._copy_state(version.native, arrays, False)
        return version.state.build(iter(arrays))

    @state.setter
    def state(self, value: Any) -> None:
        version = self._version
        leaves: list[Any] = []
        version.state.flatten(value, leaves, "state")
        pairs = zip(version.state_ports, leaves, strict=True)
        if arrays := [_ports.convert(port, leaf, "state") for port, leaf in pairs]:
            self._copy_state(version.native, arrays, True)

    def reset(self) -> None:
        """Puts back the initial state."""
        if self._version.state_ports:
            self._native.reset()

    def stats(self) -> dict[str, Any]:
        """The numbers of "calls", "failures", "instances" and "threads". Each request of a map is
        a call. A program with batch sizes also has the "steps" of its batches, and their
        "mean_batch"."""
        return self._native.stats()

    def __repr__(self) -> str:
        return f"<rota.{type(self).__name__} {self._version.describe()}>"
