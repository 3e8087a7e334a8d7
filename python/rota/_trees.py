"""Pytrees without JAX: takes arguments apart, and puts results together, by a stored structure.

A structure is JSON: "leaf", null, or {"kind", "keys", "children"}. The kind is "tuple", "list",
"dict" or "node". A node is any other container, and also has "module" and "class", and what is
needed to make one: see `_jax/structure.py`. Keys that are not of JSON's own types have their
"key_classes". A static argument has the kind "static", and no leaves.
"""

from __future__ import annotations

import base64
import contextlib
import functools
import math
import numbers
import pickle
import re
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from rota._errors import InputError
from rota._snapshots import Snapshot

Structure = Any
LEAF = "leaf"
STATIC = "static"
LEFT_OUT = object()  # in place of a static argument

# Nodes and classes that this process exported and could not store, by their structure's "token".
local_objects: dict[str, Any] = {}


def find_class(facts: dict[str, Any]) -> Any:
    """The "class" in the "module", if that is loaded. Nothing is imported for it."""
    module = sys.modules.get(facts["module"])
    return functools.reduce(
        lambda scope, name: getattr(scope, name, None), facts["class"].split("."), module
    )


def _key(stored: Any, facts: dict[str, Any] | None = None) -> Any:
    """JSON has lists for tuples, and plain values for those of other classes, such as enums."""
    facts = facts or {}
    if isinstance(stored, list):
        stored = tuple(map(_key, stored, facts.get("items") or [None] * len(stored)))
    kind = local_objects.get(
        facts.get("token", ""), find_class(facts) if "class" in facts else None
    )
    with contextlib.suppress(TypeError, ValueError):  # the class may have changed since
        if isinstance(kind, type) and issubclass(kind, type(stored)):
            return getattr(kind, "_make", kind)(stored)
    return stored


def _spell(value: Any) -> str:
    """Text that is the same for equal values, in any process."""
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_spell, value))})"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(_spell, value)))}}}"
    if isinstance(value, numbers.Real):
        is_whole = isinstance(value, numbers.Integral) or float(value).is_integer()
        return str(math.floor(value) if is_whole else float(value))
    return re.sub(r" at 0x[0-9a-f]+", "", ascii(value))


def static(value: Any) -> Structure:
    """The structure of an argument that was fixed at export."""
    return {"kind": STATIC, "value": _spell(value)}


class Tree:
    """One level of a structure. `name` is its dotted path."""

    def __init__(self, structure: Structure, name: str) -> None:
        self.name = name
        self.kind: str = structure["kind"] if isinstance(structure, dict) else structure or "none"
        self.facts: dict[str, Any] = structure if isinstance(structure, dict) else {}
        self.keys: list[Any] = [_key(key) for key in self.facts.get("keys", ())]
        self.children = [
            Tree(child, f"{name}.{key}" if name else str(key))
            for key, child in zip(self.keys, self.facts.get("children", ()), strict=True)
        ]
        self.is_flat = all(child.kind == LEAF for child in self.children)
        self._treedef: Any = local_objects.get(self.facts.get("token", ""))
        self._is_faithful = self._treedef is not None or "token" not in self.facts
        self._nested = [(i, child) for i, child in enumerate(self.children) if child.kind != LEAF]
        self._snapshot: Snapshot | None = None  # of the last node that JAX was asked about
        self._takes_snapshots = True

    def flatten(self, value: Any, leaves: list[Any], role: str) -> None:
        """Appends the leaves of `value`, which must have this structure."""
        if self.kind == LEAF:
            leaves.append(value)
            return
        parts, done = self.parts(value, role), 0
        for index, child in self._nested:
            leaves += parts[done:index]
            child.flatten(parts[index], leaves, role)
            done = index + 1
        leaves += parts[done:]

    def build(self, leaves: Iterator[Any]) -> Any:
        """Makes a value of this structure from the next leaves."""
        if self.kind == LEAF:
            return next(leaves)
        parts = [
            next(leaves) if child.kind == LEAF else child.build(leaves) for child in self.children
        ]
        if self.kind == "tuple":
            return tuple(parts)
        if self.kind == "list":
            return parts
        if self.kind == "none":
            return None
        make = self._node_maker() if self.kind == "node" else None
        if make:
            return make(parts)
        classes = self.facts.get("key_classes")
        keys = map(_key, self.facts["keys"], classes) if classes else self.keys
        return dict(zip(keys, parts, strict=True))

    def _refuse(self, role: str, problem: str) -> InputError:
        return InputError(f'{role} "{self.name}": {problem}')

    def parts(self, value: Any, role: str) -> Sequence[Any]:
        """The value's children, in the order of ours."""
        if (snapshot := self._snapshot) and (known := snapshot.children(value)) is not None:
            return known
        if self.kind == STATIC:
            if value is not LEFT_OUT and _spell(value) != self.facts["value"]:
                exported = self.facts["value"]
                raise self._refuse(role, f"it is static: expected {exported}, got {_spell(value)}")
            return ()
        if self.kind == "none":
            if value is not None:
                raise self._refuse(role, f"expected None, got {type(value).__name__}")
            return ()
        is_plain = type(value) in (dict, tuple, list) and not self.is_our_class(value)
        if not is_plain and (parts := self._node_parts(value, role)) is not None:
            return parts
        if isinstance(value, dict | Mapping) and self.kind in ("dict", "node"):
            return self._by_key(value, role)
        if self.kind == "node" and hasattr(value, "_asdict"):
            return self._by_key(value._asdict(), role)
        if isinstance(value, tuple | list) and self.kind != "dict":
            if len(value) != len(self.keys):
                raise self._refuse(role, f"expected {len(self.keys)} items, got {len(value)}")
            return value
        if self.is_our_class(value) and all(hasattr(value, str(key)) for key in self.keys):
            return [getattr(value, key) for key in self.keys]
        raise self._wrong_class(value, role)

    def is_our_class(self, value: Any) -> bool:
        return type(value).__qualname__ == self.facts.get("class")

    def _wrong_class(self, value: Any, role: str) -> InputError:
        expected = self.facts.get("class", self.kind)
        return self._refuse(role, f"expected a {expected}, got {type(value).__name__}")

    def _by_key(self, value: Mapping[Any, Any], role: str) -> list[Any]:
        parts = [value[key] for key in self.keys if key in value]
        if len(parts) < len(self.keys):
            pairs = zip(self.keys, self.children, strict=True)
            missing = next(child for key, child in pairs if key not in value)
            raise InputError(f'{role} "{missing.name}" is missing')
        if len(value) > len(parts):
            extra = next(key for key in value if key not in self.keys)
            raise self._refuse(role, f"unexpected key {extra!r}")
        return parts

    def _node_parts(self, value: Any, role: str) -> Sequence[Any] | None:
        """Asks JAX, if it is loaded, since only it can see a node's children and static fields."""
        jax = sys.modules.get("jax")
        if jax is None or self.kind != "node" or type(value) in (OrderedDict, defaultdict):
            return None
        parts, treedef = jax.tree.flatten(value, is_leaf=lambda part: part is not value)
        if treedef.node_data() is None:
            return None
        if not self.is_our_class(value):
            if hasattr(value, "_asdict"):
                return None
            raise self._wrong_class(value, role)
        exported = self._exported_treedef()
        if len(parts) != len(self.keys) or (
            exported is not None
            and self._is_faithful
            and exported.node_data()[1] != treedef.node_data()[1]
        ):
            raise self._refuse(
                role, "its static fields differ from those that it was exported with"
            )
        if exported is not None and self._takes_snapshots:
            self._snapshot = snapshot = Snapshot.take(value, self.keys, parts)
            self._takes_snapshots = snapshot is not None
        return list(parts)

    def _exported_treedef(self) -> Any:
        if (
            self._treedef is None
            and "pickle" in self.facts
            and "jax" in sys.modules
            and find_class(self.facts)
        ):
            try:
                self._treedef = pickle.loads(base64.b64decode(self.facts["pickle"]))
            except Exception:  # its library has changed since, so a dict is the best there is
                del self.facts["pickle"]
        return self._treedef

    def _node_maker(self) -> Callable[[list[Any]], Any] | None:
        treedef = self._exported_treedef()
        if treedef is not None:
            return treedef.unflatten  # type: ignore[no-any-return]
        kind = find_class(self.facts)
        if list(getattr(kind, "_fields", [None])) == self.keys:
            return kind._make  # type: ignore[no-any-return]
        return None
