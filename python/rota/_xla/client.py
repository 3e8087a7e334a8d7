"""Asks the two children: one compiles a module, and the other runs one as jax.jit would."""

from __future__ import annotations

import importlib.metadata
import platform
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from rota import _native
from rota._errors import ExportError
from rota._manifest import Compiled, Signature
from rota._xla import levels
from rota._xla.child import Child, XlaError

# Workgroup counts are fixed at compile time, so they are chosen for a larger machine than this.
PLANNED_THREADS = 32

# It shows the compiler that many CPUs.
PRELOAD = Path(_native.__file__).with_name("libmany_cpus.so")

# The series of jaxlib at the ends of what scripts/test-jax has passed on.
OLDEST_TESTED, NEWEST_TESTED = (0, 9), (0, 12)


_compiler = Child(
    "the compiler", "rota._xla.compiler", {"PJRT_NPROC": str(PLANNED_THREADS)}, PRELOAD
)
_jit = Child("jax.jit", "rota._xla.reference", {})


# LAPACK's routines whose vectors are right with either sign.
FREE_SIGNS = r"lapack_[sdcz](gesdd|gesvd|syevd|heevd|geev|gees)"


class Trial(NamedTuple):
    """How to run a module in JAX."""

    is_precise: bool = False  # sums are taken in f64, and by none of XLA's libraries
    nudge: int = 0  # arguments and the terms of sums move by this many roundings
    seed: int = 0
    only_products: bool = False  # other sums keep their types, as they do in a program
    seconds: int = 0  # after which it is given up; 0 for never


def start_jax() -> None:
    """Lets the child for `run_in_jax` get ready meanwhile."""
    _jit.start()


def run_in_jax(module: str, arrays: Sequence[NDArray[Any]], trial: Trial) -> list[NDArray[Any]]:
    """Raises ExportError if JAX fails, crashes or does not end."""
    return list(_jit.ask((module, arrays, trial)))


def _warn_if_untested(version: str) -> None:
    if not OLDEST_TESTED <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= NEWEST_TESTED:
        warnings.warn(
            f"Rota has not been tested with jaxlib {version}; the self-check still applies",
            stacklevel=5,
        )


def compile_module(
    module: str | bytes, signature: Signature | None, cpu: str | None, interruptible: bool
) -> Compiled:
    """Compiles StableHLO for the level that `cpu` names. With no signature it has its own."""
    if platform.machine() != "x86_64":
        raise ExportError(f"export works on x86-64 only, and this machine is {platform.machine()}")
    _warn_if_untested(importlib.metadata.version("jaxlib"))
    level = levels.choose(cpu)
    request = (module, signature, bool(interruptible))
    try:
        answer: Compiled = _compiler.ask(request, level.name)
    except XlaError:
        # A loop that `polling` outlines may keep what XLA would have dropped, and no kernel can do.
        answer = _compiler.ask((*request, False), level.name)
    for warning in answer.warnings:
        warnings.warn(warning, stacklevel=4)
    if beyond := level.beyond(answer.image.features):
        raise ExportError(
            f"XLA cannot be kept to {level.name}: it uses {', '.join(beyond)}. Try cpu='native'"
        )
    return answer
