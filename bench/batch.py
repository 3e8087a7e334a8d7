"""Continuous batching, against the ways that JAX alone has of running many requests."""

import functools
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

import rota
from bench import batch_engine, gpt2
from bench.harness import PAUSE_SECONDS, Case, Row, Samples
from examples.solver import model as solver

SOLVER_ROUNDS, GENERATE_ROUNDS = 5, 3  # each takes seconds
SOLVER_REQUESTS, SOLVER_CHUNKS = 512, (2, 4, 8, 16, 32, 64, 128)
PROMPTS, STATIC_BATCHES = 96, (16, 24, 32, 48, 96)
FEWEST_TOKENS = 4
TRIAL_STEPS, FINALISTS = (1, 7), 3

NOTE = (
    "In solver and generate, ours is Program.map. A peer "
    "has its arguments on the device, and the fastest of its variants in a trial: the chunk or "
    f"batch size, how it loops, and how it gets its weights. solver is {SOLVER_REQUESTS} requests. "
    f"generate is {PROMPTS} prompts, with limits log-uniform from {FEWEST_TOKENS} to "
    f"{gpt2.NEW_TOKENS} new tokens; its time is for one new token, reading the prompts included. "
    f"Its variants are timed for a few steps, and the best {FINALISTS} then in full.\n"
    f"{batch_engine.NOTE}"
)

# Runs the first that many requests, which is a multiple of its batch size, and stacks the results.
Run = Callable[[int], NDArray[Any]]


def _seconds(run: Run, count: int) -> float:
    time.sleep(PAUSE_SECONDS)
    began = time.perf_counter()
    run(count)
    return time.perf_counter() - began


def _fastest(variants: Mapping[str, tuple[Run, int]], count: int) -> tuple[str, Run]:
    """Each variant comes with its batch size, which is enough requests to compile it."""

    def trial(name: str) -> float:
        run, size = variants[name]
        run(size)
        return _seconds(run, count)

    best = min(variants, key=trial)
    return best, variants[best][0]


def _race(runs: Mapping[str, Run], count: int, scale: float, rounds: int) -> dict[str, Samples]:
    taken = [{name: _seconds(run, count) for name, run in runs.items()} for _ in range(rounds)]
    return {name: [scale * times[name] for times in taken] for name in runs}


def _in_chunks(fn: Callable[..., Any], stacks: tuple[NDArray[Any], ...], size: int) -> Run:
    starts = range(0, len(stacks[0]), size)
    chunks = [jax.device_put([stack[at : at + size] for stack in stacks]) for at in starts]
    return lambda count: np.concatenate([fn(*chunk) for chunk in chunks[: count // size]])


def _solver_peers(weights: NDArray[Any], requests: tuple[NDArray[Any], ...]) -> dict[str, Run]:
    def vmapped(weights: Any, *stacks: Any) -> Any:
        return jax.vmap(functools.partial(solver.solve, weights))(*stacks)

    def mapped(weights: Any, *stacks: Any) -> Any:
        return jax.lax.map(lambda request: solver.solve(weights, *request), stacks)

    def best(fn: Callable[..., Any], sizes: tuple[int, ...]) -> tuple[str, Run]:
        jitted: dict[str, Callable[..., Any]] = {
            "closed over": jax.jit(functools.partial(fn, weights)),
            "passed": functools.partial(jax.jit(fn), jax.device_put(weights)),
        }
        variants = {
            f"{size}/{way}": (_in_chunks(call, requests, size), size)
            for size in sizes
            for way, call in jitted.items()
        }
        return _fastest(variants, SOLVER_REQUESTS)

    chosen, chunked = best(vmapped, SOLVER_CHUNKS)
    return {
        "vmap": best(vmapped, (SOLVER_REQUESTS,))[1],
        f"vmap by {chosen.partition('/')[0]}": chunked,
        "lax.map": best(mapped, (SOLVER_REQUESTS,))[1],
    }


def _solver(name: str, scratch: Path) -> Iterator[Row]:
    weights, requests = solver.make_weights(), solver.make_requests(SOLVER_REQUESTS)
    solver.export(weights, scratch / "solver.rota")
    program = rota.load(scratch / "solver.rota")
    peers = _solver_peers(weights, requests)
    # Rounding may end a request one step sooner or later, and a last step is under the tolerance.
    ours = program.map(*requests)
    for run in peers.values():
        np.testing.assert_allclose(ours, run(SOLVER_REQUESTS), rtol=0, atol=2 * solver.TOLERANCE)
    runs: dict[str, Run] = {"rota": lambda _: program.map(*requests), **peers}
    times = _race(runs, SOLVER_REQUESTS, 1e3, SOLVER_ROUNDS)
    for peer in peers:
        yield Row(name, peer, times["rota"], times[peer], 2.5, "ms")


def _prompts() -> tuple[NDArray[Any], ...]:
    subjects = ("The old sailor", "My neighbour's dog", "A team of chemists", "The city council")
    verbs = ("wrote that", "never forgot", "was looking for", "finally explained")
    ends = ("the", "a long", "how the first", "why", "what happened when the", "one of the most")
    texts = [f"{subject} {verb} {end}" for subject in subjects for verb in verbs for end in ends]
    low, high = np.log([FEWEST_TOKENS, gpt2.NEW_TOKENS])
    powers = np.random.default_rng(0).uniform(low, high, PROMPTS)
    return *gpt2.tokenize(texts), np.exp(powers).round().astype(np.int32)


def _static_batch(weights: gpt2.Weights, loops_in_jit: bool) -> Callable[..., Any]:
    """Steps a batch until all are done. Only the tokens of those that are done are held still,
    where `vmap` of a `while_loop` would copy every cache to hold it still too."""

    def begin(weights: gpt2.Weights, *stacks: Any) -> Any:
        state = jax.vmap(functools.partial(gpt2.begin, weights))(*stacks)
        return state, jnp.full_like(state.tokens, -1), jnp.zeros(len(state.tokens), bool)

    def step(weights: gpt2.Weights, last: Any) -> Any:
        state, kept, was_done = last
        state, tokens, done = jax.vmap(functools.partial(gpt2.step, weights))(state)
        return state, jnp.where(was_done[:, None], kept, tokens), was_done | done

    def whole(weights: gpt2.Weights, *stacks: Any) -> Any:
        return jax.lax.while_loop(
            lambda last: ~last[2].all(), functools.partial(step, weights), begin(weights, *stacks)
        )[1]

    jitted_begin, jitted_step = jax.jit(begin), jax.jit(step, donate_argnums=1)

    def from_python(*stacks: Any) -> Any:
        last = jitted_begin(weights, *stacks)
        while not np.array(last[2]).all():
            last = jitted_step(weights, last)
        return last[1]

    return functools.partial(jax.jit(whole), weights) if loops_in_jit else from_python


def _forecast(batch: Callable[..., Any], requests: Sequence[NDArray[Any]], size: int) -> float:
    """The seconds that `requests` would take in batches of `size`, if each ran to its limit. A
    step costs the same wherever it comes, so a few of them are enough to tell."""
    prompts, lengths, limits = requests
    few, more = (
        _in_chunks(batch, (prompts, lengths, np.full_like(limits, steps)), size)
        for steps in TRIAL_STEPS
    )
    few(size)
    start, later = (min(_seconds(run, size) for _ in range(2)) for run in (few, more))
    step = (later - start) / (TRIAL_STEPS[1] - TRIAL_STEPS[0])
    longest = limits.reshape(-1, size).max(axis=1)
    return float((start + step * (longest - TRIAL_STEPS[0])).sum())


def _static_peer(
    weights: gpt2.Weights, requests: tuple[NDArray[Any], ...], written: NDArray[Any]
) -> tuple[int, Run]:
    """The best batch size, and its run. `written` is the number of tokens that each gives."""
    loops = [_static_batch(weights, loops_in_jit) for loops_in_jit in (True, False)]
    variants = sorted(
        itertools.product(loops, STATIC_BATCHES),
        key=lambda variant: _forecast(variant[0], (*requests[:2], written), variant[1]),
    )
    finalists = [(size, _in_chunks(loop, requests, size)) for loop, size in variants[:FINALISTS]]
    return min(finalists, key=lambda finalist: _seconds(finalist[1], PROMPTS))


def _generate(name: str, scratch: Path) -> Iterator[Row]:
    weights, requests = gpt2.load_weights(), _prompts()
    gpt2.export(weights, scratch / "distilgpt2.rota")
    program = rota.load(scratch / "distilgpt2.rota")
    ours = program.map(*requests)
    written = (ours >= 0).sum(axis=1, dtype=np.int32)
    size, peer = _static_peer(weights, requests, written)

    def checked_peer(count: int) -> NDArray[Any]:
        theirs = peer(count)
        # Rounding may break a near tie another way, and the rest of that text then differs.
        differing = (ours != theirs).any(axis=1).sum()
        np.testing.assert_array_less(differing, 2, "too many texts differ from JAX's")
        return theirs

    runs: dict[str, Run] = {"rota": lambda _: program.map(*requests), "static": checked_peer}
    times = _race(runs, PROMPTS, 1e3 / written.sum(), GENERATE_ROUNDS)
    yield Row(name, f"static by {size}", times["rota"], times["static"], 1.5, "ms")


CASES: dict[str, Case] = {"solver": _solver, "generate": _generate, **batch_engine.CASES}
