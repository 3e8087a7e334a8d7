"""Replaces connected work on small arrays by kernels: one, unless other work comes between."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from rota._xla import graph
from rota._xla.calls import Operand
from rota._xla.scalar import axes, costs, scope, shortcut, survey, vectorizer
from rota._xla.scalar.emitter import Kernel
from rota._xla.scalar.schedule import Stage, schedule
from rota._xla.scalar.scope import Evaluation, Result, Scope
from rota._xla.scalar.sets import Sets
from rota._xla.scalar.shortcut import Shortcut
from rota._xla.scalar.survey import Size, Survey
from rota._xla.scalar.terms import Buffer, Store
from rota._xla.scalar.trace import MOST_TRACED, TooLongError, UnfitError
from rota._xla.scalar.vectorizer import Vectorizer

_LEAST_SAVED_STEPS = 2
_MOST_COPIED = 128  # elements of a view that a block returns, for which XLA would need a step
_MOST_WITH_SHORTCUT, _MOST_SHORTCUT_SHARE = 30_000, 0.9  # instructions, and of those
# Where the average operation has more elements than this, and few are zeros, loops are quicker.
_MOST_MEAN_ELEMENTS = 400


def _read_by(operation: Any) -> list[Any]:
    """Its regions may read values from around it."""
    return [value for each in (operation, *graph.operations(operation)) for value in each.operands]


def components(shared: Scope, found: Survey, block: Any) -> list[tuple[list[Any], Size]]:
    """Small operations that read each other or the same value, in order."""
    others = (
        op for op in graph.children(block) if op.results and op.results[0] not in shared.statics
    )
    small = [(operation, size) for operation in others if (size := found.measure(operation))]
    sets = Sets()
    for operation, _ in small:
        read = (value for value in _read_by(operation) if not shared.is_static(value))
        for value in (*read, *operation.results):
            sets.join(value, operation.results[0])
    groups = collections.defaultdict(list)
    for pair in small:
        groups[sets.leader(pair[0].results[0])].append(pair)
    return [
        ([operation for operation, _ in group], survey.total(size for _, size in group))
        for group in groups.values()
    ]


def is_promising(size: Size, is_sparse: bool, is_looped: bool) -> bool:
    dense = max(survey.MOST_SPARSE_ELEMENTS, _MOST_MEAN_ELEMENTS * size.operations)
    most = MOST_TRACED if is_sparse else min(MOST_TRACED, dense)
    least = costs.LEAST_LOOPED_ELEMENTS if is_looped else 0
    return size.operations >= costs.LEAST_OPERATIONS and least <= size.elements <= most


class _Region:
    def __init__(self, shared: Scope, block: Any, operations: Sequence[Any]) -> None:
        self._scope, self._block = shared, block
        self._evaluation = Evaluation(shared)
        self._taken: set[Any] = set()  # the values that the evaluation has computed
        pending = list(operations)[::-1]
        while pending:
            pending += self._evaluate(pending.pop())[::-1]
        # A kernel comes after the other work of its depth, and gives the values of its depth.
        self._depths: dict[Any, int] = {}
        self._views: dict[Any, int] = {}  # that stay in the module, with their depths there
        self._results: dict[Any, Result] = {}
        self._empty: dict[Any, None] = {}
        for operation in graph.children(block):
            if self._is_taken(operation):
                depth = max((self._depths.get(v, 0) for v in _read_by(operation)), default=0)
            else:
                depth = self._keep(operation)
            self._depths |= dict.fromkeys(operation.results, depth)

    def _evaluate(self, operation: Any) -> list[Any]:
        """Returns what is to be tried in its place."""
        try:
            self._evaluation.run(operation)
            self._taken.update(operation.results)
        except UnfitError:
            if operation.name == "func.call":
                return graph.inline(operation, self._scope.functions[graph.callee(operation)])
        return []

    def _is_taken(self, operation: Any) -> bool:
        return not self._taken.isdisjoint(operation.results)

    def _is_view(self, value: Any) -> bool:
        """Whether XLA reads through it at no cost, where a kernel would have to store it."""
        if survey.name_of(source := graph.producer(value)) not in survey.VIEWS:
            return False
        (given,), tensor = source.operands, self._scope.sparse.tensor
        grows = tensor(value).size > tensor(given).size
        return grows or given not in self._taken or self._is_view(given)

    def _keep(self, operation: Any) -> int:
        """Has what it reads stay in the module, and returns its depth."""
        depth = 0
        for index, value in enumerate(_read_by(operation)):
            if value not in self._taken:
                depth = max(depth, self._depths.get(value, 0))
            elif not (tensor := self._scope.sparse.tensor(value)).size:
                self._empty[value] = None
            elif self._is_view(value) and (operation.results or tensor.size > _MOST_COPIED):
                self._views[value] = self._keep(graph.producer(value))
                depth = max(depth, self._views[value])
            else:
                depth = max(depth, self._depths[value] + 1)
                order = scope.layout(operation, "operand_layouts", index)
                result = Result(Buffer(tensor.type, tensor.size), value, order)
                self._results.setdefault(value, result)
        return depth

    def _stages(self) -> Iterator[tuple[int, list[Result]]]:
        def depth(result: Result) -> int:
            return self._depths[result.value]

        for each, results in itertools.groupby(sorted(self._results.values(), key=depth), depth):
            yield each, list(results)

    def replace(self) -> bool:
        """Unless that would gain nothing."""
        evaluation, stages = self._evaluation, dict(self._stages())
        saved = evaluation.kernels + len(self._results) - len(stages)
        if not stages or saved < _LEAST_SAVED_STEPS:
            return False
        results = [result for each in stages.values() for result in each]
        outputs = [
            scope.output(r.buffer, evaluation.get(r.value), r.minor_to_major) for r in results
        ]
        builder = Vectorizer(evaluation.trace, outputs, self._scope.aim.vector_bytes)
        theirs = costs.in_xla(evaluation, builder) + (saved + len(stages)) * costs.STEP
        most = costs.most_instructions(theirs, len(stages))
        found = axes.vectorize(builder, most, self._cost if len(stages) == 1 else vectorizer.cost)
        if found is None:
            return False
        stores = iter(found)
        self._put(
            stages, [Stage([s for _ in each for s in next(stores)]) for each in stages.values()]
        )
        return True

    def _shortcut(self, stores: Sequence[Store]) -> tuple[Shortcut | None, float]:
        """If one is worth its code, and the cost of a call."""
        full = vectorizer.cost(stores)
        found = full <= _MOST_WITH_SHORTCUT and shortcut.find(self._evaluation.trace.graph, stores)
        if found and (shorter := vectorizer.cost(found.stores)) < _MOST_SHORTCUT_SHARE * full:
            return found, shorter
        return None, full

    def _cost(self, stores: Sequence[Store]) -> float:
        return self._shortcut(stores)[1]

    def _try_shortcut(self, kernel: Kernel, stores: Sequence[Store]) -> list[Result]:
        """Returns the scratch that it needs beside the stack."""
        if not (found := self._shortcut(stores)[0]):
            return []
        shorter = schedule([Stage(found.stores)], self._scope.aim.vector_bytes)
        kernel.try_first(shorter, found.holds)
        return [Result(shorter.scratch)] * (shorter.scratch.size > scope.MOST_STACK_BYTES)

    def _put(self, results: dict[int, list[Result]], stages: Sequence[Stage]) -> None:
        planned = schedule(stages, self._scope.aim.vector_bytes)
        inputs = dict(self._evaluation.inputs)
        scratch, (*before, ending) = planned.scratch, graph.children(self._block)
        is_on_stack = len(stages) == 1 and scratch.size <= scope.MOST_STACK_BYTES
        order: list[tuple[float, Any]] = []
        successors: dict[Any, Any] = {}
        for index, (depth, written) in enumerate(results.items()):
            kernel = Kernel(self._scope.next_name(), planned)
            own = self._try_shortcut(kernel, stages[0].stores) if len(stages) == 1 else []
            kernel.run(index)
            extra = [Result(scratch)] * (scratch in kernel.buffers and not is_on_stack)
            call = scope.put(self._scope, kernel, inputs, written + extra + own, ending, {})
            if extra:
                inputs[scratch] = Operand.laid_out(call.results[len(written)])
            successors.update(zip((each.value for each in written), call.results, strict=False))
            order.append((depth + 0.5, call))
        with ir.InsertionPoint.at_block_begin(self._block):
            for value in self._empty:
                successors[value] = stablehlo.constant(
                    ir.Attribute.parse(f"dense<> : {value.type}")
                )
        dead = []
        for operation in before:
            if not self._is_taken(operation):
                order.append((self._keep(operation), operation))
            elif operation.results[0] in self._views:
                order.append((self._views[operation.results[0]], operation))
            else:
                dead.append(operation)
        for value, successor in successors.items():
            if value not in self._views:
                value.replace_all_uses_with(successor)
        for index, value in enumerate(list(ending.operands)):
            ending.operands[index] = successors.get(value, value)
        for operation in reversed(dead):
            self._scope.erase(operation)
        for _, operation in sorted(order, key=lambda pair: pair[0]):
            operation.move_before(ending)


def take(shared: Scope, block: Any, operations: Sequence[Any]) -> bool:
    try:
        return _Region(shared, block, operations).replace()
    except TooLongError:
        return False
