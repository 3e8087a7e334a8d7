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
from rota._xla.scalar import axes, costs, scope, survey
from rota._xla.scalar.emitter import Kernel
from rota._xla.scalar.schedule import Stage, schedule
from rota._xla.scalar.scope import Evaluation, Result, Scope
from rota._xla.scalar.survey import Size, Survey
from rota._xla.scalar.terms import Buffer
from rota._xla.scalar.trace import MOST_ELEMENTS, TooLongError, UnfitError
from rota._xla.scalar.vectorizer import Vectorizer

_LEAST_SAVED_STEPS = 2
# Where the average operation has more elements than this, and few are zeros, loops are quicker.
_MOST_MEAN_ELEMENTS = 400


def _read_by(operation: Any) -> list[Any]:
    """Its regions may read values from around it."""
    return [value for each in (operation, *graph.operations(operation)) for value in each.operands]


def components(shared: Scope, found: Survey, block: Any) -> list[tuple[list[Any], Size]]:
    """Small operations that read each other or the same value, in order."""
    sizes = {op: found.measure(op) for op in graph.children(block)[:-1] if op not in shared.statics}
    small = {operation: size for operation, size in sizes.items() if size}
    leaders: dict[Any, Any] = {}

    def leader(value: Any) -> Any:
        while (above := leaders.setdefault(value, value)) != value:
            leaders[value] = value = leaders[above]
        return value

    for operation in small:
        read = (value for value in _read_by(operation) if not shared.static_source(value))
        for value in (*read, *operation.results):
            leaders[leader(value)] = leader(operation.results[0])
    groups = collections.defaultdict(list)
    for operation in small:
        groups[leader(operation.results[0])].append(operation)
    return [
        (group, Size(*map(sum, zip(*map(small.__getitem__, group), strict=True))))
        for group in groups.values()
    ]


def is_promising(size: Size, is_sparse: bool, is_looped: bool) -> bool:
    most = MOST_ELEMENTS if is_sparse else min(MOST_ELEMENTS, _MOST_MEAN_ELEMENTS * size.operations)
    least = costs.LEAST_LOOPED_ELEMENTS if is_looped else 0
    return size.operations >= costs.LEAST_OPERATIONS and least <= size.elements <= most


class _Region:
    def __init__(self, shared: Scope, block: Any, operations: Sequence[Any]) -> None:
        self._scope, self._block = shared, block
        self._evaluation = Evaluation(shared)
        self._taken: set[Any] = set()
        pending = list(operations)[::-1]
        while pending:
            pending += self._evaluate(pending.pop())[::-1]
        # A kernel runs after what has its depth or less, and gives the values that have its depth.
        self._depths: dict[Any, int] = {}
        self._kept: dict[Any, int] = {}  # the depths of what stays in the module
        self._results: dict[Any, Result] = {}
        for operation in graph.children(block):
            if operation in self._taken:
                sources = map(graph.producer, _read_by(operation))
                self._depths[operation] = max(map(self._depth, sources), default=0)
            else:
                self._depths[operation] = self._keep(operation)

    def _evaluate(self, operation: Any) -> list[Any]:
        """Returns what is to be tried in its place."""
        try:
            self._evaluation.run(operation)
            self._taken.add(operation)
        except UnfitError:
            if operation.name == "func.call":
                return graph.inline(operation, self._scope.functions[graph.callee(operation)])
        return []

    def _depth(self, source: Any) -> int:
        return 0 if source is None else self._depths.get(source, 0)

    def _is_view(self, operation: Any) -> bool:
        """Whether XLA reads through it at no cost, where a kernel would have to store it."""
        if survey.name_of(operation) not in survey.VIEWS:
            return False
        (given,), (made,) = operation.operands, operation.results
        grows = self._scope.sparse.tensor(made).size > self._scope.sparse.tensor(given).size
        source = graph.producer(given)
        return grows or source is None or source not in self._taken or self._is_view(source)

    def _keep(self, operation: Any) -> int:
        """Leaves it in the module, and returns its depth."""
        depth = 0
        for value in _read_by(operation):
            source = graph.producer(value)
            if source is None or source not in self._taken:
                depth = max(depth, self._depth(source))
            elif self._is_view(source):
                depth = max(depth, self._keep(source))
            elif not (tensor := self._scope.sparse.tensor(value)).size:
                self._replace_empty(value)
            else:
                depth = max(depth, self._depth(source) + 1)
                given = list(operation.operands)
                index = given.index(value) if value in given else None
                order = None if index is None else scope.layout(operation, "operand_layouts", index)
                result = Result(Buffer(tensor.type, tensor.size), value, order)
                self._results.setdefault(value, result)
        self._kept[operation] = depth
        return depth

    def _replace_empty(self, value: Any) -> None:
        with ir.InsertionPoint.at_block_begin(self._block):
            nothing = stablehlo.constant(ir.Attribute.parse(f"dense<> : {value.type}"))
        self._evaluation.values[nothing] = self._evaluation.get(value)
        value.replace_all_uses_with(nothing)

    def _stages(self) -> Iterator[tuple[int, list[Result]]]:
        def depth(result: Result) -> int:
            return self._depths[graph.producer(result.value)]

        for each, results in itertools.groupby(sorted(self._results.values(), key=depth), depth):
            yield each, list(results)

    def replace(self) -> bool:
        """Unless that would gain nothing."""
        evaluation, stages = self._evaluation, dict(self._stages())
        saved = evaluation.kernels + len(self._results) - len(stages)
        if not stages or saved < _LEAST_SAVED_STEPS:
            return False
        results = [result for each in stages.values() for result in each]
        outputs = [scope.output(r.buffer, evaluation.get(r.value), r[2]) for r in results]
        builder = Vectorizer(evaluation.trace, outputs, self._scope.settings.target.vector_bytes)
        choice = axes.vectorize(builder)
        theirs = costs.in_xla(evaluation, builder) + (saved + len(stages)) * costs.STEP
        if not costs.is_gain(choice.cost, len(stages), theirs):
            return False
        stores = iter(choice.stores)
        self._put(
            stages, [Stage([s for _ in each for s in next(stores)]) for each in stages.values()]
        )
        return True

    def _put(self, results: dict[int, list[Result]], stages: Sequence[Stage]) -> None:
        planned, inputs = schedule(stages), dict(self._evaluation.inputs)
        scratch, (*before, ending) = planned.scratch, graph.children(self._block)
        is_on_stack = len(stages) == 1 and scratch.size <= scope.MOST_STACK_BYTES
        depths, successors = {}, {}
        for index, (depth, written) in enumerate(results.items()):
            kernel = Kernel(self._scope.next_name(), planned)
            kernel.run(index)
            has_scratch = scratch in kernel.buffers and not is_on_stack
            extra = [Result(scratch)] * has_scratch
            call = scope.put(self._scope, kernel, inputs, written + extra, ending, {})
            if has_scratch:
                inputs[scratch] = Operand.laid_out(call.results[len(written)])
            successors |= {
                each.value: new for each, new in zip(written, call.results, strict=False)
            }
            depths[call] = depth + 0.5
        for value, successor in successors.items():
            value.replace_all_uses_with(successor)
        for operation in reversed(before):
            if operation in self._taken and operation not in self._kept:
                operation.erase()
        depths |= {each: self._kept[each] for each in self._kept if each != ending}
        for operation in sorted(graph.children(self._block)[:-1], key=lambda e: depths.get(e, 0)):
            operation.move_before(ending)


def take(shared: Scope, block: Any, operations: Sequence[Any]) -> bool:
    try:
        return _Region(shared, block, operations).replace()
    except TooLongError:
        return False
