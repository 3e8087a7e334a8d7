"""`rota.to_casadi`. src/casadi is the other end."""

from __future__ import annotations

import _ctypes
import ctypes
import functools
import os
import shutil
import tempfile
from typing import Any

from rota._checks import Path, to_path
from rota._errors import InputError
from rota._installed import get_library_dir
from rota._load import load
from rota._sparsity import KINDS, SPARSITY, derivative_name


@functools.cache
def _library() -> str:
    """It stays loaded, so that its copies find librota."""
    path = os.path.join(get_library_dir(), "librota_casadi.so")
    ctypes.CDLL(path)
    return path


def to_casadi(path: Path, entry: str | None = None, *, params: Any = None) -> Any:
    """An entry of the program in that file as a `casadi.Function`, with the derivatives that were
    exported for it. It has an argument for each input, and a result for each output.

    `params` replaces parameters, as `Program.set_params` does. The function has its own copy of the
    program. Its calls run no Python, and any number of threads may make them.
    """
    import casadi

    to_path(path)
    loaded = load(path, threads=1)
    name = loaded._loaded.version.entry(entry).name
    has_jacobian, has_hessian = (derivative_name(name, k) + SPARSITY in loaded for k in KINDS)
    if has_hessian and not has_jacobian:
        raise InputError('CasADi needs the Jacobian too: use derivatives=("jacobian", "hessian")')

    with tempfile.TemporaryDirectory(prefix="rota-casadi-") as scratch:
        if params is not None:
            path = os.path.join(scratch, "program.rota")
            loaded.set_params(params)
            loaded.save(path)
        # CasADi tells a library nothing of which function it calls, so each has its own.
        copy = shutil.copy(_library(), scratch)
        library = ctypes.CDLL(copy)
        library.rota_casadi_error.restype = ctypes.c_char_p
        try:
            options = {"config_args": [os.fspath(path), name]}
            return casadi.external(f"rota{has_jacobian + has_hessian}", copy, options)
        except RuntimeError:
            if reason := library.rota_casadi_error():
                raise InputError(reason.decode(errors="replace")) from None
            raise
        finally:
            _ctypes.dlclose(library._handle)
