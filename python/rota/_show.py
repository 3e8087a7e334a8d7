"""Reading the latest whole frame of a program from a server's show region."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Any, Literal, Self

from numpy.typing import NDArray

from rota import _native, _ports
from rota._checks import to_deadline, to_path, to_whole
from rota._errors import Error, InputError, LoadError, StoppedError

_NO_MACHINE = 255


@dataclasses.dataclass(frozen=True, eq=False)
class Frame:
    """A whole frame, with arrays of its own. docs/show.md explains the fields."""

    outputs: dict[str, NDArray[Any]] = dataclasses.field(repr=False)
    sequence: int
    epoch: int
    number: int
    mode: Literal["local", "pin", "split"]
    alone: bool
    owner: int | None
    renderers: tuple[int, ...]
    wait_seconds: float
    shown_at: float


class Show:
    """The show region at `path`, which is STATE_DIR/show/NAME. `outputs` describes its frames.

    Any thread may read it. Iterating gives the latest frame, and then each newer one that there is
    time for, until the writer has gone.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        encoded = to_path(path)
        try:
            native = _native.Show(encoded)
            described = native.describe()
        except Error as error:
            raise LoadError(str(error)) from None
        except UnicodeDecodeError:
            raise LoadError(f"{path}: the show region is damaged: a name is not UTF-8") from None
        self._native: _native.Show | None = native
        self.outputs = _ports.as_ports(described)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Lets the region go. Reads raise StoppedError from now on, even those that wait."""
        self._native = None

    def read(self, after: int = 0, timeout: float | None = None) -> Frame:
        """The latest frame, once its sequence is above `after`.

        Raises DeadlineError after `timeout` seconds, or StoppedError if there is no such frame and
        the writer has gone: open the path again then.
        """
        after, deadline = to_whole("after", after, 0, 2**64 - 1), to_deadline(timeout)
        arrays = [_ports.maker(port)() for port in self.outputs]
        info = None
        while info is None:
            native = self._native
            if native is None:
                raise StoppedError("the show has been closed")
            try:
                info = native.read(arrays, after, deadline)
            except InputError as error:  # the arguments are right, so it is damage
                raise LoadError(str(error)) from None
        sequence, epoch, number, mode, alone, owner, renderers, wait_ns, shown_at = info
        return Frame(
            outputs={port.name: array for port, array in zip(self.outputs, arrays, strict=True)},
            sequence=sequence,
            epoch=epoch,
            number=number,
            mode=mode,
            alone=alone,
            owner=None if owner == _NO_MACHINE else owner,
            renderers=tuple(renderers),
            wait_seconds=wait_ns / 1e9,
            shown_at=shown_at / 1e9,
        )

    def __iter__(self) -> Iterator[Frame]:
        after = 0
        with contextlib.suppress(StoppedError):
            while True:
                frame = self.read(after)
                after = frame.sequence
                yield frame
