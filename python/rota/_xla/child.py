"""A Python process that answers one pickled request after another, and ends when its input does."""

from __future__ import annotations

import atexit
import contextlib
import importlib.metadata
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rota._errors import ExportError


class XlaError(ExportError):
    """XLA failed, or took its process with it."""


class _Process:
    def __init__(
        self, command: list[str], variables: Mapping[str, str], preload: Path | None
    ) -> None:
        self.command = command
        path = os.pathsep.join(filter(None, sys.path))
        environment = {**os.environ, "JAX_PLATFORMS": "cpu", "PYTHONPATH": path, **variables}
        with contextlib.ExitStack() as opened, contextlib.ExitStack() as undo:
            fds = [opened.enter_context(preload.open("rb")).fileno()] if preload else []
            for fd in fds:  # by descriptor, since LD_PRELOAD cannot hold a path with a space in it
                environment["LD_PRELOAD"] = f"/proc/self/fd/{fd} {os.environ.get('LD_PRELOAD', '')}"
            self._log = undo.enter_context(tempfile.TemporaryFile())
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", *command],
                env=environment,
                pass_fds=fds,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                process_group=0,  # Ctrl-C is for the parent to handle
            )
            undo.pop_all()

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: object) -> object:
        assert self._process.stdin and self._process.stdout
        pickle.dump(request, self._process.stdin, pickle.HIGHEST_PROTOCOL)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def explain_end(self) -> str:
        status = self._process.wait()
        if status == -signal.SIGALRM:
            return "did not end in time"
        self._log.seek(0)
        last_words = self._log.read()[-2000:].decode(errors="replace").strip()
        how = f"died ({signal.strsignal(-status)})" if status < 0 else f"ended with status {status}"
        return f"{how}:\n{last_words}" if last_words else how

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(BrokenPipeError), self._process, self._log:
            pass


class Child:
    """Runs a module that calls `serve`. It starts when it is needed, and is kept for the next time.

    `name` is for messages. Any thread may ask; they take turns.
    """

    def __init__(
        self, name: str, module: str, variables: Mapping[str, str], preload: Path | None = None
    ) -> None:
        self._name, self._module = name, module
        self._variables, self._preload = variables, preload
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        atexit.register(self.close)

    def _forget(self) -> None:
        self._lock = threading.RLock()
        self._process: _Process | None = None

    def close(self) -> None:
        if self._process:
            self._process.close()
        self._process = None

    def start(self, *arguments: str) -> _Process:
        """One that was started with other arguments is replaced."""
        command = [self._module, *arguments]
        with self._lock:
            if self._process and not (
                self._process.command == command and self._process.is_alive()
            ):
                self.close()
            try:
                self._process = self._process or _Process(command, self._variables, self._preload)
            except OSError as error:
                raise ExportError(f"{self._name} cannot be started: {error}") from None
            return self._process

    def ask(self, request: tuple[Any, ...], *arguments: str) -> Any:
        """Raises ExportError if the child does, or if it dies."""
        with self._lock:
            process = self.start(*arguments)
            try:
                try:
                    answer = process.ask(request)
                except (BrokenPipeError, EOFError, pickle.UnpicklingError):
                    raise XlaError(f"{self._name} {process.explain_end()}") from None
            except BaseException:  # its answer may still be on the way
                self.close()
                raise
        if isinstance(answer, ExportError):
            raise answer
        return answer


def _answer(function: Callable[..., object], request: tuple[Any, ...]) -> object:
    try:
        return function(*request)
    except ExportError as error:
        return error
    except Exception:
        version = importlib.metadata.version("jaxlib")
        return ExportError(f"the exporter failed with jaxlib {version}:\n{traceback.format_exc()}")


def serve(function: Callable[..., object]) -> None:
    """The child's side. A request is the function's arguments."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with contextlib.suppress(EOFError):
        while True:
            # Neither is kept while the child is idle, since they may hold a model's weights.
            pickle.dump(
                _answer(function, pickle.load(sys.stdin.buffer)), answers, pickle.HIGHEST_PROTOCOL
            )
            answers.flush()
