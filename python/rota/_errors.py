"""The exceptions that Rota raises."""

from typing import Any


class Error(Exception):
    """Any failure in Rota."""


class ExportError(Error):
    """A function cannot become a program."""


class LoadError(Error):
    """A program file or a show region is missing or damaged, or cannot run here."""


class InputError(Error, ValueError):
    """An argument has the wrong structure, shape, type or range."""


class UnknownNameError(InputError, KeyError):
    """No entry, parameter or piece of state has the name."""

    __str__ = Exception.__str__  # KeyError's own would quote the message


class CallError(Error):
    """A kernel or a step reported a failure."""


class DeadlineError(CallError, TimeoutError):
    """A call ran out of time."""


class CrashError(CallError):
    """The worker died during the call. Another takes its place."""


class OutOfMemoryError(CallError, MemoryError):
    """Memory ran out, or the worker passed its limit."""


class StoppedError(CallError):
    """The program is stopped, or has failed for good."""


class StepLimitError(CallError):
    """A request was not done at its limit of steps. `result` is the output of its last."""

    result: Any


class MapError(CallError):
    """Some requests of a map did not succeed.

    `results` is what the map would have returned, and is right wherever the bool array `succeeded`
    is true. `failures` has the error of each request that failed, by its index. One that is in
    neither did not get to its end.
    """

    results: Any
    succeeded: Any
    failures: dict[int, Error]


class MapDeadlineError(MapError, DeadlineError):
    """A map ran out of time."""


for _kind in (
    Error,
    ExportError,
    LoadError,
    InputError,
    UnknownNameError,
    CallError,
    DeadlineError,
    CrashError,
    OutOfMemoryError,
    StoppedError,
    StepLimitError,
    MapError,
    MapDeadlineError,
):
    _kind.__module__ = "rota"

_BY_STATUS: dict[str, type[Error]] = {
    "invalid": InputError,
    "failed": CallError,
    "expired": DeadlineError,
    "crashed": CrashError,
    "no memory": OutOfMemoryError,
    "closed": StoppedError,
    "cancelled": StoppedError,
}


def from_native(status: str, message: bytes) -> Error:
    """The exception for a `rota_error`."""
    return _BY_STATUS.get(status, Error)(message.decode(errors="replace"))


def step_limit(message: bytes, result: Any) -> StepLimitError:
    error = StepLimitError(message.decode())
    error.result = result
    return error
