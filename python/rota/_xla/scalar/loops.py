"""Replaces a loop, all of whose work is small, by one kernel."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any

from rota._xla import graph, polling, unrolling
from rota._xla.calls import Operand
from rota._xla.scalar import axes, costs, regions, scope, survey, vectorizer
from rota._xla.scalar.emitter import Kernel
from rota._xla.scalar.indexing import Stored, whole
from rota._xla.scalar.schedule import Schedule, Stage, schedule
from rota._xla.scalar.scope import Evaluation, Result, Scope
from rota._xla.scalar.terms import BOOL, Buffer, Store, Term, in_order, reachable
from rota._xla.scalar.trace import TooLongError, UnfitError
from rota._xla.scalar.vectorizer import Output, Vectorizer
from rota._xla.views import View

_MOST_TURNS = 2**31  # that a step can declare
_MOST_UNPOLLED = 1 << 20  # instructions of a loop of fixed length


def _bytes(buffer: Buffer) -> int:
    return buffer.size * int(buffer.type.itemsize)


def _invariants(stores: Sequence[Store], changed: Collection[Buffer]) -> list[Term]:
    """What the turns need that is the same in all of them."""
    varying: set[Term] = set()
    terms = in_order(reachable(stores))
    for term in terms:
        if (term.op == "load" and term.detail[0] in changed) or varying.intersection(term.operands):
            varying.add(term)
    users: list[Term | Store] = [*(term for term in terms if term in varying), *stores]
    return [*dict.fromkeys(each for user in users for each in user.operands if each not in varying)]


class _Loop:
    """An array that each turn replaces is on the stack. One that turns only update, such as what a
    scan collects, is the kernel's result from the start."""

    def __init__(self, shared: Scope, loop: Any) -> None:
        self._scope, self._loop = shared, loop
        self._evaluation = evaluation = Evaluation(shared)
        test, body = (region.blocks[0] for region in loop.regions)
        returned = graph.children(body)[-1].operands
        self._carried: dict[int, Stored] = {}
        for index, operand in enumerate(loop.operands):
            tensor = shared.sparse.tensor(operand)
            if returned[index] != body.arguments[index] and tensor.size:
                buffer = Buffer(tensor.type, tensor.size)
                self._carried[index] = Stored(
                    evaluation.trace, buffer, View.dense(tensor.shape), True
                )
        items = [
            self._carried.get(n) or evaluation.get(each) for n, each in enumerate(loop.operands)
        ]
        self._goes_on = Buffer(BOOL, 1)
        self._test = [scope.output(self._goes_on, evaluation.run_block(test, items)[0])]
        self._turn: list[Output] = []
        self._updated: dict[int, Buffer | None] = {}  # with what each starts as, unless zeros
        for index, after in enumerate(evaluation.run_block(body, items)):
            if (before := self._carried.get(index)) is None:
                continue
            if isinstance(after, Stored) and after.buffer is before.buffer:
                self._update(index, after)
            else:
                self._turn.append(scope.output(before.buffer, after))
        replaced = {n: each.buffer for n, each in self._carried.items() if n not in self._updated}
        if sum(map(_bytes, replaced.values())) > scope.MOST_STACK_BYTES:
            raise UnfitError
        self._first = [
            scope.output(b, evaluation.get(loop.operands[n])) for n, b in replaced.items()
        ]

    def _update(self, index: int, after: Stored) -> None:
        if _bytes(after.buffer) >= 2**31:
            raise UnfitError
        start, self._updated[index] = self._loop.operands[index], None
        if not graph.is_zero(start):
            if _bytes(after.buffer) > scope.MOST_STACK_BYTES:  # XLA would not copy it
                raise UnfitError
            self._updated[index] = source = Buffer(after.buffer.type, after.buffer.size)
            self._evaluation.inputs[source] = Operand.laid_out(start)
        for write in after.writes:
            offsets, base = after.places(write)
            self._turn.append(Output(after.buffer, offsets, whole(write.part), base))

    def replace(self, elements: int, turns: int, is_looped: bool) -> bool:
        """Unless that would gain nothing. It takes `turns` or more, of that many elements."""
        if not any(list(self._loop.results[index].uses) for index in self._carried):
            return False
        evaluation, groups = self._evaluation, (self._first, self._test, self._turn)
        room = self._scope.aim.vector_bytes
        builder = Vectorizer(evaluation.trace, [*itertools.chain(*groups)], room)
        is_fused = elements < costs.LEAST_LOOPED_ELEMENTS or (is_looped and turns == 1)
        steps = 0 if is_fused else evaluation.kernels + len(self._turn)
        theirs = costs.in_xla(evaluation, builder) + steps * costs.STEP
        copies = sum(costs.STEP + _bytes(each.buffer) / 8 for each in self._carried.values())
        most = costs.most_instructions(theirs - copies / turns * is_looped, 0)
        once = sum(output.offsets.size for output in self._first)
        if (found := axes.vectorize(builder, most + once)) is None:
            return False
        stores = iter(found)
        first, test, turn = ([s for _ in group for s in next(stores)] for group in groups)
        loaded = {term.detail[0] for term in reachable(test + turn) if term.op == "load"}
        changed = loaded & {each.buffer for each in self._carried.values()}
        stages = Stage(first, _invariants(test + turn, changed)), Stage(test), Stage(turn)
        self._put(schedule(stages, room, changed), vectorizer.cost(test + turn))
        return True

    def _put(self, planned: Schedule, cost: float) -> None:
        loop, kernel = self._loop, Kernel(self._scope.next_name(), planned)
        turns = unrolling.turns(loop)
        options: dict[str, Any] = (
            {} if turns is None else {"turns": min(max(turns, 0), _MOST_TURNS)}
        )
        period = None
        must_poll = turns is None or self._scope.aim.interruptible
        if not must_poll and options["turns"] * cost > _MOST_UNPOLLED:
            options["ends"] = True
        if must_poll or "ends" in options:
            options["polls"], period = True, 1 << int(polling.FUEL / (cost + 1)).bit_length()
        results = {}
        for index, source in self._updated.items():
            results[index] = Result(self._carried[index].buffer, loop.results[index])
            kernel.copy(source, results[index].buffer)
        kernel.run(0)
        kernel.repeat(1, self._goes_on, 2, period)
        for index, stored in self._carried.items():
            if index not in results and list(loop.results[index].uses):
                own = Buffer(stored.buffer.type, stored.buffer.size)
                results[index] = Result(own, loop.results[index])
                kernel.copy(stored.buffer, own)
        extra = [Result(planned.scratch)] * (planned.scratch.size > scope.MOST_STACK_BYTES)
        written = [*results.values(), *extra]
        call = scope.put(self._scope, kernel, self._evaluation.inputs, written, loop, options)
        made = dict(zip(results, call.results, strict=False))
        for index, result in enumerate(loop.results):
            result.replace_all_uses_with(made.get(index, loop.operands[index]))
        self._scope.erase(loop)


def take(shared: Scope, loop: Any, is_sparse: bool, is_looped: bool) -> bool:
    size = shared.looped.blocks(loop)
    if not size or not regions.is_promising(size, is_sparse, False):
        return False
    if not all(map(shared.looped.has_tensor, loop.operands)):
        return False
    if not is_sparse and size.elements > survey.MOST_SPARSE_ELEMENTS:
        return False
    turns = max(unrolling.turns(loop) or 1, 1)
    if is_looped and size.elements * turns < costs.LEAST_LOOPED_ELEMENTS:
        return False
    try:
        return _Loop(shared, loop).replace(size.elements, turns, is_looped)
    except (TooLongError, UnfitError):
        return False
