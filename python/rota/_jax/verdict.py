"""Compares a program's results with jax.jit's, and when they differ, finds out which is off."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from rota._errors import ExportError
from rota._jax.stablehlo import lower_closed
from rota._ports import Port
from rota._report import warn
from rota._xla import client
from rota._xla.client import Trial

Arrays = Sequence[NDArray[Any]]
Measure = Callable[[NDArray[Any], NDArray[Any]], float]

# How many times further from the precise result another may be than nudges move it.
SENSITIVITY_MARGIN = 30
# The size of each trial's nudges, in roundings. They stop as soon as they explain a difference.
NUDGES = (2, 2, 2, 4, 8, 16)
# Rounding flips a vector's sign only now and then, so where signs are open there are more trials.
NUDGES_FOR_SIGNS = (16,) * 10

# JAX is given up on after this long, plus this many times what Rota took.
PATIENCE_SECONDS, PATIENCE_FACTOR = 60, 200

_MAY_BE_FINITE = (
    ". A derivative may be finite where JAX's is NaN, so if the function tests one for that, "
    "pass straight_line=False. If it does not"
)

PRECISE = "JAX with float64 sums"

# What has more than one right answer, and how it shows in a module.
_SIGNS = "the signs of eigenvectors and singular vectors"
_LEFT_OPEN = {"the order of ties": r"is_stable = false|ApproxTopK", _SIGNS: client.FREE_SIGNS}


def _is_inexact(array: NDArray[Any]) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def _bits(array: NDArray[Any]) -> NDArray[Any]:
    """NumPy compares short floats slowly, and a model's caches are large."""
    return array.view(np.uint16) if array.itemsize == 2 else array


def _furthest(ours: NDArray[Any], theirs: NDArray[Any]) -> tuple[float, int]:
    """The largest difference, as a fraction of the largest of their finite values, and its index in
    the flattened arrays."""
    at = np.flatnonzero(_bits(ours) != _bits(theirs))
    if not at.size:
        return 0.0, 0
    a, b = ours.take(at), theirs.take(at)
    differs = (a != b) & ~((a != a) & (b != b))
    if ours.dtype.kind == "c":  # the order of a product's sums decides which parts become NaN
        differs &= np.isfinite(a) | np.isfinite(b)
    wide = np.complex128 if ours.dtype.kind == "c" else np.float64
    least = np.finfo(wide).tiny if _is_inexact(ours) else 1
    sizes = np.abs(theirs.astype(wide))
    scale = np.max(sizes, initial=least, where=np.isfinite(sizes))
    with np.errstate(all="ignore"):
        apart = np.maximum(np.abs(a.astype(wide) - b.astype(wide)), least) / scale
    apart = np.where(differs, np.nan_to_num(apart, nan=np.inf, posinf=np.inf), 0)
    return float(apart.max()), int(at[apart.argmax()])


def _distance(ours: NDArray[Any], theirs: NDArray[Any]) -> float:
    return _furthest(ours, theirs)[0]


def _distance_of_magnitudes(ours: NDArray[Any], theirs: NDArray[Any]) -> float:
    return _distance(np.asarray(abs(ours)), np.asarray(abs(theirs)))


def _tolerance(array: NDArray[Any]) -> float:
    """Half the type's digits: sums in another order stay well within that, and a fault does not."""
    return math.sqrt(float(jnp.finfo(array.dtype).eps)) if _is_inexact(array) else 0.0


def _margin(array: NDArray[Any], nudge: int) -> float:
    """With 16 bits, the usual margin over the largest nudge would excuse any result."""
    is_short = _is_inexact(array) and array.itemsize <= 2
    return max(NUDGES) / nudge if is_short else SENSITIVITY_MARGIN


def patience(seconds: float) -> int:
    """How long to wait for a run, when one like it took Rota that long."""
    return PATIENCE_SECONDS + math.ceil(PATIENCE_FACTOR * seconds)


def _first_line(error: ExportError) -> str:
    return str(error).partition("\n")[0].removesuffix(":")


class Reference:
    """What JAX gives for one request. `seconds` is how long Rota took for it.
    `make_room` is called before each run, for which JAX takes a copy of the weights.

    Examples that are made up, by cutting or repeating the user's, may be singular or full of ties.
    So they count only for results on which JAX agrees with itself.
    """

    def __init__(
        self,
        closed: Any,
        ports: Sequence[Port],
        examples: Arrays,
        seconds: float,
        is_made_up: bool = False,
        make_room: Callable[[], None] = lambda: None,
        is_emulated: bool = False,
    ) -> None:
        self._make_room = make_room
        self._is_made_up, self._is_emulated = is_made_up, is_emulated
        self._ports = ports
        self._module, consts = lower_closed(closed)
        self._arrays = [*examples, *consts]
        self._seconds = patience(seconds)
        self._moves = [0.0] * len(ports)
        self._allowed: dict[tuple[int, Measure], float] = {}  # the moves, with their margins
        self._trials = self._nudged_results()
        self._warned: set[int] = set()
        self._jit: Arrays | None = None
        try:
            self._jit = self._run(Trial())
        except ExportError as error:
            instead = f"checked against {PRECISE}" if self._precise is not None else "not checked"
            warn(f"on the example arguments, {_first_line(error)}. So the program was {instead}")

    def _run(self, trial: Trial) -> Arrays:
        self._make_room()
        return client.run_in_jax(self._module, self._arrays, trial._replace(seconds=self._seconds))

    def _try(self, trial: Trial) -> Arrays | None:
        try:
            return self._run(trial)
        except ExportError:
            return None

    @functools.cached_property
    def _precise(self) -> Arrays | None:
        return self._try(Trial(is_precise=True))

    @functools.cached_property
    def _as_folded(self) -> Arrays | None:
        """As export computes constants. Those have jit's signs, and the precise result Rota's."""
        return self._try(Trial(is_precise=True, only_products=True))

    @property
    def expected(self) -> Arrays | None:
        """None if JAX could not run the function at all."""
        return self._precise if self._jit is None else self._jit

    @functools.cached_property
    def _left_open(self) -> str:
        return " and ".join(
            what for what, sign in _LEFT_OPEN.items() if re.search(sign, self._module)
        )

    def _nudged_results(self) -> Iterator[tuple[int, Arrays]]:
        more = NUDGES_FOR_SIGNS if _SIGNS in self._left_open else ()
        for seed, nudge in enumerate(NUDGES + more):
            if (results := self._try(Trial(True, nudge, seed))) is None:
                return
            yield nudge, results

    def _measures(self, result: NDArray[Any]) -> list[Measure]:
        """That rounding flips a sign must not excuse a vector that is wrong."""
        has_signs = _SIGNS in self._left_open and _is_inexact(result)
        return [_distance, _distance_of_magnitudes] if has_signs else [_distance]

    def _nudge(self, precise: Arrays) -> bool:
        """Notes how far the next trial moves each result. False if no trial is left."""
        if (trial := next(self._trials, None)) is None:
            return False
        nudge, results = trial
        for index, (nudged, result) in enumerate(zip(results, precise, strict=True)):
            for measure in self._measures(result):
                move = measure(nudged, result)
                self._moves[index] = max(self._moves[index], move)
                allowed = self._allowed.get((index, measure), 0.0)
                self._allowed[index, measure] = max(allowed, move * _margin(result, nudge))
        return True

    def _is_rounding(self, index: int, result: NDArray[Any], precise: Arrays) -> bool:
        """Whether a change in the last bits moves the precise result about that far."""
        for measure in self._measures(result):
            distance = measure(result, precise[index])
            while distance > max(_tolerance(result), self._allowed.get((index, measure), 0.0)):
                if not self._nudge(precise):
                    return False
        return True

    def _has_folded_signs(self, index: int, ours: NDArray[Any]) -> bool:
        folded = self._as_folded if _SIGNS in self._left_open else None
        return folded is not None and _distance(ours, folded[index]) <= _tolerance(ours)

    def _is_steady(self, index: int, expected: Arrays, precise: Arrays) -> bool:
        result = precise[index]
        if _is_inexact(result) and not np.isfinite(result).all():
            return False
        while self._moves[index] <= _tolerance(result) and self._nudge(precise):
            pass
        return max(self._moves[index], _distance(expected[index], result)) <= _tolerance(result)

    def _describe(self, index: int, ours: NDArray[Any], against: Arrays, where: str) -> str:
        """The element at which ours is furthest from that result, with everyone's value."""
        at = np.unravel_index(_furthest(ours, against[index])[1], ours.shape)
        opinions = {"jax.jit": self._jit, PRECISE: self._precise}
        values = [f"{who} {results[index][at]!s}" for who, results in opinions.items() if results]
        element = f" at [{', '.join(map(str, at))}]" if at else ""
        return (
            f'"{self._ports[index].name}" differs from JAX\'s{element}{where} on the example '
            f"arguments: Rota gives {ours[at]!s}, {', '.join(values)}"
        )

    def _has_other_signs(self, ours: NDArray[Any], theirs: NDArray[Any]) -> bool:
        """An emulated program does not share jit's LAPACK, and its twin has been checked."""
        may_differ = self._is_emulated and _SIGNS in self._left_open and _is_inexact(ours)
        return may_differ and _distance_of_magnitudes(ours, theirs) <= _tolerance(ours)

    @functools.cached_property
    def _has_derivatives(self) -> bool:
        return "jvp(" in self._module

    def _judge(self, index: int, ours: NDArray[Any], expected: Arrays, where: str) -> None:
        if _is_inexact(ours) and self._has_derivatives:
            # JAX multiplies a structural zero by an infinity, where straight-line code may not.
            ours = np.where(expected[index] != expected[index], expected[index], ours)
        if _distance(ours, expected[index]) <= _tolerance(ours):
            return
        if self._has_other_signs(ours, expected[index]):
            if index not in self._warned:
                finding = self._describe(index, ours, expected, where)
                warn(f"on Arm, {finding}. Its LAPACK chooses {_SIGNS} otherwise")
            self._warned.add(index)
            return
        precise = self._precise
        if precise is None:
            finding = self._describe(index, ours, expected, where)
            raise ExportError(f"{finding}. {PRECISE} failed, so either may be off")
        if self._is_made_up and not self._is_steady(index, expected, precise):
            return
        if not self._is_rounding(index, ours, precise) and not self._has_folded_signs(index, ours):
            finding = self._describe(index, ours, precise, where)
            if _SIGNS in self._left_open:  # whereas the second opinion orders ties as Rota does
                raise ExportError(
                    f"{finding}. JAX leaves {_SIGNS} open. If they are not the cause, "
                    "Rota is off: please report it. If they are, have the function choose them"
                )
            finding += f"{_MAY_BE_FINITE}," if self._has_derivatives else "."
            raise ExportError(f"{finding} Rota is off, which is a fault in Rota: please report it")
        if index in self._warned or self._is_made_up:
            return
        self._warned.add(index)
        is_exact = _distance(ours, precise[index]) <= _tolerance(ours)
        has_own_signs = is_exact and _SIGNS in self._left_open  # and needs no more trials
        if not has_own_signs and self._is_rounding(index, expected[index], precise):
            verdict = "Neither is wrong: it is that sensitive to rounding in JAX too"
            verdict += f", and JAX leaves {self._left_open} open" if self._left_open else ""
        elif self._left_open:
            verdict = f"The program is right, and jit may be too: JAX leaves {self._left_open} open"
        else:
            verdict = "jax.jit is off, and the program is right"
        warn(f"{self._describe(index, ours, expected, where)}. {verdict}")

    def compare(self, actual: Arrays, where: str = "") -> None:
        """Raises ExportError if Rota is off, and warns of any other difference."""
        if expected := self.expected:
            for index, (ours, _) in enumerate(zip(actual, expected, strict=True)):
                self._judge(index, ours, expected, where)

    def compare_rows(self, actual: Arrays, size: int, where: str = "") -> None:
        """The same for each row of a batch."""
        if expected := self.expected:
            for index, (rows, _) in enumerate(zip(actual, expected, strict=True)):
                bits = _bits(rows)
                others = np.flatnonzero((bits[:size] != bits[0]).reshape(size, -1).any(axis=1))
                for row in (0, *others):
                    self._judge(index, rows[row, ...], expected, f"{where} in a batch of {size}")
