"""Compiles LLVM IR: Rota's own, and XLA's for a target that XLA was not built for."""

from __future__ import annotations

import functools
import importlib
import re
import signal
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import jaxlib
import llvmlite
from llvmlite import binding

from rota._errors import ExportError
from rota._manifest import Code
from rota._targets import ARM, WASM, X86, Target
from rota._wasm_module import WasmModule
from rota._xla.code import elf, rewrites, spelling, wasm_objects
from rota._xla.code.kernels import Function, Kernels

# The triple, the CPU, features beside the target's own, the relocation model and the code model.
_MACHINES = {
    X86: ("x86_64-unknown-linux-gnu", "x86-64", (), "pic", "small"),
    ARM: ("aarch64-unknown-linux-gnu", "generic", ("fix-cortex-a53-835769",), "static", "small"),
    WASM: (
        "wasm32-unknown-unknown",
        "mvp",
        ("bulk-memory", "mutable-globals", "nontrapping-fptoint", "sign-ext"),
        "pic",
        "default",
    ),
}

_LINKERS = {X86: "rota._xla.code.x86", ARM: "rota._xla.code.aarch64"}

# LLVM's back ends have looped for ever on some code. Past this time, the compiler's process ends.
_LEAST_SECONDS, _BYTES_A_SECOND = 120, 1000

_MOST_OPTIMIZED_LINES = 6000

_WASM_HELPERS = Path(__file__).with_name("wasm_helpers.ll")


@functools.cache
def _machine(target: Target) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    triple, cpu, others, reloc, model = _MACHINES[target.arch]
    features = ",".join(f"+{name}" for name in (*sorted(target.level.features or ()), *others))
    return binding.Target.from_triple(triple).create_target_machine(
        cpu=cpu, features=features, opt=3, reloc=reloc, codemodel=model
    )


def _optimize(module: Any, machine: Any, lines: int) -> None:
    """Rota's own IR needs only to be kept in registers. If it is short, LLVM also has the time to
    look for like terms that came of no array."""
    tuning = binding.PipelineTuningOptions(speed_level=2)
    tuning.slp_vectorization, tuning.loop_unrolling, tuning.loop_vectorization = True, False, False
    builder = binding.create_pass_builder(machine, tuning)
    if lines <= _MOST_OPTIMIZED_LINES:
        passes = builder.getModulePassManager()
    else:
        passes = binding.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
    passes.run(module, builder)


def _object(text: str, target: Target, is_own: bool = False) -> bytes:
    machine = _machine(target)
    head = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    signal.alarm(_LEAST_SECONDS + len(text) // _BYTES_A_SECOND)
    try:
        with binding.parse_assembly(head + text) as module:
            module.verify()
            if is_own:
                _optimize(module, machine, text.count("\n"))
            return bytes(machine.emit_object(module))
    except RuntimeError as error:
        raise ExportError(
            f"llvmlite {llvmlite.__version__} cannot read the kernels of jaxlib "
            f'{jaxlib.__version__} for cpu="{target.name}". Try a newer llvmlite or an older JAX, '
            f"and please report it: {error!s:.600}"
        ) from None
    finally:
        signal.alarm(0)


@functools.cache
def _wasm_helpers(target: Target) -> WasmModule:
    return wasm_objects.read(_object(_WASM_HELPERS.read_text(), target))


def _link_wasm(objects: Sequence[bytes], wanted: Collection[str], target: Target) -> WasmModule:
    module = WasmModule()
    for contents in objects:
        module.append(wasm_objects.read(contents), "")
    if not module.imports.keys().isdisjoint(_wasm_helpers(target).kernels):
        module.append(_wasm_helpers(target), "")
    module.resolve()
    module.kernels = {name: module.kernels[name] for name in sorted(wanted)}
    return module


def _link(objects: Sequence[bytes], wanted: Collection[str], target: Target) -> Any:
    if target.arch == WASM:
        return _link_wasm(objects, wanted, target)
    arch = importlib.import_module(_LINKERS[target.arch]).ARCHITECTURE
    return elf.link(list(map(elf.Object, objects)), wanted, arch)


def link(texts: Sequence[str], wanted: Collection[str], target: Target) -> Code:
    """`wanted` are the functions that steps name."""
    objects = [_object(rewrites.suit(spelling.respell(text), target), target) for text in texts]
    return _link(objects, wanted, target)  # type: ignore[no-any-return]


def link_own(kernels: Mapping[str, str], target: Target) -> Any:
    """The code of Rota's own kernels, given the IR of each."""
    return _link([_object(text, target, is_own=True) for text in kernels.values()], kernels, target)


class Modules(Kernels):
    """XLA's optimized LLVM IR, as text."""

    _DEFINITION = re.compile(r'^define ([^@\n]*)@("[^"]*"|[^(]*)\(.*?^}$', re.M | re.S)
    _STORE = re.compile(r"^  store (?:<(\d+) x )?(\w+)", re.M)
    _BYTES = {"half": 2, "bfloat": 2, "float": 4, "double": 8, "ptr": 8}  # noqa: RUF012

    def _read(self, given: str) -> tuple[Any, dict[str, Function]]:
        return given, {
            found[2].strip('"'): Function(
                given, found[0], not re.match("internal|private", found[1])
            )
            for found in self._DEFINITION.finditer(given)
        }

    def _link(self, wanted: Collection[str], target: Target) -> Code:
        return link(list(self._units), wanted, target)

    def returns_answer(self, name: str) -> bool:
        return " void " not in self._code(name).partition("@")[0]

    def stored_sizes(self, name: str) -> list[int]:
        return [
            int(lanes or 1) * (self._BYTES.get(type_) or int(type_[1:]) // 8)
            for lanes, type_ in self._STORE.findall(self._code(name))
        ]
