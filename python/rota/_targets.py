"""What a program's code can be made for: an x86-64 level, 64-bit Arm or WebAssembly."""

from __future__ import annotations

import importlib.util
import platform
from collections.abc import Iterable
from typing import NamedTuple

from rota import _native
from rota._errors import ExportError

X86, ARM, WASM = "x86_64", "aarch64", "wasm32"

Cpu = str | Iterable[str] | None


class Target(NamedTuple):
    name: str  # as `cpu=` gives it
    arch: str  # as the manifest does
    features: frozenset[str] | None  # that the code may use; None allows any that this CPU has
    xla_cap: str | None = None  # for --xla_cpu_max_isa, where XLA's own code is taken

    @property
    def takes_xlas_code(self) -> bool:
        """Or else XLA's kernels are taken as LLVM IR, and compiled again."""
        return self.arch == X86 == platform.machine()

    @property
    def twin(self) -> Target | None:
        """What the same IR is compiled for, to be checked here, if this machine cannot run it."""
        return None if self.arch in (WASM, platform.machine()) else _default()

    @property
    def level(self) -> Target:
        """Itself, or for "native" the highest that this CPU has."""
        return self if self.features else _highest("x86-64-v4", *_DEFAULTS)

    @property
    def vector_bytes(self) -> int:
        return 32 if "avx" in (self.level.features or ()) else 16

    def beyond(self, used: Iterable[str]) -> list[str]:
        return [] if self.features is None else sorted(set(used) - self.features)


_V2 = frozenset({"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cx16"})
_V3 = _V2 | {"avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe"}
_V4 = _V3 | {"avx512f", "avx512dq", "avx512cd", "avx512bw", "avx512vl"}

TARGETS = {
    target.name: target
    for target in (
        Target("native", X86, None),
        Target("x86-64-v4", X86, _V4, "AVX512"),
        Target("x86-64-v3", X86, _V3, "AVX2"),
        Target("avx", X86, _V2 | {"avx"}, "AVX"),
        Target("x86-64-v2", X86, _V2, "SSE4_2"),
        Target("aarch64", ARM, frozenset({"neon"})),
        Target("wasm", WASM, frozenset({"simd128"})),
    )
}


_DEFAULTS = ("x86-64-v3", "avx", "x86-64-v2")


def _highest(*names: str) -> Target:
    levels = [TARGETS[name] for name in names]
    return next((t for t in levels if all(map(_native.cpu_has, t.features or ()))), levels[-1])


def _default() -> Target:
    return TARGETS["aarch64"] if platform.machine() == ARM else _highest(*_DEFAULTS)


def _named(name: object) -> Target:
    if not isinstance(name, str) or name.strip() not in TARGETS:
        raise ExportError(f"cpu={name!r:.60} is not one of {', '.join(TARGETS)}")
    if name.strip() == "native" and platform.machine() != X86:
        return _default()
    return TARGETS[name.strip()]


def _require_packages(target: Target) -> None:
    if X86 in (target.arch, (target.twin or target).arch) and not importlib.util.find_spec(
        "iced_x86"
    ):
        raise ExportError(f'cpu="{target.name}" needs a package: pip install iced_x86')


def choose(cpu: Cpu) -> list[Target]:
    """`cpu` is a name, several with commas between, or a collection of them."""
    cpu = _default().name if cpu is None else cpu
    names = cpu.split(",") if isinstance(cpu, str) else cpu if isinstance(cpu, Iterable) else [cpu]
    if not (targets := list(dict.fromkeys(map(_named, names)))):
        raise ExportError(f"cpu= is empty: give one or more of {', '.join(TARGETS)}")
    for target in targets:
        _require_packages(target)
    return targets
