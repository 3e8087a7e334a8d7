"""Small questions about, and changes to, a StableHLO module."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from rota import _ports
from rota._xla.products import Dot
from rota._xla.views import View

# A function this short, such as relu, may hide the end of a pattern.
_SHORT_FUNCTION = 4
_MOST_FOLLOWED = 64
# JAX 0.9 has one class for all locations. Its stacks are whole, and its XLA drops a nested one.
_HAS_OLD_LOCATIONS = hasattr(ir.Location, "is_a_name")

CALLS = ("func.call", "stablehlo.composite")
BRANCHINGS = ("stablehlo.case", "stablehlo.if")
REARRANGEMENTS = ("transpose", "broadcast_in_dim", "reshape", "slice")
WIDENINGS = (*REARRANGEMENTS, "convert", "bitcast_convert", "xor", "add", "subtract", "multiply")
ELEMENTWISE = (
    *("abs", "add", "and", "clamp", "compare", "convert", "divide", "exponential", "floor", "log"),
    *("maximum", "minimum", "multiply", "negate", "not", "or", "popcnt", "round_nearest_even"),
    *("rsqrt", "select", "sign", "sqrt", "square", "subtract", "tanh", "xor"),
)
FENCE = "rota_fence"  # the target of the calls that updates.py adds
TOKEN = "!stablehlo.token"
XLA_ATTRIBUTES = "mhlo.frontend_attributes"
MESSAGES = "rota_messages"  # one of those, on a callback that only raises an error


def operations(parent: Any) -> Iterator[Any]:
    """Everything nested in `parent`, in order."""
    for region in parent.regions:
        for block in region.blocks:
            for view in list(block.operations):
                yield view.operation
                yield from operations(view.operation)


def is_inside_a_kernel(operation: Any) -> bool:
    """Whether it is part of a reducer, a comparator or the like, which XLA compiles whole."""
    while (operation := operation.parent).name != "func.func":
        if operation.name not in ("stablehlo.while", *BRANCHINGS):
            return not operation.name.startswith("sdy.")
    return False


def children(block: Any) -> list[Any]:
    return [view.operation for view in block.operations]


def callee(call: Any) -> str:
    key = "callee" if call.name == "func.call" else "decomposition"
    return str(ir.FlatSymbolRefAttr(call.attributes[key]).value)


def call_target(operation: Any) -> str:
    """What a custom call calls, or "" for any other operation."""
    is_call = operation.name == "stablehlo.custom_call"
    return str(operation.attributes["call_target_name"].value) if is_call else ""


def tell_xla(operation: Any, texts: Mapping[str, str]) -> None:
    """Sets the attributes that XLA keeps on the operation's instruction."""
    named = {name: ir.StringAttr.get(text) for name, text in texts.items()}
    operation.attributes[XLA_ATTRIBUTES] = ir.DictAttr.get(named)


def first_operand_as_result() -> Any:
    """The `output_operand_aliases` of a custom call that works in place."""
    indices = "output_tuple_indices = [], operand_index = 0, operand_tuple_indices = []"
    return ir.Attribute.parse(f"[#stablehlo.output_operand_alias<{indices}>]")


def attributes(operation: Any) -> list[tuple[str, Any]]:
    named = [operation.attributes[index] for index in range(len(operation.attributes))]
    return [(each.name, each.attr) for each in named]


def producer(value: Any) -> Any:
    """The operation that gives `value`, or None for a block's argument."""
    owner = value.owner
    return None if isinstance(owner, ir.Block) else owner.operation


def made_by(value: Any, *names: str) -> Any:
    """The producer, if it is one of the named StableHLO operations."""
    operation = producer(value)
    return (
        operation
        if operation is not None and operation.name.removeprefix("stablehlo.") in names
        else None
    )


def sole_user(value: Any, name: str) -> Any:
    """The named operation, if it is the only use of `value` and in its producer's block."""
    uses = list(value.uses)
    if len(uses) != 1:
        return None
    user = uses[0].owner.operation
    return (
        user if user.name == f"stablehlo.{name}" and user.block == producer(value).block else None
    )


def shape(value: Any) -> tuple[int, ...]:
    return tuple(ir.RankedTensorType(value.type).shape)


def element(value: Any) -> str:
    return str(ir.RankedTensorType(value.type).element_type)


def dtype(value: Any) -> Any:
    return _ports.numpy_dtype(element_name(element(value)))


def element_name(element: str) -> str:
    """Our name for one of MLIR's element types."""
    renamed = {"i1": "bool", "complex<f32>": "c64", "complex<f64>": "c128"}
    return renamed.get(element, element.replace("ui", "u").lower())


def _with_element(value: Any, name: str) -> Any:
    return ir.RankedTensorType.get(shape(value), ir.Type.parse(name))


def converted(value: Any, name: str) -> Any:
    return value if element(value) == name else stablehlo.convert(_with_element(value, name), value)


def clamped(indices: Any, last: int) -> Any:
    ends = (np.array(end, dtype(indices)) for end in (0, last))
    least, most = (stablehlo.constant(ir.DenseElementsAttr.get(end)) for end in ends)
    return stablehlo.clamp(least, indices, most)


def compare(left: Any, direction: str, right: Any) -> Any:
    return stablehlo.compare(left, right, stablehlo.ComparisonDirectionAttr.get(direction))


def give_in(operation: Any, name: str) -> None:
    """Changes the type of the result of an operation that is about to be replaced."""
    (result,) = operation.results
    if element(result) != name:
        with ir.InsertionPoint(operation), operation.location:
            narrowed = stablehlo.convert(result.type, result)
        narrowed.owner.move_after(operation)
        result.replace_all_uses_except(narrowed, narrowed.owner.operation)
        result.set_type(_with_element(result, name))


def compute_in(operation: Any, working: Callable[[str], str]) -> None:
    """Has the operation work in other element types, with conversions around it."""
    with ir.InsertionPoint(operation), operation.location:
        for index, operand in enumerate(list(operation.operands)):
            operation.operands[index] = converted(operand, working(element(operand)))
        for result in operation.results:
            if working(element(result)) != element(result):
                narrowed = stablehlo.convert(result.type, result)
                narrowed.owner.move_after(operation)
                result.replace_all_uses_except(narrowed, narrowed.owner.operation)
        inside = [value for inner in operations(operation) for value in inner.results]
        inside += [value for region in operation.regions for value in region.blocks[0].arguments]
        for value in (*operation.results, *inside):
            value.set_type(_with_element(value, working(element(value))))


def integers(operation: Any, name: str) -> list[int]:
    return list(ir.DenseI64ArrayAttr(operation.attributes[name]))


def dot_axes(operation: Any) -> Dot:
    numbers = stablehlo.DotDimensionNumbers(operation.attributes["dot_dimension_numbers"])
    return Dot(
        numbers.lhs_batching_dimensions,
        numbers.rhs_batching_dimensions,
        numbers.lhs_contracting_dimensions,
        numbers.rhs_contracting_dimensions,
    )


def direction(comparison: Any) -> str:
    """Such as "LT"."""
    attribute = comparison.attributes["comparison_direction"]
    return str(stablehlo.ComparisonDirectionAttr(attribute).value)


def real_constant(value: Any) -> Any:
    """Its elements, or None. MLIR's bindings abort on reading those of a complex constant."""
    operation = made_by(value, "constant")
    return (
        None if operation is None or "complex" in element(value) else operation.attributes["value"]
    )


def literal(value: Any) -> float | None:
    """The one number in a constant of any real type, however it is repeated and converted."""
    operation = made_by(value, *REARRANGEMENTS, "convert", "negate", "constant")
    if operation is None or "complex" in element(value):
        return None
    if operation.name == "stablehlo.constant":
        elements = real_constant(value)
        if not isinstance(elements, ir.DenseElementsAttr) or not elements.is_splat:
            return None
        number = elements.get_splat_value().value
        return float(number) if float(number) == number or math.isnan(number) else None
    source = operation.operands[0]
    if (number := literal(source)) is None:
        return None
    if operation.name == "stablehlo.negate":
        number = -number
    elif element(source) == element(value):
        return number
    if element_name(element(value)) not in _ports.ELEMENTS:
        return None
    with np.errstate(all="ignore"):
        converted = float(np.array(number).astype(dtype(value)))
    # NumPy and XLA differ on what an integer type cannot hold.
    is_integer = element(value)[0] in "iu" and element(value) != "i1"
    return None if is_integer and converted != number else converted


def splat(value: Any) -> float | None:
    """The same, of f32 and f64 alone."""
    return literal(value) if element(value) in ("f32", "f64") else None


def byte(value: Any) -> int | None:
    """The bits of a literal, if it is of bytes."""
    number = literal(value) if element(value) in ("i8", "ui8") else None
    return None if number is None else int(number) & 255


def reducer(operation: Any) -> str | None:
    """If it reduces one tensor with one operation, the name of that."""
    if operation.name != "stablehlo.reduce" or len(operation.results) != 1:
        return None
    return combiner(operation.regions[0])


def identity(name: str, type_: np.dtype[Any]) -> float:
    """Of a "sum", a "product", a "max" or a "min"."""
    is_integer = type_.kind in "iu"
    ends = (np.iinfo(type_).min, np.iinfo(type_).max) if is_integer else (-math.inf, math.inf)
    return {"sum": 0, "product": 1, "max": ends[0], "min": ends[1]}[name]


def combiner(region: Any) -> str | None:
    """If the region combines its two arguments with one operation, the name of that."""
    block = region.blocks[0]
    *body, ending = children(block)
    is_plain = (
        len(body) == 1
        and set(body[0].operands) == set(block.arguments)
        and list(ending.operands) == list(body[0].results)
    )
    return str(body[0].name) if is_plain else None


def row_reducer(operation: Any) -> str | None:
    """The same, if it reduces the last axis alone."""
    name = reducer(operation)
    last = [len(shape(operation.operands[0])) - 1] if name else None
    return name if name and integers(operation, "dimensions") == last else None


def is_zero(value: Any) -> bool:
    while (operation := made_by(value, "broadcast_in_dim", "convert")) is not None:
        value = operation.operands[0]
    if (elements := real_constant(value)) is None or not ir.DenseElementsAttr(elements).is_splat:
        return False
    return str(elements).startswith(("dense<0.000000e+00>", "dense<0>"))


def is_stored(value: Any) -> bool:
    """Whether it is in memory anyway, rather than something XLA would fuse into its user."""
    return (
        producer(value) is None
        or made_by(value, "constant", "custom_call", "dot_general", "convolution") is not None
    )


def unselected(value: Any) -> Any:
    """Under vmap, each operand of a cond is broadcast, and chosen from two copies of itself."""
    while (choice := made_by(value, "select")) and choice.operands[1] == choice.operands[2]:
        value = choice.operands[1]
    return value


def rearranged(operation: Any, view: Any) -> Any:
    """What one of REARRANGEMENTS makes of a view of its operand, or None if it must copy."""
    result = shape(operation.results[0])
    match operation.name.removeprefix("stablehlo."):
        case "transpose":
            return view.transposed(integers(operation, "permutation"))
        case "broadcast_in_dim":
            return view.broadcast(result, integers(operation, "broadcast_dimensions"))
        case "reshape":
            return view.reshaped(result)
    return view.sliced(result, integers(operation, "start_indices"), integers(operation, "strides"))


def underlying(value: Any) -> tuple[Any, View]:
    """Sees through operations that only rearrange: `value` as a view of an earlier one."""
    value, view = unselected(value), None
    if operation := made_by(value, *REARRANGEMENTS):
        source, inner = underlying(operation.operands[0])
        if operation.name != "stablehlo.slice" or is_stored(source):
            view = rearranged(operation, inner)
    return (source, view) if view else (value, View.dense(shape(value)))


def is_strided(value: Any, axis: int) -> bool:
    """Whether a kernel that computes it along that axis skips through some memory."""
    pending = [(value, axis)]
    seen: set[Any] = set()
    while pending and len(seen) < _MOST_FOLLOWED:
        value, axis = pending.pop()
        source, view = underlying(value)
        if view.strides[axis] > 1:
            return True
        operation = made_by(source, *ELEMENTWISE, "slice")
        if operation is None or operation in seen or view.strides[axis] == 0:
            continue
        seen.add(operation)
        inner = max((each for each, size in enumerate(shape(source)) if size > 1), default=0)
        pending += [(each, inner) for each in operation.operands if shape(each)]
    return False


def outside_loops(value: Any) -> Any:
    """The value that it stands for, if loops only hand it around."""
    while (
        producer(value) is None and (loop := value.owner.owner.operation).name == "stablehlo.while"
    ):
        index = ir.BlockArgument(value).arg_number
        body = loop.regions[1].blocks[0]
        if body.operations[len(body.operations) - 1].operands[index] != body.arguments[index]:
            break
        value = loop.operands[index]
    return value


def is_constant(value: Any, weights: Sequence[Any]) -> bool:
    """Whether it is a literal or one of `weights`, perhaps handed unchanged around a loop."""
    value = outside_loops(value)
    return made_by(value, "constant") is not None or value in weights


def erase_with_sources(operation: Any) -> None:
    """Erases an operation that has no users, and what only rearranged or widened its operands."""
    sources = {source for value in operation.operands if (source := made_by(value, *WIDENINGS))}
    unused = [s for s in sources if all(u.owner.operation == operation for u in s.results[0].uses)]
    operation.erase()
    for source in unused:
        erase_with_sources(source)


def functions(module: Any) -> dict[str, Any]:
    found = (view.operation for view in module.body.operations)
    return {
        ir.StringAttr(op.attributes["sym_name"]).value: op for op in found if op.name == "func.func"
    }


def split_location(location: Any) -> tuple[str, Any]:
    """JAX gives a location as the operation's name, around its Python stack."""
    is_named = location.is_a_name() if _HAS_OLD_LOCATIONS else hasattr(location, "name_str")
    return (location.name_str, location.child_loc) if is_named else ("", location)


def name_of(operation: Any) -> str:
    """The scopes that it was bound in, and its primitive, with slashes between."""
    return split_location(operation.location)[0]


def _note_caller(inside: Iterator[Any], call: Any) -> None:
    """Keeps the whole stack and all scopes, which in a function are counted from its start. A
    scope of Rota's own is about the call alone."""
    scopes, callers = split_location(call.location)
    scopes = re.sub(r"rota\.[\w.]+\[[^\]]*\]", "", scopes)
    for operation in inside:
        name, stack = split_location(operation.location)
        if not _HAS_OLD_LOCATIONS or operation.name in ("stablehlo.custom_call", "stablehlo.fft"):
            stack = ir.Location.callsite(stack, [callers])
        name = "/".join(filter(None, (scopes, name)))
        operation.location = ir.Location.name(name, stack) if name else stack


def inline(call: Any, function: Any) -> list[Any]:
    """Returns the operations that take the call's place."""
    copy = function.clone(ir.InsertionPoint(call)).operation
    block = copy.regions[0].blocks[0]
    for argument, operand in zip(block.arguments, call.operands, strict=True):
        argument.replace_all_uses_with(operand)
    _note_caller(operations(copy), call)
    *body, ending = children(block)
    for operation in body:
        operation.move_before(copy)
    for result, returned in zip(call.results, ending.operands, strict=True):
        result.replace_all_uses_with(returned)
    copy.erase()
    call.erase()
    return body


def inline_calls(module: Any, matters: Callable[[Any], bool]) -> None:
    """Opens up each call that leads to an operation that matters, or to a very short function.
    XLA knows some composites by name, so a short one is left as it is."""
    by_name = functions(module)

    @functools.cache
    def visit(name: str) -> tuple[bool, bool]:
        """Whether it matters, and whether it is short."""
        if name in begun:  # it calls itself
            return False, False
        begun.add(name)
        for call in [op for op in operations(by_name[name]) if op.name in CALLS]:
            does_matter, is_short = visit(callee(call))
            if does_matter or (is_short and call.name == "func.call"):
                inline(call, by_name[callee(call)])
        body = list(operations(by_name[name]))
        return any(map(matters, body)), len(body) <= _SHORT_FUNCTION

    begun: set[str] = set()
    visit("main")
