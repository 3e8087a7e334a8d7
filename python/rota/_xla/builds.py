"""Has XLA compile a module, so that its kernels can be taken for a target."""

from __future__ import annotations

import functools
import os
import platform
import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.extend import backend
from jax.interpreters import mlir
from jaxlib import _jax, xla_client
from jaxlib.mlir import ir

from rota._targets import ARM, X86, Target
from rota._xla import schema
from rota._xla.client import PLANNED_THREADS
from rota._xla.code.kernels import Kernels

# What LLVM names but no level needs to, since every x86-64 CPU has it or another set implies it.
_IMPLIED = frozenset({"cmov", "crc32", "cx8", "evex512", "fxsr", "mmx", "sse", "sse2"})

# By the host: the cap under which XLA's IR has 16-byte vectors, no gathers and no masks, as Arm and
# wasm do; and the least under which XLA can load code that has f16.
_PORTABLE_CAPS = {X86: ("SSE4_2", "AVX2"), ARM: ("NEON", "NEON")}


class Build(NamedTuple):
    result: Any  # XLA's CompilationResultProto
    kernels: Kernels


def options(uses_libraries: bool = False, others: Mapping[str, Any] | None = None) -> Any:
    """YNNPACK's thunks are calls into a library, and leave no code to take."""
    chosen = backend.get_compile_options(num_replicas=1, num_partitions=1)
    if not uses_libraries:
        overrides = {"xla_cpu_experimental_ynn_fusion_type": "", **(others or {})}
        chosen.env_option_overrides = list(overrides.items())
    return chosen


def _without_unrolling(chosen: Any) -> Any:
    """jaxlib has no other way to give the back end an option for one compilation."""
    message = schema.parse_options(chosen.SerializeAsString())
    debug = message.executable_build_options.debug_options
    debug.xla_backend_extra_options["xla_cpu_disable_loop_unrolling"] = ""
    return _jax.CompileOptions.ParseFromString(message.SerializeToString())


@functools.cache
def _client(threads: int) -> Any:
    """It cuts no kernel into more workgroups than that. XLA reads the number as it makes one."""
    if threads == PLANNED_THREADS:
        return backend.get_backend("cpu")
    os.environ["PJRT_NPROC"] = str(threads)
    try:
        return xla_client.make_cpu_client()
    finally:
        os.environ["PJRT_NPROC"] = str(PLANNED_THREADS)


def _compile(bytecode: bytes, threads: int, chosen: Any, unrolls: bool) -> Any:
    client = _client(threads)
    chosen = chosen if unrolls else _without_unrolling(chosen)
    loaded = client.compile_and_load(bytecode, client.devices()[:1], chosen)
    return schema.parse_executable(bytes(client.serialize_executable(loaded)))


def _with_objects(result: Any) -> Build:
    from rota._xla.code.x86 import Objects

    # XLA lists them as its threads finish, and a program's bytes are not to depend on that.
    return Build(result, Objects(sorted(file.contents for file in result.object_files)))


def _as_ir(bytecode: bytes, threads: int, unrolls: bool, has_f16: bool) -> Build:
    from rota._xla.code.llvm import Modules  # llvmlite takes a while to load

    with tempfile.TemporaryDirectory() as dump:
        portable = {
            "xla_cpu_max_isa": _PORTABLE_CAPS[platform.machine()][has_f16],
            "xla_cpu_prefer_vector_width": 128,
            "xla_cpu_enable_platform_dependent_math": False,
            "xla_dump_to": dump,
            "xla_dump_emitter_re": "llvm",
        }
        result = _compile(bytecode, threads, options(others=portable), unrolls)
        # XLA defines its math functions only after it has optimized.
        files = sorted(Path(dump).glob("*.ir-with-opt.ll"))
        return Build(result, Modules(file.read_text() for file in files))


class Builder:
    """Make one before XLA starts, and only one."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the process)
        self._attributes = Path(f"/proc/self/fd/{self._file.fileno()}")
        extra = f"--xla_backend_extra_options=-forceattrs-csv-path={self._attributes}"
        flags = [os.environ.get("XLA_FLAGS", ""), extra]
        if target.takes_xlas_code and target.xla_cap:
            flags.append(f"--xla_cpu_max_isa={target.xla_cap}")
        os.environ["XLA_FLAGS"] = " ".join(flags).strip()

    def build(
        self,
        bytecode: bytes,
        has_f16: bool,
        held: Iterable[str] = (),
        threads: int = PLANNED_THREADS,
        unrolls: bool = True,
    ) -> Build:
        """XLA's cap leaves on the host's other extensions, such as AMD's sse4a. The functions that
        are `held` do without them, since LLVM takes a CPU for each function by name."""
        if not self._target.takes_xlas_code:
            return _as_ir(bytecode, threads, unrolls, has_f16)
        if features := ",".join(f"+{name}" for name in sorted(self._target.features or ())):
            lines = (f"{n},target-cpu=x86-64\n{n},target-features={features}\n" for n in held)
            self._attributes.write_text("".join(lines))
        try:
            return _with_objects(_compile(bytecode, threads, options(), unrolls))
        finally:
            self._attributes.write_text("")

    def held_to_level(self, bytecode: bytes, first: Build) -> Build:
        """For a module whose first build has used more than the level has."""
        if not hasattr(_jax.DeviceTopology, "deserialize"):
            return self.build(bytecode, has_f16=False, held=first.kernels.functions)
        kept = _IMPLIED | (self._target.features or set())
        host = _jax.get_topology_for_devices(jax.devices()[:1]).serialize()
        lesser = re.sub(
            rb",\+([\w.-]+)", lambda m: m[0] if m[1].decode() in kept else b",-" + m[1], host
        )
        (device, *_) = _jax.DeviceTopology.deserialize(lesser)._make_compile_only_devices()
        with mlir.make_ir_context():
            compiled = device.client.compile(
                ir.Module.parse(bytecode), _jax.DeviceList((device,)), options()
            )
        return _with_objects(schema.parse_executable(bytes(compiled.serialize())))
