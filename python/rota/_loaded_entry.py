"""An entry as Python sees it: its ports, and the pytrees of its arguments and its result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rota import _ports
from rota._errors import InputError
from rota._ports import Port
from rota._trees import LEAF, LEFT_OUT, STATIC, Structure, Tree


def flat_structure(kind: str, ports: Sequence[Port]) -> Structure:
    return {"kind": kind, "keys": [port.name for port in ports], "children": [LEAF] * len(ports)}


def _listed(ports: Sequence[Port]) -> str:
    return ", ".join(f"{port.name}: {port.type}" for port in ports)


class LoadedEntry:
    """Turns a call's arguments into an entry's inputs, and its outputs into the result.

    The extension keeps it, and reads the attributes that python/native/glue.c names.
    """

    def __init__(self, index: int, described: dict[str, Any], trees: Structure) -> None:
        self.index = index
        self.name: str = described["name"]
        self.kind: str = described["kind"]
        self.is_stage: bool = described["is_stage"]
        self.uses_state: bool = described["uses_state"]
        self.writes_state: bool = described["writes_state"]
        self.batch_sizes: tuple[int, ...] = tuple(described["batch_sizes"])
        self.sizes: dict[str, int] = dict(described["sizes"])
        self.inputs = inputs = _ports.as_ports(described["inputs"])
        self.outputs = outputs = _ports.as_ports(described["outputs"])
        self.dtypes = tuple(port.dtype for port in inputs)
        self.makers = tuple(map(_ports.maker, outputs))
        # A program of C kernels has no pytrees: its ports are the arguments and the results.
        plain = LEAF if len(outputs) == 1 else flat_structure("tuple", outputs) if outputs else None
        self.arguments = Tree(trees.get("arguments", flat_structure("tuple", inputs)), "")
        self.result = Tree(trees.get("result", plain), "out")
        self.takes_leaves = self.arguments.is_flat
        self.gives_leaf = self.result.kind == LEAF

    def convert(self, index: int, value: Any) -> Any:
        return _ports.convert(self.inputs[index], value, "input")

    def build(self, outputs: Sequence[Any]) -> Any:
        return self.result.build(iter(outputs))

    def leaves(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> tuple[Any, ...]:
        if kwargs or len(args) != len(self.arguments.keys):
            if not (args or kwargs or self.inputs):
                return ()  # arguments with no arrays in them, such as None, may be left out
            args = self._in_order(args, kwargs or {})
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

    def describe(self) -> str:
        kind = "iterative " if self.kind == "iterative" else ""
        name = "" if kind and self.name == "main" else self.name
        sizes = ", ".join(map(str, self.batch_sizes))
        batches = "" if sizes == "1" else f" in batches of {sizes}"
        return f"{kind}{name}({_listed(self.inputs)}) -> ({_listed(self.outputs)}){batches}"
