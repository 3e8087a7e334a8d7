"""`rota.to_casadi`. src/casadi is the other end."""

from __future__ import annotations

import _ctypes
import ctypes
import functools
import os
import shutil
import sys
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


def _guarded(function: Any, fixed: list[int]) -> Any:
    """Makes NaN of the derivatives along the `fixed` inputs, which CasADi would take for zero.

    It subtracts a parabola that is centred on their present values, and so steep that it overflows.
    So any step along them gives NaN, and no other does. Reverse mode meets the zero slope first and
    gives zero, as it must: every solver asks it for the multipliers of its parameters.
    """
    import casadi

    arguments, most = function.mx_in(), sys.float_info.max
    values = casadi.veccat(*(arguments[index] for index in fixed))
    # Rounding absorbs the values, so this is `most` with a slope of 1, and its remainder is 0.
    huge = most + casadi.if_else(casadi.fabs(values) < 1e200, values, 0)
    parabola = casadi.sumsqr(casadi.fmod(huge, most) * huge * huge)
    pairs = zip(function.call(arguments), function.is_diff_out(), strict=True)
    results = [result - parabola if is_real else result for result, is_real in pairs]
    names = function.name_in(), function.name_out()
    options = {"always_inline": True, "allow_duplicate_io_names": True}
    return casadi.Function(function.name(), arguments, results, *names, options)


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
            function = casadi.external(f"rota{has_jacobian + has_hessian}", copy, options)
        except RuntimeError:
            if reason := library.rota_casadi_error():
                raise InputError(reason.decode(errors="replace")) from None
            raise
        finally:
            _ctypes.dlclose(library._handle)

    ports = enumerate(loaded[name].inputs)
    fixed = [i for i, port in ports if port.dtype.kind == "f" and not function.is_diff_in(i)]
    return _guarded(function, fixed) if has_jacobian and fixed else function
