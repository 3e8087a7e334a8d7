"""Cuts kernels into as many workgroups as a large machine can use.

From jaxlib 0.12.2, XLA weighs each further workgroup against its own thread pool, which takes about
ten times as long as ours to share one out. So what it has cut at all is cut up to four times finer.
"""

from __future__ import annotations

import json
import math
from typing import Any

import jax

from rota._xla import schema
from rota._xla.client import PLANNED_THREADS
from rota._xla.executable import backend_config

_PARTITIONS = "outer_dimension_partitions"


def _cut_finer(instruction: Any, module: Any) -> bool:
    """The partitions go with the result's outermost axes. The last of them takes the change."""
    text = backend_config(instruction, module)
    if _PARTITIONS.encode() not in text:
        return False
    config = json.loads(text)
    counts = list(map(int, config[_PARTITIONS]))
    shape = (instruction.shape.tuple_shapes or [instruction.shape])[0]
    if not counts or len(counts) > len(shape.dimensions):
        return False
    size = shape.dimensions[shape.layout.minor_to_major[-len(counts)]]
    most = min(4 * counts[-1], PLANNED_THREADS // math.prod(counts[:-1]))
    # An uneven cut would put a test of bounds in the kernel's loop.
    finer = [count for count in range(counts[-1] + 1, most + 1) if size % count == 0]
    if finer:
        config[_PARTITIONS] = [*counts[:-1], finer[-1]]
        instruction.ClearField("backend_config_payload")
        instruction.backend_config = json.dumps(config).encode()
    return bool(finer)


def _transform(serialized: bytes) -> bytes | None:
    module = schema.parse_module(serialized)
    changes = [_cut_finer(i, module) for each in module.computations for i in each.instructions]
    return module.SerializeToString() if any(changes) else None


def install() -> None:
    """Call it once, after XLA's flags are set."""
    if jax.__version_info__ >= (0, 12, 2):
        from jax.extend import xla

        xla.register_hlo_module_transformation(_transform, name="rota_workgroups", platforms="cpu")
