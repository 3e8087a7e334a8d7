"""An entry's examples: their names, which are static, and the inputs that the rest become."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rota import _statics, _trees
from rota._errors import ExportError
from rota._jax import structure
from rota._jax.flat import Flat
from rota._jax.options import Options


def _positional_names(fn: Callable[..., Any], count: int) -> list[str]:
    parameters = _statics.parameters_of(fn) or []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "args")
    return (names + [f"{rest}.{index}" for index in range(count)])[:count]


def _refuse(keyword: str, problem: str) -> ExportError:
    """The keyword may be a program's option, which is taken for an example anywhere else."""
    if keyword in (field.name for field in dataclasses.fields(Options)):
        problem += f". For the program's {keyword}=, give it to rota.export_module"
    return ExportError(problem)


def _keywords_in_order(fn: Callable[..., Any], keywords: Sequence[str]) -> list[str]:
    """In the function's own order, so that a call may also pass them by position."""
    parameters = _statics.parameters_of(fn)
    if parameters is None:
        return list(keywords)
    own = [p.name for p in parameters if p.name in keywords and p.kind != p.VAR_KEYWORD]
    others = [name for name in keywords if name not in own]
    if others and not any(p.kind == p.VAR_KEYWORD for p in parameters):
        raise _refuse(
            others[0], f"{others[0]}= is neither an option nor an argument of the function"
        )
    return own + others


class Arguments:
    """`leading` arguments of `fn`, the parameters and the state, come before the examples."""

    def __init__(
        self, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], leading: int
    ) -> None:
        self.positional = _positional_names(fn, leading + len(args))[leading:]
        self._keywords = _keywords_in_order(fn, list(kwargs))
        if twice := kwargs.keys() & self.positional:
            raise _refuse(min(twice), f'the example "{min(twice)}" is given twice')
        self.names = self.positional + self._keywords
        self.as_written = self.positional + list(kwargs)
        examples = {**dict(zip(self.positional, args, strict=True)), **kwargs}

        statics = _statics.of(fn).after(leading)
        fixed = [self.positional[place] for place in statics.positions(len(args))]
        self.static = {name: examples[name] for name in (*fixed, *statics.names & kwargs.keys())}

        leaf_names: list[str] = []
        children = [
            _trees.static(examples[name])
            if name in self.static
            else structure.describe(examples[name], name, leaf_names)
            for name in self.names
        ]
        self.inputs = Flat.named(
            [None if name in self.static else examples[name] for name in self.names],
            "arguments",
            {"kind": "tuple", "keys": self.names, "children": children},
            leaf_names,
            "Make it one of jax.jit's static arguments, close over it, "
            "or bind it with functools.partial",
        )

    def spread(self, values: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """The function's arguments and keywords, from a value of `inputs`."""
        given = dict(zip(self.names, values, strict=True)) | self.static
        return [given[name] for name in self.positional], {n: given[n] for n in self._keywords}
