"""Puts a fusion's step in the place of its group."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from rota._xla import graph, integer_reductions, sources
from rota._xla.calls import Calls, Operand
from rota._xla.fusion import code, groups, layout, operations, reshaping
from rota._xla.fusion.expressions import Expressions, Node
from rota._xla.fusion.operations import REARRANGEMENTS, Domain, name_of, size
from rota._xla.products import Own
from rota._xla.views import View

# A group lies within this many operations of its first reduction.
_REACH = 120
# The most members that a group is tried with, until it fits in a step.
_GROUP_SIZES = (100, 40, 16, 4, 1)
_MOST_OPERANDS = 32
_MOST_CHEAPER_INSTRUCTIONS, _MOST_STORED_TERMS, _LEAST_VECTORISED_TERMS = 12, 2**21, 64

_PLAIN = (
    *(*REARRANGEMENTS, *operations.ARITHMETIC, *operations.FUNCTIONS, *operations.LOGIC),
    *("convert", "compare", "is_finite", "constant", "iota"),
)


def is_candidate(operation: Any) -> bool:
    return operations.domain_of(operation) is not None or reshaping.is_sum_of_products(operation)


def _is_unused(operation: Any) -> bool:
    is_pure = name_of(operation) in (*_PLAIN, "reduce", "slice")
    return is_pure and not any(list(result.uses) for result in operation.results)


def _tensor(shape: Sequence[int], element: str) -> Any:
    return ir.RankedTensorType.get(shape, ir.Type.parse(element))


def _with_dense_vectors(value: Any, view: View) -> Operand:
    """In a layout that gives the view's last axis a stride of 1, if that axis is the value's."""
    dense = View.dense(graph.shape(value))
    axes = {pair: axis for axis, pair in enumerate(zip(*dense[:2], strict=True))}
    pairs = list(zip(view.shape, view.strides, strict=True))
    if view.strides[-1] <= 1 or view.offset or any(p[1] and p not in axes for p in pairs):
        return Operand(value, view)
    moved = Operand.with_last(value, [axes[pairs[-1]]])
    strides = tuple(pair[1] and moved.view.strides[axes[pair]] for pair in pairs)
    return Operand(value, View(view.shape, strides), moved.minor_to_major)


def _made_since(value: Any, leaf: Node) -> list[Any]:
    """The chain of operations that gives the value, after the leaf's own if it has one."""
    if leaf.opcode != "input":
        return [graph.producer(value)]
    if value == leaf.source:
        return []
    return [*_made_since(graph.producer(value).operands[0], leaf), graph.producer(value)]


class _Fusion:
    """A group's step. Making one changes nothing in the module, and may raise TooLargeError."""

    def __init__(self, group: groups.Group) -> None:
        self.group, domain = group, group.domain
        expressions = Expressions(group)
        outputs = [
            code.Output(
                expressions.of(value),
                size(value) < domain.elements,
                graph.element(value) == domain.element,
            )
            for value in group.outputs
        ]
        leaves = [node for node in code.reachable(o.node for o in outputs) if not node.arguments]
        self._inputs = [leaf for leaf in leaves if leaf.opcode != "index"]
        places = dict.fromkeys(leaves, "index") | {n: f"i{i}" for i, n in enumerate(self._inputs)}
        self._passes = code.make_passes(places, outputs)
        self._views = [leaf.view for leaf in self._inputs if leaf.view]
        self._views += [self._view_of_output(value) for value in group.outputs]
        self._copies = layout.copies_to_widen(domain, self._views, self._lengths())
        self._views = [
            layout.repeated(view, domain) if copies > 1 else view
            for view, copies in zip(self._views, self._copies, strict=True)
        ]
        self._work = code.work_of(self._passes, domain.element)
        self._layout = layout.arrange(domain, self._operands(), self._work)
        if len(self._views) > _MOST_OPERANDS or len(self._layout.axes) > layout.MOST_AXES:
            raise code.TooLargeError

    @property
    def is_worthwhile(self) -> bool:
        """XLA may be able to fold one that reads no memory. Along rows, it is quicker at truths
        that the fusion would only read."""
        read = {graph.element(leaf.source) for leaf in self._inputs if leaf.opcode == "input"}
        reductions = [each for each in self.group.members if name_of(each) == "reduce"]
        are_truths = read == {"i1"} and all(map(integer_reductions.is_candidate, reductions))
        return self._layout.is_worthwhile and bool(read) and not are_truths

    @property
    def is_better_apart(self) -> bool:
        """Whether XLA should compute the terms. Its kernel keeps a long formula in registers, which
        repays storing them if they stay in the cache. An extreme must equal one of its terms, and
        XLA might round those differently for another reader."""
        group, domain, vectors = self.group, self.group.domain, self._layout.axes[-1]
        names = [name_of(each) for each in (*group.members, *group.inlined)]
        is_long = len(self._work) == 1 and self._work[0].instructions > _MOST_CHEAPER_INSTRUCTIONS
        is_one_sum = names.count("reduce") == 1 and not any(
            map(operations.is_extreme, group.members)
        )
        suits_xla = (
            vectors.size % domain.shape[-1] == 0
            and domain.shape[-1] >= _LEAST_VECTORISED_TERMS
            and set(names).isdisjoint(operations.SLOW_IN_XLA)
        )
        return is_long and is_one_sum and suits_xla and domain.elements <= _MOST_STORED_TERMS

    def _lengths(self) -> list[int]:
        """Of each operand's memory, or 0 if it is not an input's."""
        inputs = [size(leaf.source) if leaf.opcode == "input" else 0 for leaf in self._inputs]
        return inputs + [0] * len(self.group.outputs)

    def _operands(self) -> list[layout.Stored]:
        own = self.group.domain.element
        kinds = [
            (graph.element(leaf.source), False, not graph.is_stored(leaf.source))
            if leaf.opcode == "input"
            else (own, False, False)
            for leaf in self._inputs
        ]
        kinds += [(self._element_of_output(each), True, False) for each in self.group.outputs]
        return [layout.Stored(view, *kind) for view, kind in zip(self._views, kinds, strict=True)]

    def _element_of_output(self, value: Any) -> str:
        """Integers and truths come out as floats."""
        return "bf16" if graph.element(value) == "bf16" else self.group.domain.element

    def _view_of_output(self, value: Any) -> View:
        domain = self.group.domain
        if size(value) == domain.elements:
            return View.dense(domain.shape)
        rows = View.dense([domain.shape[axis] for axis in domain.kept])
        return rows.broadcast(domain.shape, domain.kept)

    def _input(self, leaf: Node, view: View, copies: int) -> Operand:
        """XLA converts and transposes what is small, so that the step can use it in place."""
        domain = self.group.domain
        if leaf.opcode == "literal":
            number = np.array(leaf.source, {"f32": np.float32, "f64": np.float64}[domain.element])
            return Operand(stablehlo.constant(ir.DenseElementsAttr.get(number)), view)
        if leaf.opcode == "iota":
            return Operand(stablehlo.iota(_tensor([leaf.source], domain.element), 0), view)
        if size(leaf.source) > layout.SMALL_SHARE * domain.elements:
            return Operand(leaf.source, view)
        value = graph.converted(leaf.source, domain.element)
        if copies == 1:
            return _with_dense_vectors(value, view)
        shape = graph.shape(value)
        tiled = _tensor([copies, *shape], domain.element)
        return Operand(stablehlo.broadcast_in_dim(tiled, value, range(1, len(shape) + 1)), view)

    def _step(self, inputs: Sequence[View], outputs: Sequence[View]) -> Own:
        operands = {f"inputs.{i}": (i, view) for i, view in enumerate(inputs)}
        operands |= {f"outputs.{i}": (len(inputs) + i, view) for i, view in enumerate(outputs)}
        options = {
            "type": self.group.domain.element,
            "shape": [axis.size for axis in self._layout.axes],
            "axes": self._layout.reduced,
            "passes": self._passes,
        }
        return Own("fusion", operands, options)

    def put(self, calls: Calls, window: Sequence[Any]) -> list[Any]:
        """Returns the new operations, which lie just before the group's last."""
        last, values = self.group.last, self.group.outputs
        views = [self._layout.view(index, view.offset) for index, view in enumerate(self._views)]
        with ir.InsertionPoint(last), last.location:
            inputs = list(map(self._input, self._inputs, views, self._copies))
            added = [
                operation
                for operand, leaf in zip(inputs, self._inputs, strict=True)
                for operation in _made_since(operand.value, leaf)
            ]
            types = [_tensor(graph.shape(each), self._element_of_output(each)) for each in values]
            stand_ins = ir.Operation.create("builtin.unrealized_conversion_cast", types)
            step = self._step([operand.view for operand in inputs], views[len(inputs) :])
            outs = list(map(Operand.laid_out, stand_ins.results))
            parts = [o for o in window if o in self.group.members or o in self.group.inlined]
            call = calls.put(step, inputs, outs, sources.merged_location("fusion", parts))
            stand_ins.erase()
            added.append(call.operation)
            for value, result in zip(values, call.results, strict=True):
                converted = graph.converted(result, graph.element(value))
                added += [graph.producer(converted)] if converted != result else []
                value.replace_all_uses_with(converted)
        return added


def _fitting(domain: Domain, window: Sequence[Any], start: int) -> _Fusion | None:
    for most in _GROUP_SIZES:
        try:
            fusion = _Fusion(groups.find(domain, window, start, most, most))
            if fusion.is_better_apart:
                return _Fusion(groups.find(domain, window, start, most, 0))
            return fusion
        except code.TooLargeError:
            continue
    return None


def _replace(calls: Calls, fusion: _Fusion, window: list[Any]) -> list[Any]:
    """Returns the window's operations as they are afterwards."""
    group = fusion.group
    end, delayed = window.index(group.last), set(group.delayed)
    earlier = [operation for operation in window[:end] if operation not in delayed]
    added = fusion.put(calls, window)
    for operation in group.delayed:
        operation.move_before(group.last)
    remaining = []
    for operation in reversed([*earlier, *added, *group.delayed, *window[end:]]):
        if _is_unused(operation):
            operation.erase()
        else:
            remaining.append(operation)
    return remaining[::-1]


def _merge_equal_operations(block: Any) -> None:
    """A formula that is written twice gets one value, as in XLA, so that it equals its own max."""
    firsts: dict[Any, Any] = {}
    for operation in graph.children(block):
        if name_of(operation) in _PLAIN and "complex" not in graph.element(operation.results[0]):
            (result,) = operation.results
            key = (
                operation.name,
                result.type,
                tuple(operation.operands),
                *graph.attributes(operation),
            )
            if (first := firsts.setdefault(key, result)) != result:
                result.replace_all_uses_with(first)
                operation.erase()


def _take_each(calls: Calls, body: list[Any], names: Sequence[str]) -> None:
    at = 0
    while at < len(body):
        first, end = max(at - _REACH, 0), at + _REACH
        domain = operations.domain_of(body[at]) if name_of(body[at]) in names else None
        fusion = domain and _fitting(domain, body[first:end], at - first)
        if fusion and fusion.is_worthwhile:
            body[first:end] = _replace(calls, fusion, body[first:end])
            at = first
        else:
            at += 1


def _take_from_block(calls: Calls, block: Any) -> None:
    if any(map(operations.is_extreme, graph.children(block))):
        _merge_equal_operations(block)
    # Reductions go first, so that no function's results are stored only to be reduced.
    for names in (("reduce",), operations.SLOW_IN_XLA):
        _take_each(calls, graph.children(block), names)


def _inline_plain_calls(module: Any, main: Any) -> None:
    """Such as jnp.where and jax.nn.one_hot, which would otherwise end a group."""
    functions = graph.functions(module)

    def is_plain(operation: Any, depth: int = 3) -> bool:
        if operation.name != "func.call":
            return name_of(operation) in (*_PLAIN, "return")
        inside = graph.operations(functions[graph.callee(operation)])
        return depth > 0 and all(is_plain(each, depth - 1) for each in inside)

    while found := [op for op in graph.operations(main) if op.name == "func.call" and is_plain(op)]:
        for call in found:
            graph.inline(call, functions[graph.callee(call)])


def take_all(calls: Calls, module: Any, main: Any) -> None:
    if not any(map(is_candidate, graph.operations(main))):
        return
    _inline_plain_calls(module, main)
    # What earlier steps have replaced would count as a user.
    for operation in reversed(list(graph.operations(main))):
        if _is_unused(operation):
            operation.erase()
    found = list(filter(is_candidate, graph.operations(main)))
    found = [op for op in found if not graph.is_inside_a_kernel(op)]
    blocks = dict.fromkeys(operation.block for operation in found)
    for operation in found:
        reshaping.reshape(operation)
    for block in blocks:
        _take_from_block(calls, block)
