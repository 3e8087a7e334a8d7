"""The four kinds of program file, each a convention over the same entries."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from rota._draft import Draft
from rota._entry import Entry
from rota._errors import ExportError
from rota._jax import derivatives, selfcheck
from rota._jax import frames as framing
from rota._jax.core import exporting
from rota._jax.options import (
    MOST_PARTS,
    Options,
    check_added_names,
    check_options,
    is_count,
    read_entries,
    require_callable,
)
from rota._jax.planning import Plan, Source
from rota._manifest import Json, declare

__all__ = ["Options", "frames", "function", "iterative", "module"]


def _trees(plan: Plan) -> Json:
    return {"arguments": plan.source.examples.structure, "result": plan.traces[-1].result}


def _batch_keys(plan: Plan) -> Json:
    source = plan.source
    return {"batch": list(source.batch), "invariant": source.invariant} if source.batch else {}


def _member_keys(plan: Plan, entry: Entry) -> Json:
    member = declare("s", plan.member, len(plan.traces[0].state))
    return {"member": member, "max_steps": int(entry.max_steps or 0), **_batch_keys(plan)}


def _in_module(plan: Plan, entry: Entry, definitions: list[Json]) -> list[Json]:
    name = plan.source.name
    if not plan.member:
        return [{**each, "name": name, **_batch_keys(plan)} for each in definitions]
    stages = [{**each, "name": f"{name}.{each['name']}"} for each in definitions]
    return [{"name": name, **_member_keys(plan, entry)}, *stages]


def _module(entries: Mapping[str, Entry], options: Options, draft: Draft, is_named: bool) -> None:
    check_options(options)
    with exporting(options, [entry.fn for entry in entries.values()]) as exporter:
        sources: list[Source] = []
        origins: list[Entry] = []
        for name, entry in entries.items():
            source = exporter.read(name, entry, f'entry "{name}": ' if is_named else "")
            added = derivatives.sources(source, entry, options, exporter.shared)
            check_added_names([each.name for each in added], [*entries, *(s.name for s in sources)])
            sources += [source, *added]
            origins += [entry] * (1 + len(added))
        plans = exporter.plans(sources, keeps_views=True)

        def named(definitions: list[list[Json]]) -> list[Json]:
            lists = map(_in_module, plans, origins, definitions)
            return [each for some in lists for each in some]

        trees = {
            "entries": {plan.source.name: _trees(plan) for plan in plans},
            "state": exporter.shared.state.structure,
        }
        exporter.finish(draft, plans, named, trees)


def module(given: Any, options: Options, draft: Draft) -> None:
    _module(read_entries(given), options, draft, is_named=True)


def function(entry: Entry, options: Options, draft: Draft) -> None:
    if entry.derivatives is not None or entry.wrt is not None:
        _module({"main": entry}, options, draft, is_named=False)
        return
    check_options(options)
    with exporting(options, [entry.fn]) as exporter:
        (plan,) = exporter.plans([exporter.read("main", entry)], keeps_views=False)
        exporter.finish(
            draft,
            [plan],
            lambda definitions: [{**each, "name": "main"} for each in definitions[0]],
            {**_trees(plan), "state": exporter.shared.state.structure},
            **_batch_keys(plan),
        )


def iterative(entry: Entry, options: Options, draft: Draft) -> None:
    require_callable(entry.step, "a function for step")
    with exporting(options, [entry.fn]) as exporter:
        (plan,) = exporter.plans([exporter.read("main", entry, word="state")], keeps_views=False)
        exporter.finish(
            draft,
            [plan],
            lambda definitions: definitions[0],
            _trees(plan),
            **_member_keys(plan, entry),
        )


def frames(
    advance: Callable[..., Any],
    part: Callable[..., Any],
    example_input: Any,
    parts: int,
    options: Options,
    draft: Draft,
) -> None:
    require_callable(advance, "a function for advance")
    require_callable(part, "a function for part")
    if not is_count(parts, MOST_PARTS):
        raise ExportError(
            f"parts= must be a whole number from 1 to {MOST_PARTS}, not {parts!r:.60}"
        )
    check_options(options, has_parts=True)
    with exporting(options) as exporter:
        sources = framing.sources(advance, part, example_input, exporter.shared)
        first, second = exporter.plans(sources, keeps_views=False)
        exporter.finish(
            draft,
            [first, second],
            lambda definitions: framing.entries(*definitions[0], *definitions[1]),
            framing.trees(first, second, exporter.shared),
            functools.partial(selfcheck.check_frames, parts=int(parts)),
            parts=int(parts),
        )
