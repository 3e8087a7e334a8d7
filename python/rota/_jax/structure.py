"""Describes JAX's pytrees in the JSON that `rota._trees` reads."""

from __future__ import annotations

import base64
import contextlib
import io
import pickle
import pkgutil
import re
import sys
import uuid
from typing import Any

import jax

from rota import _trees
from rota._errors import ExportError
from rota._trees import LEAF, Structure

MOST_DEPTH = 100

_PLAIN: dict[type, str] = {tuple: "tuple", list: "list", dict: "dict"}


def _is_storable(key: Any) -> bool:
    if isinstance(key, tuple) and (type(key) is tuple or hasattr(key, "_make")):
        return all(map(_is_storable, key))
    if isinstance(key, str):
        return not re.search("[\0\ud800-\udfff]", key)
    return key is None or (isinstance(key, int | float) and abs(key) < 2**63)


def _class_facts(kind: type) -> dict[str, Any]:
    return {"module": kind.__module__, "class": kind.__qualname__}


def _key_class(key: Any) -> dict[str, Any] | None:
    """What JSON would lose of a key, such as an IntEnum's class; None if nothing."""
    facts: dict[str, Any] = {}
    if isinstance(key, tuple) and any(items := list(map(_key_class, key))):
        facts["items"] = items
    if type(key) not in (tuple, str, int, float, bool, type(None)):
        facts |= _class_facts(type(key))
        if _trees.find_class(facts) is not type(key):
            facts["token"] = _token(type(key))
    return facts or None


def _token(thing: Any) -> str:
    """A name for what cannot be stored, which only this process knows."""
    known = _trees.local_objects
    token = next((t for t, other in known.items() if other == thing), uuid.uuid4().hex)
    known[token] = thing
    return token


def _key(step: Any) -> Any:
    """The index, name or key in one step of a JAX key path."""
    return next(
        (getattr(step, name) for name in ("key", "name", "idx") if hasattr(step, name)), str(step)
    )


class _Pickler(pickle.Pickler):
    """Libraries mark absent fields with sentinels, which must keep their identity."""

    def reducer_override(self, value: Any) -> Any:
        module = type(value).__module__
        if module != "builtins" and not callable(value):
            for name, other in list(vars(sys.modules.get(module, object)).items()):
                if other is value:
                    return pkgutil.resolve_name, (f"{module}:{name}",)
        return NotImplemented


def _node_facts(kind: type, treedef: Any) -> dict[str, Any]:
    """What it takes to make this node again: a pickle, and if that is not faithful, a token that
    only this process knows."""
    facts = _class_facts(kind)
    with contextlib.suppress(Exception):  # pickle passes on whatever the class raises
        stored = io.BytesIO()
        _Pickler(stored).dump(treedef)
        is_faithful = pickle.loads(stored.getvalue()) == treedef
        facts["pickle"] = base64.b64encode(stored.getvalue()).decode()
        if is_faithful:
            return facts
    return facts | {"token": _token(treedef)}


def describe(tree: Any, name: str, leaf_names: list[str], depth: int = 0) -> Structure:
    """The structure of `tree`. The dotted names of its leaves are appended to `leaf_names`."""
    if tree is None:
        return None
    if depth > MOST_DEPTH:
        raise ExportError(f'"{name.split(".")[0]}" is nested past the limit of {MOST_DEPTH} levels')
    pairs, treedef = jax.tree.flatten_with_path(tree, is_leaf=lambda part: part is not tree)
    if treedef.node_data() is None:
        leaf_names.append(name)
        return LEAF
    keys = [_key(path[0]) for path, _ in pairs]
    kind = _PLAIN.get(type(tree), "node")
    if not all(map(_is_storable, keys)):
        # Only JAX can then take it apart and put it together.
        kind, keys = "node", list(range(len(keys)))
    children = [
        describe(part, f"{name}.{key}", leaf_names, depth + 1)
        for key, (_, part) in zip(keys, pairs, strict=True)
    ]
    facts = _node_facts(type(tree), treedef) if kind == "node" else {}
    if any(classes := list(map(_key_class, keys))):
        facts["key_classes"] = classes
    return {"kind": kind, "keys": keys, "children": children, **facts}


def distinct(names: list[str]) -> list[str]:
    """Keys with dots in them can spell one name twice; the later ones get "#2" and so on."""
    counts: dict[str, int] = {}
    result = []
    for name in names:
        counts[name] = counts.get(name, 0) + 1
        result.append(name if counts[name] == 1 else f"{name}#{counts[name]}")
    return result
