"""Lets a test name a line of its own by a comment, rather than by a number."""

import inspect
from pathlib import Path


def line_of(fn, mark="here"):
    """As "file.py:12", for the line of the function that ends with "# mark"."""
    fn = inspect.unwrap(fn)
    lines, first = inspect.getsourcelines(fn)
    (offset,) = (index for index, text in enumerate(lines) if text.rstrip().endswith(f"# {mark}"))
    return f"{Path(inspect.getsourcefile(fn)).name}:{first + offset}"
