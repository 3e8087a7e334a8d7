"""Compiles a program's variants, and makes the manifest's definitions of them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from rota import _progress
from rota._jax import planning
from rota._jax.lowering import Function
from rota._jax.options import Options
from rota._jax.planning import Plan, Variant
from rota._manifest import Assembler, Json, declare, objects_in
from rota._row_by_row import row_by_row
from rota._targets import Target
from rota._xla import client


class _Module(NamedTuple):
    function: Function
    rows: int
    prefix: str  # for its kernels
    label: str
    is_begin: bool = False


def _compiled_rows(plan: Plan, variant: Variant) -> list[int]:
    """An invariant entry is compiled for one request, and its steps are repeated for each row."""
    rows = plan.source.rows(variant.stage)
    is_repeated = plan.source.invariant or variant.runs_row_by_row
    return [1] if is_repeated and rows != [0] else rows


def _modules(plan: Plan, variant: Variant, is_alone: bool) -> list[_Module]:
    source = plan.source
    name = source.name if source.label or not variant.stage else ""
    name = ".".join(filter(None, (name, variant.stage)))
    sizes = "".join(f",{size}={most}" for size, (_, most) in variant.ranges.items())
    prefixes = {
        rows: f"{name}{f'@{rows}' * bool(rows)}{sizes}/" for rows in _compiled_rows(plan, variant)
    }
    return [
        _Module(
            variant.function,
            rows,
            "" if is_alone else prefix,
            source.label,
            variant.stage == "begin",
        )
        for rows, prefix in prefixes.items()
    ]


def _compile(
    modules: Sequence[_Module],
    has_kin: bool,
    target: Target,
    options: Options,
    assembler: Assembler,
) -> list[Json]:
    """Their bodies."""
    jobs = [
        client.Job(functools.partial(m.function.lower, m.rows, has_kin, m.is_begin), m.label)
        for m in modules
    ]
    with _progress.counting("compiling", len(jobs)) as on_done:
        flags = map(bool, (options.interruptible, options.straight_line, options.check))
        compiled = client.compile_modules(jobs, target, client.Settings(*flags), on_done)
    return [
        assembler.add(each, module.function.weights, module.prefix, module.function.renames)
        for each, module in zip(compiled, modules, strict=True)
    ]


def _for_each_row(function: Function, body: Json, rows: int) -> Json:
    given = {buffer.id: buffer.port for buffer in function.given if not buffer.is_shared}
    made = {buffer.id: buffer.port for buffer in (*function.carried, *function.outputs)}
    shared = {buffer.id for buffer in function.given if buffer.is_shared}
    return row_by_row(body, given, made, shared, rows)


def _seems_to_write(plan: Plan, variant: Variant, body: Json) -> bool:
    """XLA lists what a loop hands through among a kernel's outputs."""
    state = {f"s{index}" for index in range(len(plan.traces[0].state))}
    kernels = (step for step in objects_in(body) if step.get("op") == "kernel")
    listed = {operand["buffer"] for step in kernels for operand in step["outputs"]}
    return bool(state & listed) and not planning.writes_state(plan, variant)


def _definition(plan: Plan, variant: Variant, rows: int, body: Json) -> Json:
    definition: Json = {"name": variant.stage}
    if rows:
        definition["rows"] = rows
    if variant.ranges:
        ranges = variant.ranges.items()
        definition["sizes"] = {name: b if a == 1 else [a, b] for name, (a, b) in ranges}
    definition["inputs"] = [] if variant.stage == "step" else declare("i", plan.inputs)
    if variant.stage != "begin":
        definition["outputs"] = declare("o", variant.outputs)
    if _seems_to_write(plan, variant, body):
        definition["read_only"] = True
    return definition | body


def _definitions(plan: Plan, variant: Variant, bodies: list[Json]) -> list[Json]:
    all_rows = plan.source.rows(variant.stage)
    if all_rows != _compiled_rows(plan, variant):
        bodies = [_for_each_row(variant.function, bodies[0], rows) for rows in all_rows]
    return [_definition(plan, variant, *pair) for pair in zip(all_rows, bodies, strict=True)]


def define(
    plans: Sequence[Plan],
    preparing: Function | None,
    target: Target,
    options: Options,
    assembler: Assembler,
) -> tuple[list[list[Json]], Json | None]:
    """Each plan's definitions, named only for their stage, and the manifest's `prepare`."""
    pairs = [(plan, variant) for plan in plans for variant in plan.variants]
    planning.check_count(sum(len(plan.source.rows(variant.stage)) for plan, variant in pairs))
    is_alone = len(pairs) == 1 and not plans[0].source.batch
    modules = [module for pair in pairs for module in _modules(*pair, is_alone)]
    if preparing:
        modules.append(_Module(preparing, 0, "@prepare/", "in what depends on params= alone: "))
    bodies = iter(_compile(modules, not is_alone, target, options, assembler))

    def of_variant(plan: Plan, variant: Variant) -> list[Json]:
        return _definitions(plan, variant, [next(bodies) for _ in _compiled_rows(plan, variant)])

    found = [[d for variant in plan.variants for d in of_variant(plan, variant)] for plan in plans]
    if not preparing:
        return found, None
    outputs = [{"name": b.port.name, "id": b.id, "type": b.port.type} for b in preparing.outputs]
    return found, {"outputs": outputs, **next(bodies)}
