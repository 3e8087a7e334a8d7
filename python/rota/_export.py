"""`rota.export` and its kin. JAX is imported only when one is called."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from rota import _native
from rota._errors import Error, ExportError

if TYPE_CHECKING:
    from jax.export import Exported

DEFAULT_BATCH = (1, 2, 4, 8, 16, 32)
DEFAULT_MAX_STEPS = 100_000
DEFAULT_PARTS = 8


def require_exporter() -> None:
    missing = [name for name in ("jax", "iced_x86") if importlib.util.find_spec(name) is None]
    if missing:
        raise ExportError(f"exporting needs {' and '.join(missing)}: pip install 'rota[export]'")


def write_file(path: str | os.PathLike[str], contents: bytes) -> None:
    try:
        _native.replace_file(os.fsencode(path), contents)
    except (Error, ValueError) as error:
        raise ExportError(str(error)) from None


def export(
    fn: Callable[..., Any] | Exported,
    *example_args: Any,
    path: str | os.PathLike[str],
    state: Any = None,
    in_place: bool = False,
    batch: Iterable[int] | None = None,
    invariant: bool = False,
    cpu: str | None = None,
    interruptible: bool = False,
    check: bool = True,
    place: str | None = None,
) -> None:
    """Compiles `fn` for the shapes and types of `example_args`, and writes the program to `path`.

    Arrays that `fn` closes over are stored in the file. If anything fails, `path` is untouched.
    `fn` may also be what `jax.export` made; if its shapes are fixed, the examples may be left out.

    state: the initial pytree of a program that keeps state. `fn(state, *args)` then returns
        `(state, out)`; the example arguments, and later calls, leave the state out.
    in_place: keep no second copy of the state. A failed call may then leave it half changed.
    batch: numbers of requests to compile for, such as (1, 4, 16). `fn` and the examples are still
        those of one request.
    invariant: with `batch`, give a request the same bits alone and in any company.
    cpu: the least that the file should run on: "x86-64-v2", "avx", "x86-64-v3", "x86-64-v4" or
        "native". The default is x86-64-v3, or what this machine has if that is less.
    interruptible: let a deadline also stop small loops of fixed length. Others always stop.
    check: run the program on the example arguments, and compare the result with JAX's.
    place: "pin" lets a fleet run a program with state on one machine for all.
    """
    require_exporter()
    from jax.export import Exported

    from rota._jax.exporter import export_artifact_to_bytes, export_to_bytes
    from rota._jax.lowering import Options

    options = Options(state, in_place, cpu, interruptible, check, batch, invariant, place)
    if isinstance(fn, Exported):
        write_file(path, export_artifact_to_bytes(fn, example_args, options))
    else:
        write_file(path, export_to_bytes(fn, example_args, options))


def export_iterative(
    begin: Callable[..., Any],
    step: Callable[[Any], tuple[Any, Any, Any]],
    *example_args: Any,
    path: str | os.PathLike[str],
    batch: Iterable[int] = DEFAULT_BATCH,
    max_steps: int = DEFAULT_MAX_STEPS,
    invariant: bool = False,
    cpu: str | None = None,
    interruptible: bool = False,
    check: bool = True,
) -> None:
    """Compiles work that takes as many steps as each request needs, and writes it to `path`.

    `begin(*args)` returns one request's state. `step(state)` returns `(state, output, done)`, with
    the state's shapes and types unchanged and `done` a scalar bool.

    batch: the numbers of requests that can take a step together.
    max_steps: a request that is not done after this many steps is ended.

    The other options are those of `export`.
    """
    require_exporter()
    from rota._jax.exporter import export_iterative_to_bytes
    from rota._jax.lowering import Options

    options = Options(
        cpu=cpu, interruptible=interruptible, check=check, batch=batch, invariant=invariant
    )
    write_file(path, export_iterative_to_bytes(begin, step, example_args, max_steps, options))


def export_frames(
    advance: Callable[[Any, Any], Any],
    part: Callable[[Any, Any], Any],
    state: Any,
    example_input: Any = None,
    parts: int = DEFAULT_PARTS,
    *,
    path: str | os.PathLike[str],
    in_place: bool = False,
    cpu: str | None = None,
    interruptible: bool = False,
    check: bool = True,
    place: str | None = None,
) -> None:
    """Compiles a state that is shown in frames of equal parts, and writes it to `path`.

    `advance(state, input)` returns the next state, with its shapes and types unchanged.
    `part(state, index)` returns one part of the frame, for a traced int32 `index`. A call advances,
    and returns the parts joined along their first axis.

    state: the initial pytree.
    example_input: any pytree, or None.
    parts: from 1 to 32.
    place: the most that a fleet may do: "pin" it to one machine, or "split" its parts among many.

    The other options are those of `export`.
    """
    require_exporter()
    from rota._jax.exporter import export_frames_to_bytes
    from rota._jax.lowering import Options

    options = Options(state, in_place, cpu, interruptible, check, place=place)
    write_file(path, export_frames_to_bytes(advance, part, example_input, parts, options))
