"""One version of a program, as Python sees it: its entries, pytrees and state."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

from rota import _map, _native, _ports
from rota._errors import InputError
from rota._ports import Port, as_ports
from rota._trees import LEAF, LEFT_OUT, STATIC, Structure, Tree

_WHOLE_REQUEST = -1  # in place of an entry's index, for an iterative program


def _flat(kind: str, ports: Sequence[Port]) -> Structure:
    return {"kind": kind, "keys": [port.name for port in ports], "children": [LEAF] * len(ports)}


def _convert_input(ports: Sequence[Port], index: int, value: Any) -> Any:
    return _ports.convert(ports[index], value, "input")


class Entry:
    """Turns a call's arguments into an entry's inputs, and its outputs into the result."""

    def __init__(
        self, index: int, inputs: tuple[Port, ...], outputs: tuple[Port, ...], trees: Structure
    ) -> None:
        self.index, self.inputs, self.outputs = index, inputs, outputs
        # A program of C kernels has no pytrees: its ports are the arguments and the results.
        plain_result = LEAF if len(outputs) == 1 else _flat("tuple", outputs) if outputs else None
        self.arguments = Tree(trees.get("arguments", _flat("tuple", inputs)), "")
        self.result = Tree(trees.get("result", plain_result), "out")
        self.leaf_arguments = len(inputs) if self.arguments.is_flat else -1

    def leaves(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if kwargs or len(args) != len(self.arguments.keys):
            if not (args or kwargs or self.inputs):
                return ()  # arguments with no arrays in them, such as None, may be left out
            args = self._in_order(args, kwargs)
        leaves: list[Any] = []
        self.arguments.flatten(args, leaves, "input")
        return tuple(leaves)

    def _in_order(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        names = self.arguments.keys
        listed = ", ".join(names) or "none"
        if len(args) > len(names):
            raise InputError(f"expected {len(names)} arguments ({listed}), got {len(args)}")
        pairs = zip(names, self.arguments.children, strict=True)
        needed = [name for name, child in pairs if child.kind != STATIC]
        skips_static = len(args) == sum(name not in kwargs for name in needed)
        given = dict(zip(needed if skips_static else names, args, strict=False))
        for name in kwargs:
            if name not in names:
                raise InputError(f'no input is named "{name}" (inputs: {listed})')
            if name in given:
                raise InputError(f'input "{name}" is given twice')
        given |= kwargs
        for name in needed:
            if name not in given:
                raise InputError(f'input "{name}" is missing')
        return tuple(given.get(name, LEFT_OUT) for name in names)


def _call_iterative(
    native: _native.Program,
    request: Entry,
    index: int,
    leaves: tuple[Any, ...],
    timeout_ns: int | None,
) -> tuple[Any, ...]:
    """Stands in for `native.call`, which knows only the entries."""
    if index != _WHOLE_REQUEST:
        return native.call(index, leaves, timeout_ns)
    inputs = list(map(_map.dense_input, request.inputs, leaves))
    job = _map.Job(inputs, 1, request.outputs, request.result, timeout_ns)
    job.run_batched(native)
    return job.only_outputs()


class Version:
    """It never changes, so a call that has one is safe from an upgrade."""

    def __init__(self, native: _native.Program) -> None:
        entries, state, python = native.describe()
        trees = json.loads(python) if python else {}
        self.kind, takes, gives, sizes, self.must_finish = native.describe_request()
        self.batch_sizes = tuple(sizes)
        if self.kind == "iterative":  # an instance's state is its requests', not ours
            state, trees = [], {**trees, "state": None}
        self.native = native
        self.call: Callable[[int, tuple[Any, ...], int | None], tuple[Any, ...]] = native.call
        self.state_ports = as_ports(state)
        self.state = Tree(
            trees.get("state", _flat("dict", self.state_ports) if state else None), "state"
        )
        self.entries: dict[str, Entry] = {}
        for index, (name, inputs, outputs) in enumerate(entries):
            # The trees are a request's, and "begin" and "step" each do only a part of one.
            own_trees = {} if name.partition("@")[0] in ("begin", "step") else trees
            own_trees = trees.get("entries", {}).get(name, own_trees)
            entry = self.entries[name] = Entry(
                index, as_ports(inputs), as_ports(outputs), own_trees
            )
            native.attach(
                index,
                tuple(port.dtype for port in entry.inputs),
                functools.partial(_convert_input, entry.inputs),
                tuple(map(_ports.maker, entry.outputs)),
            )
        self.main = entry if len(entries) == 1 else self.entries.get("main")
        if self.kind == "iterative":
            self.main = Entry(_WHOLE_REQUEST, as_ports(takes), as_ports(gives), trees)
            self.call = functools.partial(_call_iterative, native, self.main)

    def entry(self, name: str | None) -> Entry:
        entry = self.main if name is None else self.entries.get(name)
        if entry is None:
            raise InputError(
                f'no entry is named "{name or "main"}" (entries: {", ".join(self.entries)})'
            )
        return entry

    def describe(self) -> str:
        def listed(ports: Sequence[Port]) -> str:
            return ", ".join(f"{port.name}: {port.type}" for port in ports)

        shown = self.entries
        sizes = ""
        if self.main and any("@" in name for name in shown):
            shown = {"iterative " if self.kind == "iterative" else "main": self.main}
            sizes = f" in batches of {', '.join(map(str, self.batch_sizes))}"
        entries = (
            f"{name}({listed(e.inputs)}) -> ({listed(e.outputs)})" for name, e in shown.items()
        )
        return "; ".join(entries) + sizes
