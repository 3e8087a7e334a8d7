"""Takes matmuls, convolutions and softmaxes out of a module before XLA sees it.

Each becomes an opaque call. A product takes along the transposes around it, its bias and its relu.
Left alone, XLA would copy for the transposes, compile a matrix-vector product that reads unpacked
weights, and expand a depthwise convolution into a dense one.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxlib.cpu import _lapack
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from rota._manifest import Signature
from rota._xla import graph, live, products, request_axis, softmax, substitutes
from rota._xla.products import Convolution, Dot, Own
from rota._xla.views import View

TARGET = "rota_step"

# Smaller products are faster fused into XLA's kernels, where a small loop can also stay whole.
LEAST_MATMUL_WORK = 512
LEAST_MATVEC_WORK = 1024
LEAST_MATVEC_COLUMNS = 8

# XLA's kernels add a product's terms in one running sum, which loses too many digits past this.
MOST_TERMS_IN_XLA = 1024
# For a dense row times a vector they keep a sum in each lane, and are much faster than a matmul.
# With the matrix on the left, jit runs the same kernel. On the right, newer ones use a library.
MOST_TERMS_IN_LANES = (2**20, 8 * MOST_TERMS_IN_XLA)

_SHORT_INTEGERS = {f"{sign}i{bits}" for sign in ("", "u") for bits in (8, 16, 32)}


@functools.cache
def register_target(name: str) -> None:
    """XLA compiles a call only if it has a handler. It is never run, so any will do."""
    jax.ffi.register_ffi_target(name, _lapack.registrations()["lapack_sgetrf_ffi"], platform="cpu")


@dataclasses.dataclass(frozen=True)
class _Operand:
    """A value in a layout, and a view of that memory."""

    value: Any
    view: View
    minor_to_major: Sequence[int] | None = None

    @staticmethod
    def laid_out(value: Any, minor_to_major: Sequence[int] | None = None) -> _Operand:
        return _Operand(value, View.dense(graph.shape(value), minor_to_major), minor_to_major)

    @staticmethod
    def with_last(value: Any, axes: Sequence[int]) -> _Operand:
        """Laid out so that these axes run on as one."""
        others = [axis for axis in range(len(graph.shape(value))) if axis not in axes]
        return _Operand.laid_out(value, [*others, *axes][::-1])

    @property
    def layout(self) -> Any:
        rank = len(graph.shape(self.value))
        axes = list(self.minor_to_major or reversed(range(rank)))
        return ir.Attribute.parse(f"dense<{axes if rank else ''}> : tensor<{rank}xindex>")


@dataclasses.dataclass(frozen=True)
class _Ending:
    """An operation, and those after it that the same step can do."""

    chain: tuple[Any, ...]
    order: Sequence[int]  # where each of the operation's axes is in the chain's result
    addend: _Operand | None = None
    relu: bool = False

    def out(self, major_to_minor: Sequence[int] | None = None) -> _Operand:
        """The chain's result, seen in the operation's own axes, and perhaps laid out by them."""
        layout = major_to_minor and [self.order[axis] for axis in reversed(major_to_minor)]
        result = _Operand.laid_out(self.chain[-1].results[0], layout)
        return dataclasses.replace(result, view=result.view.transposed(self.order))

    @property
    def add(self) -> View | None:
        return self.addend.view.transposed(self.order) if self.addend else None

    def follow(self, name: str) -> tuple[Any, Any]:
        """The next operation if it has that name, and its other operand."""
        value = self.chain[-1].results[0]
        user = graph.sole_user(value, name)
        others = [] if user is None else [operand for operand in user.operands if operand != value]
        return user, others[0] if others else None

    def then(self, user: Any, **changes: Any) -> _Ending:
        return dataclasses.replace(self, chain=(*self.chain, user), **changes)


def _endings(operation: Any) -> list[_Ending]:
    """The ways to end the step, from the most that it could absorb to the least."""
    result = operation.results[0]
    found = [_Ending((operation,), range(len(graph.shape(result))))]
    user, _ = found[-1].follow("transpose")
    if user is not None:
        found.append(
            found[-1].then(user, order=np.argsort(graph.integers(user, "permutation")).tolist())
        )
    user, other = found[-1].follow("add")
    if user is not None:
        source, view = graph.underlying(other)
        if graph.is_stored(source) or math.prod(graph.shape(source)) < math.prod(view.shape):
            found.append(found[-1].then(user, addend=_Operand(source, view)))
    user, other = found[-1].follow("maximum")
    if user is not None and graph.element(result) in ("f32", "f64") and graph.is_zero(other):
        found.append(found[-1].then(user, relu=True))
    return found[::-1]


def _convolution(operation: Any) -> Convolution:
    attributes = operation.attributes
    axes = products.convolution_axes(
        stablehlo.ConvDimensionNumbers(attributes["dimension_numbers"])
    )
    count = len(axes[0]) - 2

    def each(name: str, default: Any) -> list[Any]:
        if name not in attributes or count == 0:
            return [default] * count
        if name == "padding":
            return list(np.broadcast_to(np.array(attributes[name]), (count, 2))[:, 0].tolist())
        return list(attributes[name])

    columns = (
        each("window_strides", 1),
        each("padding", 0),
        each("lhs_dilation", 1),
        each("rhs_dilation", 1),
        each("window_reversal", False),
    )
    return Convolution(
        *axes,
        attributes["feature_group_count"].value,
        attributes["batch_group_count"].value,
        list(map(products.window, *columns)),
    )


def _working_element(operation: Any) -> str | None:
    """The type in which Rota would compute the product, if there is one."""
    elements = {graph.element(value) for value in (*operation.operands, operation.results[0])}
    if elements <= _SHORT_INTEGERS:
        return "i32"
    real = "f64" if elements & {"f64", "complex<f64>"} else "f32"
    result = graph.element(operation.results[0])
    if result.startswith("complex"):
        return f"complex<{real}>" if operation.name == "stablehlo.dot_general" else None
    return real if result.startswith(("f", "bf")) else None


def _depth(operation: Any) -> int:
    shape = graph.shape(operation.operands[0])
    return math.prod(shape[axis] for axis in graph.dot_axes(operation).lhs_contracting)


def _matrices(operation: Any) -> list[int]:
    """The sides that are more than one vector for each index of the batch."""
    batch = math.prod(graph.shape(operation.results[0])[: len(graph.dot_axes(operation).lhs_batch)])
    sizes = [math.prod(graph.shape(operand)) for operand in operation.operands]
    return [index for index in (0, 1) if sizes[index] > batch * _depth(operation)]


def _reduce_vectors(operation: Any) -> None:
    """XLA adds up a reduction as a tree. Only newer versions make one of a dot by themselves."""
    dot, depth, shape = (
        graph.dot_axes(operation),
        _depth(operation),
        graph.shape(operation.results[0]),
    )

    def rows(side: Any, axes: list[int]) -> Any:
        return jax.numpy.moveaxis(side, axes, range(len(axes))).reshape(*shape, depth)

    def summed(lhs: Any, rhs: Any) -> Any:
        lhs = rows(lhs, [*dot.lhs_batch, *dot.lhs_contracting])
        return (lhs * rows(rhs, [*dot.rhs_batch, *dot.rhs_contracting])).sum(-1)

    substitutes.substitute(operation, summed)


def _is_too_long_for_xla(operation: Any, sides: Sequence[_Operand]) -> bool:
    dot, depth, element = graph.dot_axes(operation), _depth(operation), _working_element(operation)
    matrices = _matrices(operation)
    if element == "i32" or not matrices:
        return False
    (index, *others), summed = matrices, (dot.lhs_contracting, dot.rhs_contracting)
    view = sides[index].view
    has_dense_rows = any(
        axis == len(view.shape) - 1 and view.strides[axis] == 1 for axis in summed[index]
    )
    if others or not has_dense_rows or element not in ("f32", "f64"):
        return depth > MOST_TERMS_IN_XLA
    return depth > MOST_TERMS_IN_LANES[index]


def _is_candidate(operation: Any) -> bool:
    if operation.name not in ("stablehlo.dot_general", "stablehlo.convolution"):
        return False
    lhs, rhs, out = map(graph.shape, (*operation.operands, operation.results[0]))
    if _working_element(operation) is None or 0 in (*lhs, *rhs, *out):
        return False
    if operation.name == "stablehlo.convolution":
        return True
    depth, batch = _depth(operation), len(graph.dot_axes(operation).lhs_batch)
    return depth > 1 and depth * math.prod(out[batch:]) >= LEAST_MATMUL_WORK


def _widen(operation: Any) -> None:
    working = str(_working_element(operation))
    graph.compute_in(operation, lambda _: working)


class _Rewriter:
    def __init__(self, weights: Sequence[Any], is_batched: bool, batch: live.Batch) -> None:
        self._weights = weights
        self._is_batched = is_batched
        self._batch = batch
        self.steps: list[Own] = []

    def _is_worthwhile(self, step: Own, sides: Sequence[_Operand]) -> bool:
        rows, columns = step.operands["out"][1].shape[-2:]
        index, b = step.operands["b"]
        if rows > 1 and columns > 1:
            return True
        return (
            columns >= LEAST_MATVEC_COLUMNS
            and columns * b.shape[-2] >= LEAST_MATVEC_WORK
            and graph.is_constant(sides[index].value, self._weights)
        )

    def _layout_for_packing(
        self, dot: Dot, operation: Any, sides: Sequence[_Operand]
    ) -> list[int] | None:
        """Only the side that gives the result its dense axis is packed. In a batch, that should
        be the weights, wherever vmap has put the requests' axis."""
        left, right = (graph.is_constant(side.value, self._weights) for side in sides)
        if not self._is_batched or left == right:
            return None
        batch, rank = len(dot.lhs_batch), len(graph.shape(operation.results[0]))
        split = len(sides[0].view.shape) - len(dot.lhs_contracting) if left else batch
        return [*range(batch), *range(split, rank), *range(batch, split)]

    def take_dot(self, operation: Any) -> None:
        dot = graph.dot_axes(operation)
        seen_through = [_Operand(*graph.underlying(operand)) for operand in operation.operands]
        layout = self._layout_for_packing(dot, operation, seen_through)
        choices = [seen_through, list(map(_Operand.laid_out, operation.operands))]
        if is_long := _is_too_long_for_xla(operation, seen_through):
            summed = (dot.lhs_contracting, dot.rhs_contracting)
            choices.append(list(map(_Operand.with_last, operation.operands, summed)))
        for lhs, rhs in choices:
            for ending in _endings(operation):
                out = ending.out(layout)
                step = products.as_matmul(dot, lhs.view, rhs.view, out.view, ending.add)
                if step and (is_long or self._is_worthwhile(step, (lhs, rhs))):
                    views = (lhs.view, rhs.view, out.view)
                    step = live.mark_matmul(step, operation, dot, views, self._batch)
                    self._replace(ending, step, [lhs, rhs], out)
                    return
        if not _matrices(operation) and _working_element(operation) != "i32":
            _reduce_vectors(operation)

    def take_convolution(self, operation: Any) -> None:
        """Where the features are not dense, XLA is asked for a layout in which they are."""
        convolution = _convolution(operation)
        image, rhs = (_Operand(*graph.underlying(operand)) for operand in operation.operands)
        for lhs in (image, _Operand.laid_out(operation.operands[0], convolution.input_axes[::-1])):
            for ending in _endings(operation):
                out = ending.out(convolution.out_axes)
                if step := products.as_convolution(
                    convolution, lhs.view, rhs.view, out.view, ending.add
                ):
                    step = live.mark_convolution(
                        step, operation, convolution, out.view, self._batch
                    )
                    self._replace(ending, step, [lhs, rhs], out)
                    return
        # It has more axes than a step can take. XLA's plain loops are no slower in f64.
        depth = math.prod(rhs.view.shape[axis] for axis in convolution.kernel_axes[:-1])
        if depth > MOST_TERMS_IN_XLA:
            graph.compute_in(operation, lambda element: "f64" if element == "f32" else element)

    def take_softmax(self, found: softmax.Softmax) -> None:
        last, out = graph.producer(found.result), _Operand.laid_out(found.result)
        operands = {"input": _Operand.laid_out(found.rows)}
        if found.scale is not None:
            with ir.InsertionPoint(last), last.location:
                operands["scale"] = _Operand.laid_out(softmax.factor(found))
        if found.lengths:
            operands["lengths"] = _Operand(*found.lengths)
        places = enumerate({**operands, "out": out}.items())
        step = Own("softmax", {key: (index, each.view) for index, (key, each) in places}, {})
        step = live.mark_softmax(step, found.result, self._batch)
        self._call(step, list(operands.values()), out, ir.Location.name("softmax"))

    def _replace(self, ending: _Ending, step: Own, sides: list[_Operand], out: _Operand) -> None:
        if ending.relu:
            step.options["relu"] = True
        operands = sides + ([ending.addend] if ending.addend else [])
        self._call(step, operands, out, ending.chain[0].location)
        # What the step absorbed must go, or it would count as a user of the operands.
        for absorbed in reversed(ending.chain):
            absorbed.erase()

    def _call(self, step: Own, operands: list[_Operand], out: _Operand, location: Any) -> None:
        """Puts the step in the place of `out`."""
        # Equal steps share a number, so that XLA can still merge equal calls.
        if step not in self.steps:
            self.steps.append(step)
        number = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), self.steps.index(step))
        call = ir.Operation.create(
            "stablehlo.custom_call",
            results=[out.value.type],
            operands=[operand.value for operand in operands],
            attributes={
                "call_target_name": ir.StringAttr.get(TARGET),
                "api_version": ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 4),
                "backend_config": ir.DictAttr.get({"step": number}),
                "operand_layouts": ir.ArrayAttr.get([operand.layout for operand in operands]),
                "result_layouts": ir.ArrayAttr.get([out.layout]),
            },
            loc=location,
            ip=ir.InsertionPoint(graph.producer(out.value)),
        )
        out.value.replace_all_uses_with(call.results[0])


def _batch(module: Any, signature: Signature, count: int) -> live.Batch:
    """Tokens come before the ports, among `count` arguments."""
    if not signature.rows:
        return live.Batch(0, None)
    shared = signature.shared_inputs + len(signature.weights)
    stacked = len(signature.parameter_ids) - shared
    axes = [*[None] * (count - stacked - shared), *[0] * stacked, *[None] * shared]
    return live.Batch(signature.rows, request_axis.find_axes(module, axes, signature.rows))


def _may_be_taken(operation: Any) -> bool:
    return _is_candidate(operation) or softmax.is_candidate(operation)


def take_steps(module: Any, signature: Signature) -> list[Own]:
    """Returns the steps that the module's new calls to TARGET stand for."""
    register_target(TARGET)
    if not any(map(_may_be_taken, graph.operations(module.operation))):
        return []
    graph.inline_calls(module, _may_be_taken)
    main = graph.functions(module)["main"]
    arguments = list(main.regions[0].blocks[0].arguments)
    weights = arguments[len(arguments) - len(signature.weights) :]
    rewriter = _Rewriter(weights, signature.is_batched, _batch(module, signature, len(arguments)))
    # These go first, while the dots that read them still say where their padding is.
    for operation in list(filter(softmax.is_candidate, graph.operations(main))):
        if found := softmax.find(operation):
            rewriter.take_softmax(found)
    if rewriter.steps:
        softmax.erase_replaced(main)
    for operation in list(filter(_is_candidate, graph.operations(main))):
        if graph.is_inside_a_kernel(operation):
            continue
        _widen(operation)
        is_dot = operation.name == "stablehlo.dot_general"
        (rewriter.take_dot if is_dot else rewriter.take_convolution)(operation)
    return rewriter.steps
