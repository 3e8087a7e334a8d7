"""Python processes that answer one pickled request after another, and end when their input does."""

from __future__ import annotations

import atexit
import collections
import contextlib
import gc
import importlib.metadata
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rota._errors import ExportError
from rota._xla import messages

Request = tuple[Any, ...]

# About what a process takes to import JAX. Another is started only for more work than that.
START_SECONDS = 1.5
# How often that is weighed, while all processes are busy.
_WEIGHING_MS = 250


class XlaError(ExportError):
    """XLA failed, or took its process with it."""


class _Process:
    def __init__(
        self, command: list[str], variables: Mapping[str, str], preload: Path | None
    ) -> None:
        self.command = command
        self.is_ready = False  # it has said so
        self.is_busy = False
        self.asked_at = 0.0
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

    def fileno(self) -> int:
        assert self._process.stdout
        return self._process.stdout.fileno()

    def send(self, request: Request) -> None:
        assert self._process.stdin
        self.is_busy, self.asked_at = True, time.monotonic()
        with contextlib.suppress(BrokenPipeError):  # `receive` finds that it has ended
            messages.send(request, self._process.stdin)

    def receive(self) -> object:
        assert self._process.stdout
        answer = messages.receive(self._process.stdout)
        self.is_ready, self.is_busy = True, False
        return answer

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


def _readable(processes: Iterable[_Process], milliseconds: int | None) -> _Process | None:
    by_fd = {process.fileno(): process for process in processes}
    poll = select.poll()
    for fd in by_fd:
        poll.register(fd, select.POLLIN)
    return next((by_fd[fd] for fd, _ in poll.poll(milliseconds)), None)


class Children:
    """Runs a module that calls `serve`, in as many processes as the work is worth. One is kept for
    the next time.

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
        self._processes: list[_Process] = []

    def _end(self, processes: Iterable[_Process]) -> None:
        for process in list(processes):
            self._processes.remove(process)
            process.close()

    def close(self) -> None:
        self._end(self._processes)

    def close_unless_in_use(self) -> None:
        if self._lock.acquire(blocking=False):
            try:
                self.close()
            finally:
                self._lock.release()

    def idle(self) -> list[_Process]:
        """Those that are ready come first."""
        idle = (process for process in self._processes if not process.is_busy)
        return sorted(idle, key=lambda process: not process.is_ready)

    def add(self, arguments: Sequence[str]) -> None:
        try:
            process = _Process([self._module, *arguments], self._variables, self._preload)
        except OSError as error:
            raise ExportError(f"{self._name} cannot be started: {error}") from None
        self._processes.append(process)

    def start(self, *arguments: str) -> None:
        """Has a process get ready. One that was started with other arguments is replaced."""
        command = [self._module, *arguments]
        with self._lock:
            self._end(p for p in self.idle() if p.command != command or not p.is_alive())
            if not self.idle():
                self.add(arguments)

    def receive(self, process: _Process) -> object:
        """Its answer, or the error that explains its end."""
        try:
            return process.receive()
        except (EOFError, pickle.UnpicklingError):
            error = XlaError(f"{self._name} {process.explain_end()}")
            self._end([process])
            return error

    def ask(self, request: Request, *arguments: str) -> Any:
        """Raises ExportError if the child does, or if it dies."""
        answers: list[object] = []
        self.ask_all([lambda: request], lambda *taken: answers.append(taken[-1]), 1, *arguments)
        if isinstance(answers[0], ExportError):
            raise answers[0]
        return answers[0]

    def ask_all(
        self,
        makers: Sequence[Callable[[], Request]],
        take: Callable[[int, Request, object], None],
        most: int,
        *arguments: str,
    ) -> None:
        """Makes each request while up to `most` processes work on earlier ones. Gives `take` its
        index, the request and the answer, which may be an ExportError, in any order. If anything
        raises, no process goes on working."""
        with self._lock:
            turn = _Turn(self, makers, most, arguments)
            try:
                self.start(*arguments)
                while turn.unsent or turn.sent:
                    if answered := turn.advance():
                        take(*answered)
            finally:
                self._end(process for process in turn.sent if process in self._processes)
                self._end(self.idle()[1:])


class _Turn:
    """The requests of one `ask_all`. It uses no threads, so Ctrl-C reaches whatever it is doing."""

    def __init__(
        self,
        children: Children,
        makers: Sequence[Callable[[], Request]],
        most: int,
        arguments: Sequence[str],
    ) -> None:
        self._children, self._most, self._arguments = children, most, arguments
        self.unsent = collections.deque(enumerate(makers))
        self.sent: dict[_Process, tuple[int, Request]] = {}
        self._next: Request | None = None  # the first of `unsent`, once it is made
        self._seconds: list[float] = []  # that each answer took

    def _wanted(self) -> int:
        """How many processes the work that is left would repay."""
        ages = [time.monotonic() - process.asked_at for process in self.sent]
        pace = max([sum(self._seconds) / max(len(self._seconds), 1), *ages])
        repaid = 1 + int(pace * len(self.unsent) / START_SECONDS)
        return min(repaid, self._most, len(self.sent) + len(self.unsent))

    def _grow(self) -> None:
        while (count := len(self.sent) + len(self._children.idle())) < self._wanted():
            try:
                self._children.add(self._arguments)
            except ExportError:
                if count == 0:
                    raise
                self._most = count  # those that there are will do

    def advance(self) -> tuple[int, Request, object] | None:
        """Sends a request, or waits a while for an answer."""
        if self.unsent:
            index, make = self.unsent[0]
            self._next = self._next or make()
            if free := next((p for p in self._children.idle() if p.is_ready), None):
                self.sent[free] = index, self._next
                free.send(self._next)
                self.unsent.popleft()
                self._next = None
                return None
            self._grow()
        starting = [process for process in self._children.idle() if not process.is_ready]
        process = _readable([*self.sent, *starting], _WEIGHING_MS if self.unsent else None)
        if process is None:
            return None
        answer = self._children.receive(process)
        if process in self.sent:
            self._seconds.append(time.monotonic() - process.asked_at)
            return *self.sent.pop(process), answer
        if isinstance(answer, ExportError):
            raise answer
        return None


def _answer(function: Callable[..., object], request: Request) -> object:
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
    messages.send("ready", answers)
    with contextlib.suppress(EOFError):
        while True:
            # Neither is kept while the child is idle, since they may hold a model's weights.
            answer = _answer(function, messages.receive(sys.stdin.buffer))
            gc.collect(0)  # JAX lets go of its arguments only in a collection
            messages.send(answer, answers)
            del answer
