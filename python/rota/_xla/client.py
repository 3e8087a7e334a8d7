"""Asks the two kinds of children: compilers, and one that runs a module as jax.jit would."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from rota import _native, _targets
from rota._errors import ExportError
from rota._manifest import Compiled, Signature
from rota._report import labelled, warn
from rota._targets import Target
from rota._xla import capacity, spilling
from rota._xla.child import Children, Request, XlaError

# Workgroup counts are fixed at compile time, so they are chosen for a larger machine than this.
PLANNED_THREADS = 32

# With more weights than this, idle children are ended, and copies of the weights go to disk.
LARGE_BYTES = 256 << 20

# It shows the compiler that many CPUs.
PRELOAD = Path(_native.__file__).with_name("libmany_cpus.so")

# The series of jaxlib at the ends of what scripts/test-jax has passed on.
OLDEST_TESTED, NEWEST_TESTED = (0, 9), (0, 12)


_compiler = Children(
    "the compiler", "rota._xla.compiler", {"PJRT_NPROC": str(PLANNED_THREADS)}, PRELOAD
)
_jit = Children("jax.jit", "rota._xla.reference", {})


# LAPACK's routines whose vectors are right with either sign.
FREE_SIGNS = r"lapack_[sdcz](gesdd|gesvd|syevd|heevd|geev|gees)"


class Settings(NamedTuple):
    """Those of export's options that the compiler reads."""

    interruptible: bool = False
    straight_line: bool = True
    has_twin: bool = False


class Trial(NamedTuple):
    """How to run a module in JAX."""

    is_precise: bool = False  # sums are taken in f64, and by none of XLA's libraries
    nudge: int = 0  # arguments and the terms of sums move by this many roundings
    seed: int = 0
    only_products: bool = False  # other sums keep their types, as they do in a program
    seconds: int = 0  # after which it is given up; 0 for never


def start(target: Target, runs_jax: bool) -> None:
    """Lets a compiler get ready meanwhile, and the child for `run_in_jax` if that is wanted."""
    _compiler.start(target.name)
    if runs_jax:
        _jit.start()


def stop() -> None:
    """Ends the children that are kept, unless another thread is using them."""
    _compiler.close_unless_in_use()
    _jit.close_unless_in_use()


def make_room(size: int) -> None:
    """Ends idle children, if this process is about to hold that many bytes and they are many."""
    if size > LARGE_BYTES:
        stop()


def run_in_jax(module: str, arrays: Sequence[NDArray[Any]], trial: Trial) -> list[NDArray[Any]]:
    """Raises ExportError if JAX fails, crashes or does not end."""
    if sum(array.nbytes for array in arrays) > LARGE_BYTES and not trial.nudge:  # which writes them
        with contextlib.suppress(spilling.UnreadableError), spilling.spilled(arrays) as spill:
            return list(_jit.ask((module, spill, trial)))
    return list(_jit.ask((module, arrays, trial)))


def _warn_if_untested(version: str) -> None:
    if not OLDEST_TESTED <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= NEWEST_TESTED:
        warn(f"Rota has not been tested with jaxlib {version}; the self-check still applies")


def _accepted(request: Request, answer: Any, target: Target) -> Compiled:
    if isinstance(answer, XlaError):
        # A loop that `polling` outlines may keep what XLA would have dropped, and no kernel can do.
        answer = _compiler.ask((*request, False), target.name)
    if not isinstance(answer, Compiled):
        raise answer
    if beyond := target.beyond(answer.code.features):
        raise ExportError(
            f"XLA cannot be kept to {target.name}: it uses {', '.join(beyond)}. Try cpu='native'"
        )
    return answer


class Job(NamedTuple):
    """A module to compile. Its errors begin with the `label`."""

    lower: Callable[[], tuple[str | bytes, Signature | None]]
    label: str = ""


def compile_modules(
    jobs: Sequence[Job],
    target: Target,
    settings: Settings,
    on_done: Callable[[], None],
) -> list[Compiled]:
    """Compiles them in parallel. Each is lowered when a compiler is nearly free for it. The first
    error stops them all."""
    _warn_if_untested(importlib.metadata.version("jaxlib"))
    results: dict[int, Compiled] = {}

    def make(job: Job) -> Request:
        with labelled(job.label):
            return *job.lower(), settings

    def take(index: int, request: Request, answer: object) -> None:
        with labelled(jobs[index].label):
            results[index] = _accepted(request, answer, target)
        on_done()

    makers = [functools.partial(make, job) for job in jobs]
    _compiler.ask_all(makers, take, capacity.compilers(), target.name)
    compiled = [results[index] for index in range(len(jobs))]
    for warning in dict.fromkeys(warning for each in compiled for warning in each.warnings):
        warn(warning)
    return compiled


def compile_module(module: str | bytes, cpu: _targets.Cpu, interruptible: bool) -> list[Compiled]:
    """Compiles one module of StableHLO, with its own signature, for each target."""
    jobs = [Job(lambda: (module, None))]
    return [
        compile_modules(jobs, target, Settings(interruptible), lambda: None)[0]
        for target in _targets.choose(cpu)
    ]
