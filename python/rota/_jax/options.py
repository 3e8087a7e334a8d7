"""Export's options, and what is refused in them before anything is traced."""

from __future__ import annotations

import dataclasses
import numbers
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import jax

from rota._entry import Entry
from rota._errors import ExportError
from rota._targets import Cpu

# The loader's limits.
MOST_ROWS, MOST_SIZES, MOST_PARTS = 65536, 64, 32
MOST_STEPS = 2**63 - 1
# An invariant entry has steps for each row, so its manifest grows with the size.
MOST_INVARIANT_ROWS = 1024
LONGEST_ENTRY_NAME = 63


@dataclasses.dataclass(frozen=True)
class Options:
    """Those of a whole program: see `rota.export_module`."""

    params: Any = None
    state: Any = None
    sessions: bool = False
    in_place: bool = False
    cpu: Cpu = None
    interruptible: bool = False
    check: bool = True
    place: str | None = None
    quantize: str | None = None
    straight_line: bool = True


def is_count(value: Any, most: int) -> bool:
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    return is_whole and 1 <= int(value) <= most


def require_callable(fn: Any, what: str) -> None:
    if not callable(fn):
        raise ExportError(f"expected {what}, got {type(fn).__name__}")


def _check_place(options: Options, has_parts: bool) -> None:
    place = options.place
    if place is None:
        return
    if not isinstance(place, str) or place not in ("pin", "split"):
        raise ExportError(f'place= must be "pin" or "split", not {place!r:.60}')
    if has_parts:
        return
    if place == "split":
        raise ExportError('place="split" shares out the parts of a frame: use export_frames')
    if not jax.tree.leaves(options.state):
        raise ExportError('place="pin" keeps state on one machine, so it goes with state=')


def check_options(options: Options, has_parts: bool = False) -> None:
    if options.in_place and options.state is None and not has_parts:
        raise ExportError("in_place=True goes with state=")
    if options.sessions and not jax.tree.leaves(options.state):
        raise ExportError("sessions=True gives each client its own state, so it goes with state=")
    _check_place(options, has_parts)


def _check_name_length(name: str) -> None:
    if len(name) > LONGEST_ENTRY_NAME:
        raise ExportError(
            f'the name "{name:.20}..." is past the limit of {LONGEST_ENTRY_NAME} characters'
        )


def check_added_names(added: Iterable[str], others: Collection[str]) -> None:
    for name in added:
        _check_name_length(name)
        if name in others:
            raise ExportError(f'derivatives= adds the entry "{name}": give the other a new name')


def read_entries(entries: Any) -> dict[str, Entry]:
    if not isinstance(entries, Mapping) or not entries:
        raise ExportError(
            f'expected a dict of entries, such as {{"step": rota.Entry(step, x)}}, '
            f"not {entries!r:.60}"
        )
    for name, entry in entries.items():
        if not (isinstance(name, str) and re.fullmatch(r"\w[\w-]*", name, re.ASCII)):
            raise ExportError(
                f"{name!r:.80} cannot name an entry. It is served as the model PROGRAM.ENTRY, so "
                'use only ASCII letters, digits, "_" and, after the first, "-"'
            )
        _check_name_length(name)
        if not (isinstance(entry, Entry | jax.export.Exported) or callable(entry)):
            raise ExportError(
                f'entry "{name}" must be a rota.Entry(fn, *examples), not {type(entry).__name__}'
            )
    return {name: e if isinstance(e, Entry) else Entry(e) for name, e in entries.items()}


def read_batch(entry: Entry) -> list[int]:
    """The batch sizes in rising order, each once. There are none if it is not batched."""
    if entry.batch is None and entry.step is None:
        if entry.invariant:
            raise ExportError("invariant=True goes with batch=")
        return []
    given = list(entry.batch) if isinstance(entry.batch, Iterable) else []
    if not given or not all(is_count(size, MOST_ROWS) for size in given):
        raise ExportError(
            f"batch= must be a tuple of sizes from 1 to {MOST_ROWS}, such as (1, 4, 16), "
            f"not {entry.batch!r:.60}"
        )
    sizes = sorted(set(map(int, given)))
    if len(sizes) > MOST_SIZES:
        raise ExportError(f"{len(sizes)} batch sizes is past the limit of {MOST_SIZES}")
    if entry.invariant and sizes[-1] > MOST_INVARIANT_ROWS:
        raise ExportError(
            f"an invariant batch of {sizes[-1]} is past the limit of {MOST_INVARIANT_ROWS}"
        )
    return sizes


def check_functions(entry: Entry) -> None:
    if entry.step is None:
        require_callable(entry.fn, "a function to export")
        if entry.max_steps is not None:
            raise ExportError("max_steps= goes with step=")
        return
    require_callable(entry.fn, "a function for begin")
    require_callable(entry.step, "a function for step")
    if not is_count(entry.max_steps, MOST_STEPS):
        raise ExportError(
            f"max_steps= must be a whole number from 1 to 2^63 - 1, not {entry.max_steps!r}"
        )
