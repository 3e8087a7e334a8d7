"""Starts the compiling child, and keeps it for the next export."""

from __future__ import annotations

import atexit
import contextlib
import importlib.metadata
import os
import pickle
import platform
import re
import subprocess
import sys
import tempfile
import threading
import warnings
from pathlib import Path

from rota import _native
from rota._errors import ExportError
from rota._manifest import Compiled, Signature
from rota._xla import levels

# Workgroup counts are fixed at compile time, so they are chosen for a larger machine than this.
PLANNED_THREADS = 32

# It shows the compiler that many CPUs.
PRELOAD = Path(_native.__file__).with_name("libmany_cpus.so")

# The series of jaxlib at the ends of what scripts/test-jax has passed on.
OLDEST_TESTED, NEWEST_TESTED = (0, 9), (0, 12)


def _environment(preload: int) -> dict[str, str]:
    return os.environ | {
        "JAX_PLATFORMS": "cpu",
        "PJRT_NPROC": str(PLANNED_THREADS),
        # By descriptor, since LD_PRELOAD cannot hold a path with a space in it.
        "LD_PRELOAD": f"/proc/self/fd/{preload} {os.environ.get('LD_PRELOAD', '')}",
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
    }


class _Child:
    """Answers one pickled request after another, and ends when its input does."""

    def __init__(self, level: str) -> None:
        self._level = level
        with PRELOAD.open("rb") as preload, contextlib.ExitStack() as undo:
            self._log = undo.enter_context(tempfile.TemporaryFile())
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "rota._xla.compiler", level],
                env=_environment(preload.fileno()),
                pass_fds=[preload.fileno()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                process_group=0,  # Ctrl-C is for the parent to handle
            )
            undo.pop_all()

    def is_usable(self, level: str) -> bool:
        return level == self._level and self._process.poll() is None

    def ask(self, request: object) -> object:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (BrokenPipeError, EOFError):
            status = self._process.wait()
            self._log.seek(0)
            last_words = self._log.read()[-2000:].decode(errors="replace")
            raise ExportError(f"the compiler ended with status {status}:\n{last_words}") from None

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(BrokenPipeError), self._process, self._log:
            pass


class _Compiler:
    def __init__(self) -> None:
        self.forget()
        os.register_at_fork(after_in_child=self.forget)
        atexit.register(self.close)

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._child: _Child | None = None

    def close(self) -> None:
        if self._child:
            self._child.close()
        self._child = None

    def ask(self, level: str, request: object) -> object:
        with self._lock:
            if self._child and not self._child.is_usable(level):
                self.close()
            try:
                self._child = self._child or _Child(level)
            except OSError as error:
                raise ExportError(f"the compiler cannot be started: {error}") from None
            try:
                return self._child.ask(request)
            except BaseException:  # its answer may still be on the way
                self.close()
                raise


_compiler = _Compiler()


def _warn_if_untested(version: str) -> None:
    if not OLDEST_TESTED <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= NEWEST_TESTED:
        warnings.warn(
            f"Rota has not been tested with jaxlib {version}; the self-check still applies",
            stacklevel=5,
        )


def compile_module(
    module: str, signature: Signature | None, cpu: str | None, interruptible: bool
) -> Compiled:
    """Compiles StableHLO text for the level that `cpu` names. With no signature it has its own."""
    if platform.machine() != "x86_64":
        raise ExportError(f"export works on x86-64 only, and this machine is {platform.machine()}")
    _warn_if_untested(importlib.metadata.version("jaxlib"))
    level = levels.choose(cpu)
    answer = _compiler.ask(level.name, (module, signature, bool(interruptible)))
    if isinstance(answer, ExportError):
        raise answer
    assert isinstance(answer, Compiled)
    for warning in answer.warnings:
        warnings.warn(warning, stacklevel=4)
    if beyond := level.beyond(answer.image.features):
        raise ExportError(
            f"XLA cannot be kept to {level.name}: it uses {', '.join(beyond)}. Try cpu='native'"
        )
    return answer
