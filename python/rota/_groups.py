"""Parameters and state: arrays that are given by name, in a pytree or in a file."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from rota import _ports
from rota._errors import InputError, LoadError, UnknownNameError
from rota._ports import Port
from rota._trees import LEAF, Structure, Tree

Pieces = dict[int, Any]  # dense arrays or bytes, by their port's index

_MOST_LISTED = 8


def _walk(tree: Tree) -> Iterator[Tree]:
    yield tree
    for child in tree.children:
        yield from _walk(child)


def _is_bare_variable(tree: Tree, value: Any) -> bool:
    """Whether an array stands for a Flax NNX variable, as it does in that library's checkpoints."""
    is_node = tree.is_our_class(value) or isinstance(value, tuple)
    return tree.kind == "node" and tree.keys == ["value"] and not is_node


class Group:
    """A program's "params" or its "state"."""

    def __init__(self, name: str, ports: Sequence[Port], structure: Structure) -> None:
        self.name, self.ports = name, ports
        self._role = "parameter" if name == "params" else "state"
        self._tree = Tree(structure, name)
        leaves = [tree for tree in _walk(self._tree) if tree.kind == LEAF]
        if len(leaves) != len(ports):
            raise LoadError(f"the program is damaged: its pytrees do not fit its {name}")
        self._indices = {leaf: index for index, leaf in enumerate(leaves)}
        self._by_name = {tree.name: tree for tree in _walk(self._tree)}
        self._by_name |= {port.name: leaf for port, leaf in zip(ports, leaves, strict=True)}
        dotted = {name.replace("/", "."): tree for name, tree in self._by_name.items()}
        self._by_name = dotted | self._by_name

    def empty(self) -> dict[int, NDArray[Any]]:
        return {index: _ports.maker(port)() for index, port in enumerate(self.ports)}

    def build(self, pieces: Pieces) -> Any:
        return self._tree.build(iter(pieces.values()))

    def whole(self, value: Any) -> Pieces:
        """From a value with the group's own structure."""
        leaves: list[Any] = []
        self._tree.flatten(value, leaves, self._role)
        return {index: self._convert(index, leaf) for index, leaf in enumerate(leaves)}

    def part(self, value: Any) -> Pieces:
        """From any part of that structure. A dict's keys may be dotted paths."""
        if not self.ports and not isinstance(value, Mapping):
            raise InputError(self._has_none())
        pieces: Pieces = {}
        for leaf, given in self._pick(self._tree, value):
            index = self._indices[leaf]
            if index in pieces:
                raise InputError(f'{self._role} "{self.ports[index].name}" is given twice')
            pieces[index] = self._convert(index, given)
        return pieces

    def _convert(self, index: int, value: Any) -> NDArray[Any]:
        return _ports.convert(self.ports[index], value, self._role)

    def _pick(self, tree: Tree, value: Any) -> Iterator[tuple[Tree, Any]]:
        if self._is_by_key(tree, value):
            children = dict(zip(tree.keys, tree.children, strict=True))
            for key, part in value.items():
                yield from self._pick(children.get(key) or self._find(tree, key), part)
        elif tree.kind == LEAF:
            yield tree, value
        elif _is_bare_variable(tree, value):
            yield from self._pick(tree.children[0], value)
        else:
            for child, part in zip(tree.children, tree.parts(value, self._role), strict=True):
                if part is not None:
                    yield from self._pick(child, part)

    def _is_by_key(self, tree: Tree, value: Any) -> bool:
        if not isinstance(value, Mapping) or (tree.kind == LEAF and tree is not self._tree):
            return False
        # A library's mapping may have numbered its children, and then only JAX knows their order.
        return not (value and tree.is_our_class(value) and tree.keys == [*range(len(value))])

    def _find(self, tree: Tree, key: Any) -> Tree:
        """As in a file, "/" may stand for ".", and the group's name may be added or left out."""
        path = f"{tree.name}.{key}"
        paths = [path, str(key), f"{self.name}.{path}"] if tree is self._tree else [path]
        for name in (*paths, *(each.replace("/", ".") for each in paths)):
            if found := self._by_name.get(name):
                return found
        raise self._unknown(path.removeprefix(f"{self.name}."))

    def _has_none(self) -> str:
        what = "parameters" if self.name == "params" else "state"
        return f"the program has no {what}: export it with {self.name}="

    def _unknown(self, name: str) -> UnknownNameError:
        names = [port.name.removeprefix(f"{self.name}.") for port in self.ports]
        if not names:
            hint = self._has_none()
        elif len(names) <= _MOST_LISTED:
            hint = f"names: {', '.join(names)}"
        else:
            hint = f"nearest: {', '.join(difflib.get_close_matches(name, names, cutoff=0))}"
        return UnknownNameError(f'no {self._role} is named "{name}" ({hint})')
