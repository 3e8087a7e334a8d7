"""A program beneath its pytrees, for export's self-check."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from rota import _ports
from rota._program import Program


def call_leaves(program: Program, entry: str, leaves: Sequence[Any]) -> tuple[NDArray[Any], ...]:
    """A plain call, with an array for each port."""
    version = program._version
    return version.call(version.entry(entry).index, tuple(leaves), None)


def state_leaves(program: Program) -> list[NDArray[Any]]:
    arrays = [_ports.maker(port)() for port in program._version.state_ports]
    program._native.copy_state(arrays, False)
    return arrays
