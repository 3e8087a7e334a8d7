"""`rota.Entry`: one function of a program, with its examples and options."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from rota._errors import ExportError

if TYPE_CHECKING:
    from jax.export import Exported

DEFAULT_BATCH = (1, 2, 4, 8, 16, 32)
DEFAULT_MAX_STEPS = 100_000

Sizes = Mapping[str, int | Iterable[int]]
Derivatives = str | Iterable[str]
Wrt = str | int | Iterable[str | int]


class Entry:
    """One function of a module, for `export_module`.

    `fn(params, state, *args)` returns `(state, out)`, less whichever of the two the program lacks.
    The examples leave both out. Any keyword that is not an option is an example too.

    kwargs: keyword examples that are named like an option.
    batch: numbers of requests to compile for, such as (1, 4, 16). `fn` and the examples are still
        those of one request.
    invariant: with `batch`, give a request the same bits alone and in any company.
    shapes: for each argument, a spec such as "n, _" that names the axes which vary, or None.
    sizes: for each of those names, its largest value, or the tuple of sizes to compile for.
    derivatives: "jacobian", "hessian" or both. Each adds an entry that computes only the nonzeros,
        and one that gives their pattern. The Hessian is that of a weighted sum of the outputs.
    wrt: the arguments to differentiate, by name or position, or their parts, as in "x.pos". The
        default is all that hold floating-point numbers.
    step: makes the entry iterative. `fn` then returns `(state, member)`, and
        `step(params, state, member)` returns `(state, (member, out, done))`.
    max_steps: with `step`, a request that is not done after this many steps is ended.
    """

    def __init__(
        self,
        fn: Callable[..., Any] | Exported,
        /,
        *example_args: Any,
        kwargs: Mapping[str, Any] | None = None,
        batch: Iterable[int] | None = None,
        invariant: bool = False,
        shapes: Any = None,
        sizes: Sizes | None = None,
        derivatives: Derivatives | None = None,
        wrt: Wrt | None = None,
        step: Callable[..., Any] | None = None,
        max_steps: int | None = None,
        **example_kwargs: Any,
    ) -> None:
        self.fn: Any = fn
        self.args = example_args
        self.kwargs = keyword_examples(example_kwargs, kwargs)
        self.batch = DEFAULT_BATCH if step is not None and batch is None else batch
        self.invariant = invariant
        self.shapes, self.sizes = shapes, sizes
        self.derivatives, self.wrt = derivatives, wrt
        self.step = step
        self.max_steps = DEFAULT_MAX_STEPS if step is not None and max_steps is None else max_steps


def keyword_examples(direct: Mapping[str, Any], kwargs: Any) -> dict[str, Any]:
    if kwargs is None:
        return dict(direct)
    if not isinstance(kwargs, Mapping) or not all(isinstance(name, str) for name in kwargs):
        raise ExportError(f"kwargs= must be a dict of examples by name, not {kwargs!r:.60}")
    if twice := direct.keys() & kwargs.keys():
        raise ExportError(f'the example "{min(twice)}" is given both as a keyword and in kwargs=')
    return {**direct, **kwargs}
