"""What it costs that a loop can be stopped, and how soon it stops."""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import rota
from bench.from_c import CLoop
from bench.harness import ROUNDS, Case, Row, race
from rota import _manifest, _targets
from rota._draft import drafting
from rota._xla import client, compiler, polling

NOTE = "The peer is the same program from the same compiler, with no polls. Both run from C."

DEADLINE_SECONDS, ALLOWED_US = 0.005, 1000.0


def _root(a: jax.Array) -> Any:
    return lax.while_loop(lambda x: ~(abs(x * x - a) <= 1e-6 * a), lambda x: (x + a / x) / 2, a)


def _escape(limit: jax.Array) -> Any:
    return lax.while_loop(
        lambda s: (s[0] ** 2 + s[1] ** 2 < 4) & (s[2] < limit),
        lambda s: (s[0] ** 2 - s[1] ** 2 - 0.1, 2 * s[0] * s[1] + 0.1, s[2] + 1),
        (0.0, 0.0, 0),
    )


def _fixed_point(b: jax.Array) -> Any:
    def turn(state: Any) -> Any:
        x = jnp.tanh(0.9 * state[0] + b)
        return x, abs(x - state[0]).max()

    return lax.while_loop(lambda state: ~(state[1] < 1e-5), turn, (b, 1.0))


def _scan(squares: jax.Array) -> Any:
    return lax.scan(lambda last, a: (_root(a + last / 10),) * 2, 1.0, squares)[1]


def _compile(fn: Callable[..., Any], example: Any, path: Path) -> Path:
    with mock.patch.dict(os.environ):
        here = compiler.Compiler(_targets.choose("native")[0])
    text = jax.jit(fn).lower(example).as_text()
    with drafting(path) as draft:
        _manifest.assemble([here.compile(text, None, client.Settings(straight_line=False))], draft)
    return path


def _case(fn: Callable[..., Any], example: Any) -> Case:
    def run(name: str, scratch: Path) -> Iterator[Row]:
        ours = CLoop(_compile(fn, example, scratch / "ours.rota"), [example])
        with mock.patch.object(polling.Polls, "after", lambda polls, *_: polls):
            theirs = CLoop(_compile(fn, example, scratch / "theirs.rota"), [example])
        np.testing.assert_equal(ours.result(), theirs.result())
        times = race({"ours": ours, "theirs": theirs})
        yield Row(name, "no polls", times["ours"], times["theirs"], 0.95)

    return run


def _stop(name: str, scratch: Path) -> Iterator[Row]:
    """From a deadline until Python has the exception."""
    rota.export(_root, 2.0, path=scratch / "root.rota")
    for suffix, options in (("", {}), ("-worker", {"backend": "process"})):
        program = rota.load(scratch / "root.rota", **options)  # type: ignore[call-overload]
        late = []
        for _ in range(ROUNDS):
            due = time.perf_counter() + DEADLINE_SECONDS
            try:
                program.call(np.nan, timeout=DEADLINE_SECONDS)
            except rota.DeadlineError:
                late.append((time.perf_counter() - due) * 1e6)
        yield Row(name + suffix, "allowed", late, [ALLOWED_US], 1)


CASES: dict[str, Case] = {
    "newton-4": _case(_root, np.float32(2)),
    "newton-33": _case(_root, np.float32(1e18)),
    "newton-vmap": _case(jax.vmap(_root), np.linspace(1, 9e6, 16, dtype=np.float32)),
    "newton-scan": _case(_scan, np.linspace(1, 9, 500, dtype=np.float32)),
    "escape": _case(_escape, np.int32(10_000)),
    "fixed-point": _case(_fixed_point, np.linspace(-0.01, 0.01, 16, dtype=np.float32)),
    "counted": _case(lambda n: lax.fori_loop(0, n, lambda _, x: 0.99 * x + 1, 1.0), np.int32(9999)),
    "stop": _stop,
}
