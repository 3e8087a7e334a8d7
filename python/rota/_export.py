"""`rota.export` and its kin. JAX is imported only when one is called."""

from __future__ import annotations

import importlib.util
import os
import platform
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from rota._draft import drafting
from rota._entry import (
    DEFAULT_BATCH,
    DEFAULT_MAX_STEPS,
    Derivatives,
    Entry,
    Sizes,
    Wrt,
    keyword_examples,
)
from rota._errors import ExportError

if TYPE_CHECKING:
    from jax.export import Exported

DEFAULT_PARTS = 8


def require_exporter() -> None:
    needed = [
        "jax",
        "elftools",
        "llvmlite",
        *(["iced_x86"] if platform.machine() == "x86_64" else []),
    ]
    if missing := [name for name in needed if importlib.util.find_spec(name) is None]:
        raise ExportError(f"exporting needs {' and '.join(missing)}: pip install 'rota[export]'")


def export_module(
    entries: Mapping[str, Entry | Callable[..., Any]],
    *,
    path: str | os.PathLike[str],
    params: Any = None,
    state: Any = None,
    sessions: bool = False,
    in_place: bool = False,
    quantize: str | None = None,
    cpu: str | Iterable[str] | None = None,
    interruptible: bool = False,
    straight_line: bool = True,
    check: bool = True,
    place: str | None = None,
) -> None:
    """Compiles several functions over one copy of the weights and one state, and writes the
    program to `path`. If anything fails, `path` is untouched.

    entries: an `Entry` for each name. A function that takes no examples may stand for itself.
    params: a pytree of arrays that can be replaced later, with no compiler.
    state: the initial pytree of what calls change.
    sessions: give each client a state of its own, and let calls of different sessions batch.
    in_place: keep no second copy of the state. A failed call may then leave it half changed.
    quantize: store the weights as "bf16", "int8" or "int4", and let products round activations.
        The error on the examples is written to standard error.
    cpu: what the file should run on: "x86-64-v2", "avx", "x86-64-v3", "x86-64-v4", "native",
        "aarch64" or "wasm", or a list of them. The default is this machine's kind; on x86-64, that
        is x86-64-v3, or less if this machine has less.
    interruptible: let a deadline also stop small loops of fixed length. Others always stop.
    straight_line: let export write work on small arrays out by element, where that is faster.
    check: run the program on the examples, and compare the results with JAX's.
    place: "pin" lets a fleet run a program with state on one machine for all.
    """
    require_exporter()
    from rota._jax import exporter

    options = exporter.Options(
        params, state, sessions, in_place, cpu, interruptible, check, place, quantize, straight_line
    )
    with drafting(path) as draft:
        exporter.module(entries, options, draft)


def export(
    fn: Callable[..., Any] | Exported,
    *example_args: Any,
    path: str | os.PathLike[str],
    kwargs: Mapping[str, Any] | None = None,
    params: Any = None,
    state: Any = None,
    sessions: bool = False,
    in_place: bool = False,
    batch: Iterable[int] | None = None,
    invariant: bool = False,
    shapes: Any = None,
    sizes: Sizes | None = None,
    derivatives: Derivatives | None = None,
    wrt: Wrt | None = None,
    quantize: str | None = None,
    cpu: str | Iterable[str] | None = None,
    interruptible: bool = False,
    straight_line: bool = True,
    check: bool = True,
    place: str | None = None,
    **example_kwargs: Any,
) -> None:
    """Compiles `fn` for the shapes and types of the examples, and writes the program to `path`.

    `fn(params, state, *args)` returns `(state, out)`, less whichever of the two is not given. The
    examples, and later calls, leave both out. Any keyword that is not an option is an example too.
    Arrays that `fn` closes over are stored in the file. `fn` may also be what `jax.export` made,
    and the examples may then be left out.

    The options are those of `Entry` and of `export_module`.
    """
    require_exporter()
    from rota._jax import exporter

    examples = keyword_examples(example_kwargs, kwargs)
    entry = Entry(
        fn,
        *example_args,
        kwargs=examples,
        batch=batch,
        invariant=invariant,
        shapes=shapes,
        sizes=sizes,
        derivatives=derivatives,
        wrt=wrt,
    )
    options = exporter.Options(
        params, state, sessions, in_place, cpu, interruptible, check, place, quantize, straight_line
    )
    with drafting(path) as draft:
        exporter.function(entry, options, draft)


def export_iterative(
    begin: Callable[..., Any],
    step: Callable[..., tuple[Any, Any, Any]],
    *example_args: Any,
    path: str | os.PathLike[str],
    kwargs: Mapping[str, Any] | None = None,
    params: Any = None,
    batch: Iterable[int] = DEFAULT_BATCH,
    max_steps: int = DEFAULT_MAX_STEPS,
    invariant: bool = False,
    shapes: Any = None,
    sizes: Sizes | None = None,
    quantize: str | None = None,
    cpu: str | Iterable[str] | None = None,
    interruptible: bool = False,
    straight_line: bool = True,
    check: bool = True,
    **example_kwargs: Any,
) -> None:
    """Compiles work that takes as many steps as each request needs, and writes it to `path`.

    `begin(*args)` returns one request's state. `step(state)` returns `(state, output, done)`, with
    the state's shapes and types unchanged and `done` a scalar bool. With `params`, both take those
    first.

    batch: the numbers of requests that can take a step together.
    max_steps: a request that is not done after this many steps is ended.

    The other options are those of `export`.
    """
    require_exporter()
    from rota._jax import exporter

    examples = keyword_examples(example_kwargs, kwargs)
    entry = Entry(
        begin, *example_args, kwargs=examples, invariant=invariant, shapes=shapes, sizes=sizes
    )
    entry.step, entry.batch, entry.max_steps = step, batch, max_steps  # None is no default here
    options = exporter.Options(
        params,
        cpu=cpu,
        interruptible=interruptible,
        check=check,
        quantize=quantize,
        straight_line=straight_line,
    )
    with drafting(path) as draft:
        exporter.iterative(entry, options, draft)


def export_frames(
    advance: Callable[..., Any],
    part: Callable[..., Any],
    state: Any,
    example_input: Any = None,
    parts: int = DEFAULT_PARTS,
    *,
    path: str | os.PathLike[str],
    params: Any = None,
    in_place: bool = False,
    quantize: str | None = None,
    cpu: str | Iterable[str] | None = None,
    interruptible: bool = False,
    straight_line: bool = True,
    check: bool = True,
    place: str | None = None,
) -> None:
    """Compiles a state that is shown in frames of equal parts, and writes it to `path`.

    `advance(state, input)` returns the next state, with its shapes and types unchanged.
    `part(state, index)` returns one part of the frame, for a traced int32 `index`. With `params`,
    both take those first. A call advances, and returns the parts joined along their first axis.

    state: the initial pytree.
    example_input: any pytree, or None.
    parts: from 1 to 32.
    place: the most that a fleet may do: "pin" it to one machine, or "split" its parts among many.

    The other options are those of `export`.
    """
    require_exporter()
    from rota._jax import exporter

    options = exporter.Options(
        params, state, False, in_place, cpu, interruptible, check, place, quantize, straight_line
    )
    with drafting(path) as draft:
        exporter.frames(advance, part, example_input, parts, options, draft)
