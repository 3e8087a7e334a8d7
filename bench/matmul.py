"""f32 matmul, against NumPy's OpenBLAS and jax.jit."""

from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

import rota
from bench.from_c import CLoop
from bench.harness import THREADS, Case, Row, Timer, looped, race
from bench.runtimes import other_runtimes
from bench.workload import Workload, normal

_BLAS = next(pool for pool in threadpool_info() if pool["internal_api"] == "openblas")
NOTE = (
    f"OpenBLAS {_BLAS['version']} runs its {_BLAS['architecture']} kernels, called through NumPy. "
    "jax.jit's time includes its Python dispatch."
)


def _case(m: int, k: int, n: int, is_constant: bool, target: float) -> Case:
    def run(name: str, scratch: Path) -> Iterator[Row]:
        a, b, out = normal(m, k), normal(k, n), np.empty((m, n), np.float32)
        fn, args = (lambda x: x @ b, (a,)) if is_constant else (jnp.matmul, (a, b))
        path = scratch / f"{name}.rota"
        rota.export(fn, *args, path=path)
        jitted, on_device = jax.jit(fn), jax.device_put(args)
        for threads in sorted({THREADS, 1}, reverse=True):
            ours = CLoop(path, args, threads)
            np.testing.assert_allclose(ours.result()[0], a.astype(np.float64) @ b, atol=1e-3)
            timers: dict[str, Timer] = {
                "ours": ours,
                "OpenBLAS": looped(lambda: np.matmul(a, b, out=out)),
            }
            if threads == THREADS:  # jit cannot be held to fewer
                timers["jax.jit"] = looped(lambda: jitted(*on_device).block_until_ready())
                timers |= other_runtimes(name, Workload(fn, args, tolerance=1e-3), scratch)
            with threadpool_limits(threads):
                times = race(timers)
            case = name if threads == THREADS else f"{name}-1-thread"
            for peer in list(timers)[1:]:
                yield Row(
                    case,
                    peer,
                    times["ours"],
                    times[peer],
                    target
                    if peer == "OpenBLAS" or (peer == "jax.jit" and not is_constant)
                    else None,
                )

    return run


CASES = {
    "8x768x3072": _case(8, 768, 3072, True, 1.5),
    "256": _case(256, 256, 256, False, 1),
    "1024": _case(1024, 1024, 1024, False, 1),
}
