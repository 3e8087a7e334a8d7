"""The error for a function that cannot take any size."""

from __future__ import annotations

import linecache
import os
import sysconfig
from collections.abc import Iterable, Sequence

import jax
import numpy as np

import rota
from rota._errors import ExportError

Frame = tuple[str, int]  # a file and a line

_JAX = os.path.dirname(jax.__file__) + os.sep
_NOT_USERS = (_JAX, *(os.path.dirname(str(m.__file__)) + os.sep for m in (np, rota)), "<frozen")
_PACKAGES = f"{os.sep}site-packages{os.sep}"
_STANDARD = sysconfig.get_path("stdlib") + os.sep


def is_in_jax(file: str) -> bool:
    return file.startswith(_JAX)


def source_line(frames: Iterable[Frame]) -> str:
    """The innermost of `frames` that is the user's own, or else a library's other than JAX."""
    outside = [frame for frame in frames if not frame[0].startswith(_NOT_USERS)]
    own = [f for f in outside if _PACKAGES not in f[0] and not f[0].startswith(_STANDARD)]
    for file, line in own or [frame for frame in outside if _PACKAGES in frame[0]]:
        code = linecache.getline(file, line).strip()
        return f"{file}:{line}" + (f": {code}" if code else "")
    return ""


class Refused(ExportError):
    """The function cannot be padded. Exact sizes need no padding, so they always work."""

    def __init__(self, cause: str, line: str, names: Sequence[str]) -> None:
        super().__init__(cause, line, names)

    def __str__(self) -> str:
        cause, line, names = self.args
        sizes = ", ".join(f'"{name}": (8, 16)' for name in names)
        place = f"\n  at {line}" if line else ""
        return f"{cause}{place}\nList the exact sizes to compile for, such as sizes={{{sizes}}}"


class NoRuleError(Exception):
    """A rule does not cover this use of its operation. The text ends "OPERATION has no rule"."""
