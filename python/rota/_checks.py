"""Checks of options: paths, timeouts and whole numbers."""

from __future__ import annotations

import numbers
import os
import time
from typing import Any

from rota._errors import InputError, LoadError

Path = str | os.PathLike[str]
Source = Path | bytes


def to_path(path: Path) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected a path, got {type(path).__name__}")
    if b"\0" in os.fsencode(path):
        raise LoadError(f"{path!r}: a path cannot hold a null character")
    return os.fsencode(path)


def read_source(path: Source) -> tuple[bytes, bool]:
    """A path or a program's bytes, and whether it is a path."""
    if isinstance(path, bytes | bytearray | memoryview):
        return bytes(path), False
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected a path or bytes, got {type(path).__name__}")
    return to_path(path), True


def to_deadline(timeout: float | None) -> int:
    """As by time.monotonic_ns, or 0 for none."""
    if timeout is None:
        return 0
    if not (isinstance(timeout, float | numbers.Real) and timeout >= 0):
        raise InputError(f"the timeout must be 0 or more seconds, not {timeout!r}")
    return time.monotonic_ns() + int(min(timeout, 1e9) * 1e9)


def to_whole(name: str, value: Any, least: int, most: int) -> int:
    if value is None:
        return 0
    if not (isinstance(value, numbers.Integral) and least <= int(value) <= most):
        raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return int(value)
