"""How export words its errors and warnings."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import traceback
import warnings
from collections.abc import Iterator

from rota._errors import ExportError

_PACKAGE = os.path.dirname(__file__) + os.sep


def warn(message: str) -> None:
    """Gives the line of the user's call into Rota, however deep the caller is."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    ours = itertools.takewhile(lambda file: file.startswith(_PACKAGE), files)
    warnings.warn(message, stacklevel=1 + sum(1 for _ in ours))


@contextlib.contextmanager
def labelled(label: str) -> Iterator[None]:
    """Begins an ExportError's message with the label, such as the name of an entry."""
    try:
        yield
    except ExportError as error:
        if not label:
            raise
        raise ExportError(f"{label}{error}") from error.__cause__


@contextlib.contextmanager
def reporting_trace_errors(what: str = "trace the function") -> Iterator[None]:
    try:
        yield
    except ExportError:
        raise
    except Exception as error:
        raise ExportError(f"JAX cannot {what}: {type(error).__name__}: {error}") from error
