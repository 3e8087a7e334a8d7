"""Rota: a JAX function or a C kernel becomes one file, which runs with no Python and no XLA.

Loading and calling a program needs NumPy alone. JAX is imported when something is exported.
"""

from rota._calls import BoundEntry
from rota._casadi import to_casadi
from rota._entry import Entry
from rota._errors import (
    CallError,
    CrashError,
    DeadlineError,
    Error,
    ExportError,
    InputError,
    LoadError,
    MapDeadlineError,
    MapError,
    OutOfMemoryError,
    StepLimitError,
    StoppedError,
    UnknownNameError,
)
from rota._export import export, export_frames, export_iterative, export_module
from rota._installed import get_include, get_library_dir
from rota._jit import jit
from rota._load import load
from rota._native import version as __version__
from rota._ports import Port
from rota._program import Program, Session
from rota._resident import Resident
from rota._show import Frame, Show
from rota._sparsity import Sparsity

__all__ = [
    "BoundEntry",
    "CallError",
    "CrashError",
    "DeadlineError",
    "Entry",
    "Error",
    "ExportError",
    "Frame",
    "InputError",
    "LoadError",
    "MapDeadlineError",
    "MapError",
    "OutOfMemoryError",
    "Port",
    "Program",
    "Resident",
    "Session",
    "Show",
    "Sparsity",
    "StepLimitError",
    "StoppedError",
    "UnknownNameError",
    "__version__",
    "export",
    "export_frames",
    "export_iterative",
    "export_module",
    "get_include",
    "get_library_dir",
    "jit",
    "load",
    "to_casadi",
]
