"""The opaque calls that stand for Rota's own steps while XLA compiles a module."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxlib.cpu import _lapack
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from rota._xla import graph, live
from rota._xla.products import Own
from rota._xla.views import View

TARGET = "rota_step"


@functools.cache
def register_target(name: str) -> None:
    """XLA compiles a call only if it has a handler. It is never run, so any will do."""
    jax.ffi.register_ffi_target(name, _lapack.registrations()["lapack_sgetrf_ffi"], platform="cpu")


@dataclasses.dataclass(frozen=True)
class Operand:
    """A value in a layout, and a view of that memory."""

    value: Any
    view: View
    minor_to_major: Sequence[int] | None = None

    @staticmethod
    def laid_out(value: Any, minor_to_major: Sequence[int] | None = None) -> Operand:
        return Operand(value, View.dense(graph.shape(value), minor_to_major), minor_to_major)

    @staticmethod
    def with_last(value: Any, axes: Sequence[int]) -> Operand:
        """Laid out so that these axes run on as one."""
        others = [axis for axis in range(len(graph.shape(value))) if axis not in axes]
        return Operand.laid_out(value, [*others, *axes][::-1])

    @property
    def layout(self) -> Any:
        rank = len(graph.shape(self.value))
        axes = list(self.minor_to_major or reversed(range(rank)))
        return ir.Attribute.parse(f"dense<{axes if rank else ''}> : tensor<{rank}xindex>")


class Calls:
    """The steps that have been taken out of one module, and what their makers need to know."""

    def __init__(self, weights: Sequence[Any], is_batched: bool, batch: live.Batch) -> None:
        self._weights = weights
        self.is_batched = is_batched
        self.batch = batch
        self.steps: list[Own] = []
        self._multiplied: set[Any] = set()

    def is_constant(self, value: Any) -> bool:
        return graph.is_constant(value, self._weights)

    def is_multiplied(self, value: Any) -> bool:
        """Whether it is the `b` of a matmul so far, which packs it if it is constant."""
        return graph.outside_loops(value) in self._multiplied

    def put_in_order(
        self, step: Own, operands: Sequence[Operand], operation: Any, order: Sequence[int]
    ) -> None:
        """Replaces the operation by a step that writes its result's axes in that order. A transpose
        follows the call, so that later steps can see through to the memory."""
        result = operation.results[0]
        if list(order) == sorted(order):
            self.put(step, operands, [Operand.laid_out(result)], operation.location)
        else:
            with ir.InsertionPoint(operation), operation.location:
                written = stablehlo.transpose(result, list(order))
                back = stablehlo.transpose(written, np.argsort(order).tolist())
            stand_in = graph.producer(written)
            result.replace_all_uses_except(back, stand_in)
            self.put(step, operands, [Operand.laid_out(written)], operation.location)
            stand_in.erase()
        operation.erase()

    def put(
        self, step: Own, operands: Sequence[Operand], outs: Sequence[Operand], location: Any
    ) -> Any:
        """Puts a call in the place of `outs`, before the producer of the first, and returns it.
        The step's buffers are `operands` and then `outs`."""
        if step.op == "matmul":
            self._multiplied.add(graph.outside_loops(operands[step.operands["b"][0]].value))
        # Equal steps share a number, so that XLA can still merge equal calls.
        if step not in self.steps:
            self.steps.append(step)
        number = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), self.steps.index(step))
        call = ir.Operation.create(
            "stablehlo.custom_call",
            results=[out.value.type for out in outs],
            operands=[operand.value for operand in operands],
            attributes={
                "call_target_name": ir.StringAttr.get(TARGET),
                "api_version": ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 4),
                "backend_config": ir.DictAttr.get({"step": number}),
                "operand_layouts": ir.ArrayAttr.get([operand.layout for operand in operands]),
                "result_layouts": ir.ArrayAttr.get([out.layout for out in outs]),
            },
            loc=location,
            ip=ir.InsertionPoint(graph.producer(outs[0].value)),
        )
        for out, result in zip(outs, call.results, strict=True):
            out.value.replace_all_uses_with(result)
        return call
