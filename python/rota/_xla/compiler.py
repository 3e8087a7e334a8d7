"""The first child: compiles each module that it is sent."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection

import jax
import jaxlib

from rota import _native
from rota._errors import ExportError
from rota._manifest import Code, Compiled, Json, Signature, objects_in
from rota._targets import TARGETS, Target
from rota._xla import child, client, known, module, polling, short_loops, updates, workgroups
from rota._xla.builds import Build, Builder
from rota._xla.executable import Executable
from rota._xla.scalar.scope import Aim
from rota._xla.thunks import Translator


def _has_f16(text: str) -> bool:
    return bool(re.search(r"[x<]f16>", text))


class Compiler:
    """Make one before XLA starts, and only one."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._builder = Builder(target)
        workgroups.install()

    def compile(
        self,
        source: str | bytes,
        signature: Signature | None,
        settings: client.Settings,
        outlines: bool = True,
    ) -> Compiled:
        text = source if isinstance(source, str) else module.to_text(source)
        signature = signature or module.read_signature(text)
        try:
            build, prepared = self._build(text, signature, settings, outlines)
        except jax.errors.JaxRuntimeError as error:
            if _has_f16(text) and self._target.takes_xlas_code and self._target.beyond(["f16c"]):
                raise ExportError(f"XLA cannot compile f16 for {self._target.name}") from None
            raise child.XlaError(f"XLA cannot compile the function: {error}") from None
        entry, translator = _translate(build, prepared, self._target)

        def link(target: Target) -> Code:
            code = build.kernels.link(translator.symbols, target)
            if prepared.polls.loops:
                polling.bind_poll(code)
            if own := _own_kernels(entry, prepared):
                from rota._xla.code import llvm  # llvmlite takes a while to load

                code.append(llvm.link_own(own, target), "")
            return code

        twin = self._target.twin if settings.has_twin else None
        return Compiled(
            self._target,
            prepared.signature,
            link(self._target),
            link(twin) if twin else None,
            entry,
            translator.memory.literals,
            f"rota {_native.version}, jaxlib {jaxlib.__version__}",
            prepared.warnings,
        )

    def _build(
        self, text: str, signature: Signature, settings: client.Settings, outlines: bool
    ) -> tuple[Build, module.Prepared]:
        """Only a result shows which loops must poll, whether an update is unsafe, and whether the
        code keeps to the level."""
        polls = polling.Polls(outlines=outlines)
        interruptible = settings.interruptible
        aim = Aim(self._target.vector_bytes, interruptible) if settings.straight_line else None
        pins_updates, has_f16 = False, _has_f16(text)
        while True:  # loops and pins are only ever added, so this ends
            prepared = module.prepare(text, signature, polls, aim, pins_updates)
            build = self._builder.build(prepared.bytecode, has_f16)
            if not pins_updates and updates.has_unsafe_kernel(build.result.hlo_module.hlo_module):
                pins_updates = True
                continue
            _, translator = _translate(build, prepared, self._target)
            if (polls := polls.after(translator.fused_loops, interruptible)) == prepared.polls:
                break
        if self._target.beyond(build.kernels.features()):
            build = self._builder.held_to_level(prepared.bytecode, build)
        self._mend(build, prepared.bytecode, has_f16)
        return build, prepared

    def _mend(self, build: Build, bytecode: bytes, has_f16: bool) -> None:
        """Takes other code for the kernels that have lost their vectors."""
        cut = workgroups.cut_within_rows(build.result)
        unrolled = short_loops.scalar_kernels(*build).difference(cut)
        held = list(build.kernels.functions)

        def borrow(other: Build, names: Collection[str]) -> None:
            there = (name for name in sorted(names) if name in other.kernels.functions)
            fitting = [n for n in there if not self._target.beyond(other.kernels.features([n]))]
            workgroups.borrow(build, other, fitting)

        if unrolled:
            rolled = self._builder.build(bytecode, has_f16, held, unrolls=False)
            borrow(rolled, short_loops.vectorised(*rolled, unrolled))
        if cut:
            borrow(self._builder.build(bytecode, has_f16, held, threads=min(cut.values())), cut)


def _own_kernels(entry: Json, prepared: module.Prepared) -> dict[str, str]:
    """The IR of each that a step runs."""
    named = {step["kernel"] for step in objects_in(entry) if step.get("op") == "kernel"}
    written = {step.options["kernel"]: step.code for step in prepared.own_steps if step.code}
    return {name: text for name, text in written.items() if name in named}


def _translate(build: Build, prepared: module.Prepared, target: Target) -> tuple[Json, Translator]:
    known.refuse_unknown_fields(build.result)
    translator = Translator(
        Executable(*build), prepared.signature, prepared.own_steps, prepared.polls, target
    )
    return translator.entry(), translator


if __name__ == "__main__":
    child.serve(Compiler(TARGETS[sys.argv[1]]).compile)
