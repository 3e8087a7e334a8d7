"""The bar that `Program.map` and export draw on standard error."""

from __future__ import annotations

import contextlib
import io
import itertools
import sys
import time
from collections.abc import Callable, Iterator

WIDTH = 30
LOG_SECONDS = 10.0  # between lines, where they cannot be drawn over


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02}"


class Bar:
    """Call it with the number of jobs that have ended, and the number in all."""

    def __init__(self, label: str = "") -> None:
        self._label = f"{label} " if label else ""
        self._stream = sys.stderr or io.StringIO()  # a daemon may have none
        # A notebook is no terminal, but it too draws a line over the last.
        self._redraws = self._stream.isatty() or "ipykernel" in sys.modules
        self._began = self._logged = time.monotonic()
        self._unsent = ""

    def __call__(self, ended: int, count: int) -> None:
        now = time.monotonic()
        elapsed = now - self._began
        filled = WIDTH * ended // count if count else WIDTH
        line = f"{self._label}[{'#' * filled:.<{WIDTH}}] {ended}/{count} in {_clock(elapsed)}"
        if 0 < ended < count:
            line += f", {_clock(elapsed * (count - ended) / ended)} to go"
        if self._redraws:
            self._write(f"\r{line:{len(self._label) + WIDTH + 45}}")
        elif now - self._logged >= LOG_SECONDS:
            self._write(f"{line}\n")
            self._logged, self._unsent = now, ""
        else:
            self._unsent = f"{line}\n"

    def close(self) -> None:
        self._write("\n" if self._redraws else self._unsent)

    def _write(self, text: str) -> None:
        # A log's reader that has gone away is no reason to lose the results.
        with contextlib.suppress(OSError):
            self._stream.write(text)
            self._stream.flush()


@contextlib.contextmanager
def counting(label: str, count: int) -> Iterator[Callable[[], None]]:
    """Gives a function to call as each job ends. Only a terminal gets a bar, and for one job
    not even that."""
    if count < 2 or not (sys.stderr and sys.stderr.isatty()):
        yield lambda: None
        return
    bar, ended = Bar(label), itertools.count(1)
    bar(0, count)
    with contextlib.closing(bar):
        yield lambda: bar(next(ended), count)
