"""Translates XLA's thunks into a program's steps."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from rota._errors import ExportError
from rota._manifest import Json, Signature
from rota._targets import Target
from rota._xla import fourier, graph, linalg, polling, products, rearrangements, sorting, sources
from rota._xla.calls import TARGET
from rota._xla.concatenations import COPIES
from rota._xla.executable import Executable, UnsupportedError
from rota._xla.memory import Memory, element_of, slice_of, view_of
from rota._xla.products import Convolution, Dot, Own
from rota._xla.scalar import fusion_tapes
from rota._xla.views import View

_PRODUCT_ELEMENTS = {"f32", "f64", "i32", "u32", "c64", "c128"}

# Where XLA's stateful random numbers start.
_FIRST_RANDOM_STATE = 0x7012395


class _CallbackError(Exception):
    """Only a branch may hold a callback, since it may never be reached."""


def _varies(step: Own) -> bool:
    """Whether it is a loop that the data ends."""
    return "polls" in step.options and "turns" not in step.options


class Translator:
    def __init__(
        self,
        executable: Executable,
        signature: Signature,
        own_steps: Sequence[Own],
        polls: polling.Polls,
        target: Target,
    ) -> None:
        self._executable = executable
        self._own_steps = own_steps
        self._plans: dict[str, list[Json]] = {}
        self._branches = 0
        self._polls, self._target = polls, target
        self.memory = Memory(executable, signature)
        self.symbols: set[str] = set()
        self.fused_loops: dict[int, polling.FusedLoop] = {}

    def entry(self) -> Json:
        steps = self._sequence(self._executable.thunks) + self.memory.final_copies()
        return {
            "scratch": self.memory.scratch,
            "steps": steps,
            "plans": self._plans,
            "work_varies": self._executable.has_varying_work()
            or any(map(_varies, self._own_steps)),
        }

    def _sequence(self, sequence: Any) -> list[Json]:
        """Only loops that have others beside them need memory of their own."""
        interfaces = [self._executable.loop_interface(t.info.op_name) for t in sequence.thunks]
        has_several = sum(each is not None for each in interfaces) > 1
        steps = []
        for thunk, interface in zip(sequence.thunks, interfaces, strict=True):
            with self.memory.keep_private(interface if has_several else None):
                steps += self._translate(thunk)
        return steps

    def _translate(self, thunk: Any) -> list[Json]:
        name = thunk.info.op_name
        instruction = self._executable.instruction(name)
        is_whole = thunk.WhichOneof("impl") == "kernel_thunk"
        found = self._executable.sources_of(instruction, is_whole) if instruction else []
        steps = self._steps(thunk, instruction)
        if is_whole and steps[0]["op"] == "kernel":
            steps[0] |= fusion_tapes.describe(self._executable, instruction, steps[0], found)
        source = {"source": found} if found else {}
        return [
            (source | step) if step.get("kernel") == name else {"name": name, **source, **step}
            for step in steps
        ]

    def _steps(self, thunk: Any, instruction: Any) -> list[Json]:
        field, name = thunk.WhichOneof("impl"), thunk.info.op_name
        if field == "kernel_thunk":
            kernel = thunk.kernel_thunk
            return self._as_copies(kernel, name) or [self._kernel(kernel, instruction)]
        try:
            method = getattr(self, f"_{field}", None)
            if method is None:
                raise UnsupportedError(thunk.kind)
            return list(method(getattr(thunk, field)))
        except _CallbackError:
            if not self._branches:
                raise ExportError(
                    f"Rota cannot run {self._describe(name, 'a Python callback')}"
                ) from None
            buffers = thunk.custom_call_thunk.op_buffers
            unwritten = (step for each in buffers.results_shapes for step in self._unwritten(each))
            return [self._failure(instruction, buffers), *unwritten]
        except UnsupportedError as error:
            raise ExportError(f"Rota cannot run {self._describe(name, str(error))}") from None

    def _failure(self, callback: Any, buffers: Any) -> Json:
        """A callback that only raises has its messages with it, and takes the index of one."""
        if graph.MESSAGES not in callback.frontend_attributes.map:
            what = self._describe(callback.name, "a Python callback")
            return {"op": "fail", "message": f"the call reached {what}"}
        source = self._executable.source(callback)
        place = f"{source}: " if source else ""  # first, since a long message is cut
        messages = json.loads(callback.frontend_attributes.map[graph.MESSAGES])
        steps = [{"op": "fail", "message": place + sources.storable(m.strip())} for m in messages]
        if len(steps) == 1:
            return steps[0]
        steps.append({"op": "fail", "message": f"{place}an error whose index has no message"})
        index = self.memory.operand(slice_of(buffers.arguments_shapes[0]), "i32", View.dense(()))
        return {"op": "conditional", "condition": index, "branches": [[step] for step in steps]}

    def _as_copies(self, kernel: Any, name: str) -> list[Json]:
        fusion, given = self._executable.instruction(name), kernel.arguments_buffers
        if chain := self._executable.chain_in(fusion):
            copies = rearrangements.of_chain(chain)
        elif padding := self._executable.lone_pad_in(fusion):
            copies = rearrangements.of_pad(*padding)
        else:
            return []
        element, result = element_of(fusion.shape), slice_of(kernel.results_buffers[0])
        return [
            {
                "op": "copy",
                "from": self.memory.operand(slice_of(given[copy.argument]), element, copy.source),
                "to": self.memory.operand(result, element, copy.target),
            }
            for copy in copies
        ]

    def _unwritten(self, result: Any) -> list[Json]:
        """A step that is never reached, which tells the loader that an output has a writer."""
        operand = self.memory.operand(slice_of(result))
        return [{"op": "copy", "from": operand, "to": operand}]

    def _describe(self, name: str, what: str) -> str:
        instruction = self._executable.instruction(name)
        primitive = instruction.metadata.op_name.rpartition("/")[2] if instruction else ""
        source = instruction and self._executable.source(instruction)
        return f"{primitive or name} ({what})" + (f", at {source}" if source else "")

    def _kernel_operands(
        self, buffers: Sequence[Any], instructions: Sequence[Any], holds_loop: bool
    ) -> list[Json]:
        """JAX 0.9 gives no shapes here. A loop also lists its temporaries, which may be stale, and
        so get no type."""
        if holds_loop or not all(hasattr(each, "shape") for each in buffers):
            shapes = self._executable.shapes_at(instructions)
            return [self.memory.opaque(each, shapes.get(slice_of(each))) for each in buffers]
        return [self.memory.opaque(each, each.shape) for each in buffers]

    def _kernel(self, thunk: Any, instruction: Any) -> Json:
        self.symbols.add(thunk.kernel_name)
        executable, holds_loop = self._executable, instruction.opcode == "call"
        given = executable.operands(instruction)
        step: Json = {
            "op": "kernel",
            "kernel": thunk.kernel_name,
            "inputs": self._kernel_operands(thunk.arguments_buffers, given, holds_loop),
            "outputs": self._kernel_operands(thunk.results_buffers, [instruction], holds_loop),
        }
        grid = [thunk.num_workgroups.x, thunk.num_workgroups.y, thunk.num_workgroups.z]
        if grid != [1, 1, 1]:
            step["grid"] = grid
        loops = dict(executable.loops_in(instruction))
        self.fused_loops |= loops
        if self._polls.loops & loops.keys():
            step["polls"] = True
        turns = sum(loop.turns or 0 for loop in loops.values())
        if turns := turns + executable.scattered_rows(instruction):
            step["turns"] = min(turns, 2**31)
        return step | {
            f"{kind}_constant": True
            for kind in sorted(executable.non_finite_constants(instruction))
        }

    def _copy_thunk(self, thunk: Any) -> list[Json]:
        source, target = thunk.src_buffer_shape, thunk.dst_buffer_shape
        if slice_of(target).size == 0:
            return []
        if view_of(source.shape) == view_of(target.shape):
            ends = (self.memory.opaque(each, each.shape) for each in (source, target))
            return [{"op": "copy", "from": next(ends), "to": next(ends)}]
        if element_of(source.shape) is None:
            raise UnsupportedError("a change of layout in this type")
        return [
            {"op": "copy", "from": self.memory.shaped(source), "to": self.memory.shaped(target)}
        ]

    def _while_thunk(self, thunk: Any) -> list[Json]:
        body = self._sequence(thunk.body_sequence)
        if thunk.trip_count.contains_value:
            return [{"op": "while", "count": max(thunk.trip_count.value, 0), "body": body}]
        condition = self.memory.operand(slice_of(thunk.cond_buffer), "bool", View.dense(()))
        return [
            {
                "op": "while",
                "test": self._sequence(thunk.cond_sequence),
                "condition": condition,
                "body": body,
            }
        ]

    def _conditional_thunk(self, thunk: Any) -> list[Json]:
        place = slice_of(thunk.branch_index_buffer)
        self._branches += 1
        branches = list(map(self._sequence, thunk.branch_sequences))
        self._branches -= 1
        condition = self.memory.operand(place, "bool" if place.size == 1 else "i32", View.dense(()))
        return [
            {
                "op": "conditional",
                "condition": condition,
                "branches": branches,
            }
        ]

    def _call_thunk(self, thunk: Any) -> list[Json]:
        steps = self._sequence(thunk.called_sequence)
        name = f"p{len(self._plans)}"
        self._plans[name] = steps
        return [{"op": "call", "plan": name}]

    def _own(self, step: Own, buffers: Sequence[Any]) -> list[Json]:
        operands: Json = {}
        for key, (index, view) in step.operands.items():
            operand = self.memory.shaped(buffers[index], view, step.elements.get(key))
            name, is_in_list, _ = key.partition(".")
            operands[name] = [*operands.get(name, ()), operand] if is_in_list else operand
        if step.op == COPIES:
            pairs = zip(operands["from"], operands["to"], strict=True)
            return [{"op": "copy", "from": source, "to": target} for source, target in pairs]
        return [{"op": step.op, **operands, **step.options}]

    def _dot_thunk(self, thunk: Any) -> list[Json]:
        buffers = [thunk.lhs_buffer_shape, thunk.rhs_buffer_shape, thunk.out_buffer_shape]
        axes = thunk.dot_dimensions
        dot = Dot(
            axes.lhs_batch_dimensions,
            axes.rhs_batch_dimensions,
            axes.lhs_contracting_dimensions,
            axes.rhs_contracting_dimensions,
        )
        lhs, rhs, out = (view_of(buffer.shape) for buffer in buffers)
        step = products.as_matmul(dot, lhs, rhs, out)
        return self._product(step and products.as_column(step), buffers)

    def _convolution_thunk(self, thunk: Any) -> list[Json]:
        buffers = [thunk.input_buffer_shape, thunk.kernel_buffer_shape, thunk.output_buffer_shape]
        windows = [
            products.window(
                w.stride, w.padding_low, w.base_dilation, w.window_dilation, w.window_reversal
            )
            for w in thunk.window.dimensions
        ]
        convolution = Convolution(
            *products.convolution_axes(thunk.dimension_numbers),
            thunk.feature_group_count,
            1,
            windows,
        )
        return self._product(
            products.as_convolution(convolution, *(view_of(buffer.shape) for buffer in buffers)),
            buffers,
        )

    def _product(self, step: Own | None, buffers: Sequence[Any]) -> list[Json]:
        elements = {element_of(buffer.shape) for buffer in buffers}
        if len(elements) > 1 or not elements <= _PRODUCT_ELEMENTS or step is None:
            raise UnsupportedError(f"this product of {' and '.join(sorted(map(str, elements)))}")
        return self._own(step, buffers)

    def _rng_get_and_update_state_thunk(self, thunk: Any) -> list[Json]:
        out = self.memory.operand(slice_of(thunk.state_buffer), "u64", View.dense([2]))
        return [
            {"op": "counter", "out": out, "start": _FIRST_RANDOM_STATE, "increment": thunk.delta}
        ]

    def _zero(self, proto: Any) -> list[Json]:
        place = slice_of(proto)
        return [
            {"op": "copy", "from": self.memory.zeros(place.size), "to": self.memory.operand(place)}
        ]

    def _collective_thunk(self, thunk: Any) -> list[Json]:
        """Among one device, each gives what it was given, unless nothing is sent."""
        sources = thunk.op_buffers.source_shapes_buffer_slices
        targets = thunk.op_buffers.destination_shapes_buffer_slices
        if (
            thunk.HasField("collective_permute_thunk")
            and not thunk.collective_permute_thunk.source_target_pairs
        ):
            return [step for target in targets for step in self._zero(target)]
        return [
            {
                "op": "copy",
                "from": self.memory.operand(slice_of(source)),
                "to": self.memory.operand(slice_of(target)),
            }
            for source, target in zip(sources, targets, strict=True)
        ]

    def _rng_seed_thunk(self, thunk: Any) -> list[Json]:
        return self._zero(thunk.dest_buffer)

    def _partition_id_thunk(self, thunk: Any) -> list[Json]:
        return self._zero(thunk.logical_id_buffer)

    _replica_id_thunk = _partition_id_thunk

    def _sort_thunk(self, thunk: Any) -> list[Json]:
        step = sorting.sort_step(thunk, self.memory, self._executable)
        if "comparator" in step:
            self.symbols.add(step["comparator"])
        return [step]

    def _top_k_thunk(self, thunk: Any) -> list[Json]:
        return [sorting.top_k_step(thunk, self.memory)]

    def _fft_thunk(self, thunk: Any) -> list[Json]:
        return [fourier.fft_step(thunk, self.memory)]

    def _custom_call_thunk(self, thunk: Any) -> list[Json]:
        buffers = [*thunk.op_buffers.arguments_shapes, *thunk.op_buffers.results_shapes]
        if thunk.target_name == TARGET and self._own_steps:
            return self._own(
                self._own_steps[int(re.findall(r"\d+", thunk.backend_config)[0])], buffers
            )
        if thunk.target_name == graph.FENCE:
            source, target = (self.memory.operand(slice_of(buffers[end])) for end in (0, -1))
            return [] if source == target else [{"op": "copy", "from": source, "to": target}]
        if thunk.target_name.startswith("lapack_"):
            return linalg.lapack_steps(thunk, self.memory, self._target)
        raise (
            _CallbackError
            if "callback" in thunk.target_name
            else UnsupportedError(thunk.target_name)
        )
