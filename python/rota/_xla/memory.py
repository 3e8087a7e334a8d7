"""Gives XLA's allocations their places among a program's buffers."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Iterator
from typing import Any

from rota import _ports
from rota._errors import ExportError
from rota._manifest import Json, Signature
from rota._xla.executable import Executable, Slice
from rota._xla.schema import enum_name
from rota._xla.views import View

# Past these, a loop's own temporaries would push other data out of the caches.
_MOST_PRIVATE_BYTES, _MOST_PRIVATE_BYTES_IN_ALL = 64 * 1024, 512 * 1024


def element_of(shape: Any) -> str | None:
    """Our name for the shape's element type, if we have one and XLA does not pack it."""
    name = enum_name(shape, "element_type").lower().replace("pred", "bool")
    name = "i" + name[1:] if name.startswith("s") else name
    return (
        name
        if name in _ports.ELEMENTS and _ports.stored_bits(_ports.numpy_dtype(name)) >= 8
        else None
    )


def view_of(shape: Any) -> View:
    return View.dense(shape.dimensions, shape.layout.minor_to_major)


def slice_of(proto: Any) -> Slice:
    proto = getattr(proto, "slice", proto)
    return Slice(proto.buffer_allocation_index, proto.offset, proto.size)


class Memory:
    def __init__(self, executable: Executable, signature: Signature) -> None:
        self._executable = executable
        self.scratch: list[Json] = []
        self.literals: dict[str, bytes] = {}
        self._shared: Collection[Slice] | None = None  # inside `keep_private`
        self._private: dict[Slice, str] = {}
        self._private_room = _MOST_PRIVATE_BYTES_IN_ALL
        # Ordered effects put tokens, which take no memory, before the parameters and the results.
        tokens = executable.token_count()
        parameters = signature.parameter_ids
        self._ids: dict[int, str] = {
            index: parameters[allocation.parameter_number - tokens]
            for index, allocation in executable.allocations.items()
            if allocation.is_entry_computation_parameter and allocation.parameter_number >= tokens
        }
        # A result that has an allocation to itself is computed right in the caller's buffer.
        ports = [*signature.state, *signature.outputs]
        self._displaced: list[tuple[str, Slice, Any]] = []
        results = executable.results()[tokens:]
        for id_, port, (place, shape) in zip(signature.result_ids, ports, results, strict=True):
            if place.size != math.prod(port.shape) * port.dtype.itemsize:
                raise ExportError(
                    f'XLA gives "{port.name}" {place.size} bytes, which is not {port.type}'
                )
            allocation = executable.allocations[place.allocation]
            is_row_major = view_of(shape).is_dense
            fits = is_row_major and allocation.size == place.size and not allocation.is_constant
            if id_.startswith("o") and fits:
                self._ids.setdefault(place.allocation, id_)
            if place.size > 0 and not (is_row_major and self._ids.get(place.allocation) == id_):
                self._displaced.append((id_, place, shape))

    def temporary(self, size: int) -> str:
        self.scratch.append({"name": f"t{len(self.scratch)}", "type": f"u8[{size}]"})
        return str(self.scratch[-1]["name"])

    def zeros(self, size: int) -> Json:
        name = f"c{len(self.literals)}"
        self.literals[name] = bytes(size)
        return {"buffer": name}

    def _id(self, index: int) -> str:
        if index not in self._ids:
            allocation = self._executable.allocations[index]
            if allocation.is_constant:
                self._ids[index] = f"c{len(self.literals)}"
                self.literals[self._ids[index]] = self._executable.literal(allocation)
            else:
                self._ids[index] = self.temporary(allocation.size)
        return self._ids[index]

    @contextlib.contextmanager
    def keep_private(self, shared: Collection[Slice] | None) -> Iterator[None]:
        """Gives a loop's small temporaries, which are all but `shared`, memory of their own. XLA
        lets two loops use the same, and they could then not run at once."""
        if shared is None or self._shared is not None:
            yield
            return
        self._shared, self._private = shared, {}
        try:
            yield
        finally:
            self._shared = None

    def _place(self, place: Slice) -> tuple[str, int]:
        """The slice's buffer and offset."""
        allocation = self._executable.allocations[place.allocation]
        is_fixed = allocation.is_constant or allocation.is_entry_computation_parameter
        if self._shared is None or is_fixed or place in self._shared:
            return self._id(place.allocation), place.offset
        if place not in self._private:
            if not 0 < place.size <= min(_MOST_PRIVATE_BYTES, self._private_room):
                return self._id(place.allocation), place.offset
            self._private[place] = self.temporary(place.size)
            self._private_room -= place.size
        return self._private[place], 0

    def operand(self, place: Slice, element: str | None = None, view: View | None = None) -> Json:
        """The slice as a step's operand: plain bytes, or that view of its elements."""
        if element is None or view is None:
            element, view = "u8", View.dense([place.size])
        buffer, offset = self._place(place)
        operand: Json = {"buffer": buffer, "type": f"{element}[{','.join(map(str, view.shape))}]"}
        offset += view.offset * _ports.numpy_dtype(element).itemsize
        if offset:
            operand["offset"] = offset
        if not view.is_dense:
            operand["strides"] = list(view.strides)
        return operand

    def shaped(self, proto: Any, view: View | None = None, element: str | None = None) -> Json:
        """A slice that comes with its shape, in its own layout and type unless others are given."""
        return self.operand(
            slice_of(proto), element or element_of(proto.shape), view or view_of(proto.shape)
        )

    def opaque(self, proto: Any, shape: Any) -> Json:
        """A slice for compiled code, which knows the layout. The type is for people and for the
        check of NaNs. Without a `shape` it is plain bytes."""
        if shape is None:
            return self.operand(slice_of(proto))
        sizes = shape.dimensions if len(shape.dimensions) <= 8 else [math.prod(shape.dimensions)]
        return self.operand(slice_of(proto), element_of(shape), View.dense(sizes))

    def final_copies(self) -> list[Json]:
        """Steps that bring home the results which XLA left elsewhere."""
        first: list[Json] = []
        then: list[Json] = []
        for id_, place, shape in self._displaced:
            source = self.operand(place, element_of(shape), view_of(shape))
            target = {"buffer": id_, "type": source["type"]}
            if id_.startswith("s") and source["buffer"].startswith("s"):
                # Pieces of state may have swapped, so all are read before any is written.
                held = {"buffer": self.temporary(place.size), "type": source["type"]}
                first.append({"op": "copy", "from": source, "to": held})
                source = held
            (then if id_.startswith("s") else first).append(
                {"op": "copy", "from": source, "to": target}
            )
        return first + then
