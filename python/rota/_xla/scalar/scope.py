"""What the regions of a module share: what is known at export, and how a kernel becomes a step."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from rota._xla import graph, sources
from rota._xla.calls import Calls, Operand
from rota._xla.products import Own
from rota._xla.scalar import lines, survey
from rota._xla.scalar.emitter import Kernel
from rota._xla.scalar.indexing import Stored, whole
from rota._xla.scalar.interpreter import Interpreter
from rota._xla.scalar.structural import Item
from rota._xla.scalar.survey import Survey
from rota._xla.scalar.terms import Buffer
from rota._xla.scalar.trace import Array, UnfitError
from rota._xla.scalar.vectorizer import Output
from rota._xla.views import View

_MOST_RANK = 8  # of a step's operand
MOST_STACK_BYTES = 16 << 10  # for each scratch, and for what a loop carries


class Aim(NamedTuple):
    """What the code is for."""

    vector_bytes: int
    interruptible: bool  # a loop of fixed length polls too


class Result(NamedTuple):
    """What a kernel writes. It takes the place of the value, if there is one."""

    buffer: Buffer
    value: Any = None
    minor_to_major: Sequence[int] | None = None


def layout(call: Any, key: str, index: int) -> list[int] | None:
    """That which a custom call has for one of its operands or results."""
    if call is None or key not in call.attributes:
        return None
    axes = call.attributes[key][index]
    return [int(axis) for axis in np.asarray(axes)] if axes.type.shape[0] > 1 else None


def output(buffer: Buffer, item: Item, minor_to_major: Sequence[int] | None = None) -> Output:
    array, view = whole(item), View.dense(item.shape, minor_to_major)
    return Output(buffer, Stored(item.trace, buffer, view).offsets, array)


class Scope:
    """Of one module."""

    def __init__(self, calls: Calls, module: Any, aim: Aim) -> None:
        self.calls, self.aim = calls, aim
        self.functions = graph.functions(module)
        self.sparse = Survey(self.functions, survey.MOST_SPARSE_ELEMENTS)
        self.dense = Survey(self.functions, survey.MOST_SMALL_ELEMENTS)
        self.tiny = Survey(self.functions, survey.MOST_TINY_ELEMENTS)
        self.looped = Survey(self.functions, survey.MOST_SPARSE_ELEMENTS, reads_memory=True)
        # The values that come of constants alone, in order. An operation makes a poor key, since
        # its hash changes with its operands.
        self.statics: dict[Any, None] = {}

    def is_static(self, value: Any) -> bool:
        return graph.outside_loops(value) in self.statics

    def find_statics(self, operations: Iterable[Any]) -> None:
        for operation in operations:
            is_plain = survey.name_of(operation) not in ("case", "if", "while")
            is_known = is_plain and all(map(self.is_static, operation.operands))
            if is_known and self.sparse.measure(operation):
                self.statics |= dict.fromkeys(operation.results)

    def erase(self, operation: Any) -> None:
        for each in (operation, *graph.operations(operation)):
            for result in each.results:
                self.statics.pop(result, None)
        operation.erase()

    def next_name(self) -> str:
        return f"straight_line_{len(self.calls.steps)}"


class Evaluation(Interpreter):
    """Takes the values that it does not compute from memory, unless they are known at export."""

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope.sparse)
        self._scope = scope
        self.inputs: dict[Buffer, Operand] = {}
        self._tables: dict[Any, Stored] = {}

    def _static(self, value: Any) -> Item:
        counts, pending = (self.kernels, self.moved), [value]
        while pending:
            origin = graph.outside_loops(pending[-1])
            if origin not in self.values:
                source = graph.producer(origin)
                if missing := [each for each in source.operands if each not in self.values]:
                    pending += missing
                    continue
                self.run(source)
            self.values[pending.pop()] = self.values[origin]
        self.kernels, self.moved = counts
        return self.values[value]

    def outside(self, value: Any) -> Item:
        if self._scope.is_static(value):
            try:
                return self._static(value)
            except UnfitError:
                pass
        return self._stored(value)

    def in_memory(self, constant: Array) -> Stored:
        values = np.ascontiguousarray(constant.values)
        if (key := (values.dtype, values.shape, values.tobytes())) not in self._tables:
            entry = self._scope.functions["main"].regions[0].blocks[0]
            with ir.InsertionPoint.at_block_begin(entry):
                self._tables[key] = self._stored(
                    stablehlo.constant(ir.DenseElementsAttr.get(values))
                )
        return self._tables[key]

    def _stored(self, value: Any) -> Stored:
        source, tensor = graph.producer(value), self._scope.sparse.tensor(value)
        order = source and layout(source, "result_layouts", ir.OpResult(value).result_number)
        buffer = Buffer(tensor.type, tensor.size)
        self.inputs[buffer] = Operand.laid_out(value, order)
        return Stored(self.trace, buffer, self.inputs[buffer].view)


def _view(operand: Operand) -> View:
    shape = operand.view.shape
    return View.dense(shape if len(shape) <= _MOST_RANK else [int(np.prod(shape))])


def put(
    scope: Scope,
    kernel: Kernel,
    inputs: Mapping[Buffer, Operand],
    results: Sequence[Result],
    before: Any,
    options: Mapping[str, Any],
) -> Any:
    """Puts a call of the kernel before an operation, and returns it. `inputs` may have more than it
    reads. One that is also a result is changed in place."""
    read = [buffer for buffer in kernel.buffers if buffer in inputs]
    operands, written = [inputs[buffer] for buffer in read], [each.buffer for each in results]
    with ir.InsertionPoint(before):
        byte = ir.IntegerType.get_unsigned(8)
        types = [
            ir.RankedTensorType.get([buffer.size], byte) if value is None else value.type
            for buffer, value, _ in results
        ]
        stand_ins = ir.Operation.create("builtin.unrealized_conversion_cast", types)
    outs = [
        Operand.laid_out(*pair)
        for pair in zip(stand_ins.results, (r.minor_to_major for r in results), strict=True)
    ]
    keys = [f"inputs.{n}" for n in range(len(read))] + [f"outputs.{n}" for n in range(len(outs))]
    views = enumerate(map(_view, [*operands, *outs]))
    text = kernel.text({buffer: place for place, buffer in enumerate([*read, *written])})
    options = {"kernel": kernel.name, **options, **lines.describe(kernel, read, written)}
    step = Own("kernel", dict(zip(keys, views, strict=True)), options, code=text)
    location = sources.location_with("kernel", options.get("source", [])[:1])
    call = scope.calls.put(step, operands, outs, location)
    stand_ins.erase()
    if kept := [buffer for buffer in read if buffer in written]:
        (buffer,) = kept
        index = [written.index(buffer)] * (len(written) > 1)
        alias = f"output_tuple_indices = {index}, operand_index = {read.index(buffer)}"
        text = f"[#stablehlo.output_operand_alias<{alias}, operand_tuple_indices = []>]"
        call.attributes["output_operand_aliases"] = ir.Attribute.parse(text)
    return call
