"""Which of a function's arguments are static, as `jax.jit` has them."""

from __future__ import annotations

import functools
import inspect
import numbers
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from rota._errors import InputError


class Statics(NamedTuple):
    numbers: frozenset[int] = frozenset()  # a negative one counts from a call's last argument
    names: frozenset[str] = frozenset()

    def positions(self, count: int) -> list[int]:
        """Those that are static in a call with `count` positional arguments."""
        return sorted({number % count for number in self.numbers if -count <= number < count})

    def after(self, count: int) -> Statics:
        """For a function that has its first `count` arguments bound."""
        kept = (n if n < 0 else n - count for n in self.numbers if not 0 <= n < count)
        return Statics(frozenset(kept), self.names)


def parameters_of(fn: Callable[..., Any]) -> list[inspect.Parameter] | None:
    """None for a callable that shows no signature."""
    try:
        return list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):
        return None


def mark(fn: Callable[..., Any], statics: Statics) -> None:
    vars(fn)["_rota_statics"] = statics


def of(fn: Any) -> Statics:
    """Those of a function from `jax.jit` or `rota.jit`, also as a method or under a partial."""
    if isinstance(fn, functools.partial):
        return of(fn.func).after(len(fn.args))
    if inspect.ismethod(fn):
        return of(fn.__func__).after(1)
    if isinstance(marked := getattr(fn, "_rota_statics", None), Statics):
        return marked
    jitted = getattr(fn, "_jit_info", None)
    if jitted is None:
        return Statics()
    return Statics(frozenset(jitted.static_argnums), frozenset(jitted.static_argnames))


def _as_set(given: Any, kind: type, option: str, what: str) -> frozenset[Any]:
    is_many = isinstance(given, Iterable) and not isinstance(given, str)
    items = list(given) if is_many else [] if given is None else [given]
    if not all(isinstance(item, kind) for item in items):
        raise InputError(f"{option}= must be {what} or a tuple of them, not {given!r:.60}")
    return frozenset(items)


def _check(statics: Statics, parameters: list[inspect.Parameter]) -> None:
    kinds = {parameter.kind for parameter in parameters}
    count = sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)
    beyond = [number for number in statics.numbers if not -count <= number < count]
    if beyond and inspect.Parameter.VAR_POSITIONAL not in kinds:
        raise InputError(
            f"static_argnums= has {beyond[0]}, and the function takes {count} positional arguments"
        )
    unknown = statics.names - {parameter.name for parameter in parameters}
    if unknown and inspect.Parameter.VAR_KEYWORD not in kinds:
        raise InputError(f'static_argnames= has "{min(unknown)}", which the function does not take')


def declare(fn: Callable[..., Any], static_argnums: Any, static_argnames: Any) -> Statics:
    """These, and those that `fn` has already. If only one kind is given, the other follows."""
    places = _as_set(static_argnums, numbers.Integral, "static_argnums", "a number")
    names = _as_set(static_argnames, str, "static_argnames", "a name")
    if (parameters := parameters_of(fn)) is not None:
        _check(Statics(places, names), parameters)
        either = {i: p.name for i, p in enumerate(parameters) if p.kind == p.POSITIONAL_OR_KEYWORD}
        if static_argnames is None:
            names = frozenset(name for place, name in either.items() if place in places)
        elif static_argnums is None:
            places = frozenset(place for place, name in either.items() if name in names)
    own = of(fn)
    return Statics(places | own.numbers, names | own.names)
