"""Tells which operations are small enough to write out, without evaluating them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rota._xla import graph, unrolling
from rota._xla.scalar import elementwise, lapack
from rota._xla.scalar.terms import Type

# Past this, loops and Rota's own steps are quicker, unless most elements are zeros.
MOST_SMALL_ELEMENTS, MOST_SPARSE_ELEMENTS = 1500, 1 << 15
MOST_TINY_ELEMENTS = 48  # for the work around a network's layers, where the whole does not gain
# A dot may have this many products, or any number if its sums are short.
_MOST_PRODUCTS, _MOST_SHORT_SUM = 4096, 16
_MOST_SORTED = 8
_MOST_TURNS, _MOST_UNROLLED = 32, 8192  # turns, and their elements in all
_MOST_SPECULATED = 256  # the elements of branches that are all computed

_TYPES = {
    "i1": np.dtype(bool),
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (4, 8)},
    **{f"i{8 * size}": np.dtype(f"i{size}") for size in (1, 2, 4, 8)},
    **{f"ui{8 * size}": np.dtype(f"u{size}") for size in (1, 2, 4, 8)},
}

VIEWS = frozenset({"broadcast_in_dim", "reshape", "reverse", "slice", "transpose"})
_FREE = VIEWS | {"constant", "convert", "iota", "return"}
_PLAIN = frozenset({*elementwise.RULES, "bitcast_convert", "compare", "constant", "convert"})
_COMBINING = frozenset({"reduce", "reduce_window", "scatter", "sort"})
_IN_MEMORY = frozenset({"dynamic_slice", "dynamic_update_slice", "gather", "slice"})
_OTHERS = frozenset({"concatenate", "custom_call", "dot_general", "pad"})


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    type: Type

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Size(NamedTuple):
    operations: int  # that do more than name elements
    elements: int  # that they compute


def name_of(operation: Any) -> str:
    dialect, _, name = operation.name.partition(".")
    return str(name if dialect in ("stablehlo", "chlo", "func") else operation.name)


def routine(call: Any) -> str | None:
    found = re.fullmatch(r"lapack_[sd](\w+)_ffi", graph.call_target(call))
    return found[1] if found and found[1] in lapack.ROUTINES else None


def total(sizes: Iterable[Size]) -> Size:
    return Size(*map(sum, zip(Size(0, 0), *sizes, strict=True)))


class Survey:
    """With `reads_memory`, a part may be read from, or written to, an array of any size."""

    def __init__(self, functions: Mapping[str, Any], most: int, reads_memory: bool = False) -> None:
        self.functions, self._most, self._reads_memory = functions, most, reads_memory
        self._tensors: dict[Any, Tensor | None] = {}
        self._has_work: dict[Any, bool] = {}
        self._callees: dict[str, Size | None] = {}

    def _read(self, type_: Any) -> Tensor | None:
        if type_ not in self._tensors:
            found = re.fullmatch(r"tensor<((?:\d+x)*)(\w+)>", str(type_))
            is_known = found and found[2] in _TYPES
            self._tensors[type_] = (
                Tensor(tuple(type_.shape), _TYPES[found[2]]) if found and is_known else None
            )
        return self._tensors[type_]

    def has_tensor(self, value: Any) -> bool:
        return self._read(value.type) is not None

    def tensor(self, value: Any) -> Tensor:
        """Of an operand or a result of a small operation."""
        tensor = self._read(value.type)
        assert tensor
        return tensor

    def blocks(self, operation: Any) -> Size | None:
        """Of one pass through each of its regions."""
        blocks = (block for region in operation.regions for block in region.blocks)
        sizes = []
        for each in (each for block in blocks for each in graph.children(block)):
            if (size := self.measure(each)) is None:
                return None
            sizes.append(size)
        return total(sizes)

    def has_small_work(self, function: Any) -> bool:
        """Whether there is any within it. A function that calls itself has none."""
        if function not in self._has_work:
            self._has_work[function] = False
            inside = list(graph.operations(function))
            callees = [self.functions[graph.callee(e)] for e in inside if e.name == "func.call"]
            sizes = (size for each in inside if (size := self.measure(each)))
            self._has_work[function] = function not in callees and (
                any(size.operations for size in sizes) or any(map(self.has_small_work, callees))
            )
        return self._has_work[function]

    def _callee(self, name: str) -> Size | None:
        if name not in self._callees:
            self._callees[name] = None  # if it calls itself
            self._callees[name] = self.blocks(self.functions[name])
        return self._callees[name]

    def _control(self, name: str, operation: Any) -> Size | None:
        if name == "call":
            return self._callee(graph.callee(operation))
        if name != "while":
            size = self.blocks(operation)
            return size if size and size.elements <= _MOST_SPECULATED else None
        turns = unrolling.turns(operation)
        if turns is None or turns > _MOST_TURNS or not (size := self.blocks(operation)):
            return None
        elements = max(turns, 0) * size.elements
        return Size(size.operations, elements) if elements <= _MOST_UNROLLED else None

    def _elements(self, name: str, operation: Any, given: list[Tensor], made: Tensor) -> int | None:
        match name:
            case "dot_general":
                depth = math.prod(given[0].shape[a] for a in graph.dot_axes(operation)[2])
                is_short = depth <= _MOST_SHORT_SUM and self._most > MOST_SMALL_ELEMENTS
                is_small = is_short or depth * made.size <= _MOST_PRODUCTS
                is_padded = "rota.live" in graph.name_of(operation)
                return 2 * depth * made.size if is_small and not is_padded else None
            case "custom_call":
                if not (found := routine(operation)):
                    return None
                rows = max(given[0].shape[-2:])
                fits = rows <= lapack.LARGEST[found] and all(each.size for each in given)
                return rows * made.size if fits else None
            case "sort":
                length = made.shape[operation.attributes["dimension"].value]
                return 4 * length * made.size if length <= _MOST_SORTED else None
            case "reduce_window":
                count = made.size * math.prod(graph.integers(operation, "window_dimensions"))
                return count if count <= self._most and len(given) == 2 else None
            case "reduce":
                return given[0].size
            case "scatter":
                return given[2].size if len(given) == 3 else None
            case "dynamic_update_slice":
                return given[1].size
            case "bitcast_convert":
                return made.size if given[0].shape == made.shape else None
        return made.size

    def measure(self, operation: Any) -> Size | None:
        """None if it is not small."""
        name = name_of(operation)
        tensors = [self._read(each.type) for each in (*operation.operands, *operation.results)]
        known = [each for each in tensors if each]
        is_control = name in ("call", "case", "if", "while")
        may_be_large = self._reads_memory and (is_control or name in (*_IN_MEMORY, "return"))
        if len(known) < len(tensors) or not (
            may_be_large or all(each.size <= self._most for each in known)
        ):
            return None
        if is_control:
            return self._control(name, operation)
        if name in _FREE:
            return Size(0, 0)
        if name in _COMBINING:
            if not all(
                name_of(each) in _PLAIN | {"return"} for each in graph.operations(operation)
            ):
                return None
        elif name not in _PLAIN and name not in _IN_MEMORY and name not in _OTHERS:
            return None
        count = len(operation.operands)
        if count == len(known) or (name in _COMBINING and not self.blocks(operation)):
            return None
        elements = self._elements(name, operation, known[:count], known[count])
        return None if elements is None else Size(1, elements)
