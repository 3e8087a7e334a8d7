"""Times contestants in turn, and lays out the results."""

import dataclasses
import json
import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

BUILD = Path(__file__).parent.parent / "build"
THREADS = len(os.sched_getaffinity(0))
ROUNDS = 11
ROUND_SECONDS = 0.1
PAUSE_SECONDS = 0.15  # lets the last contestant's threads stop spinning

HEADING = f"{'case':26}{'peer':18}{'ours':>20}{'theirs':>20}{'speedup':>9}{'target':>8}"

# Makes that many calls, and returns the seconds that they took.
Timer = Callable[[int], float]
Samples = Sequence[float]


@dataclasses.dataclass
class Row:
    case: str
    peer: str
    ours: Samples
    theirs: Samples
    target: float | None = None
    unit: str = "us"

    @property
    def speedup(self) -> float:
        return statistics.median(self.theirs) / statistics.median(self.ours)

    def as_json(self) -> str:
        ours, theirs = statistics.median(self.ours), statistics.median(self.theirs)
        return json.dumps(
            {
                "case": self.case,
                "peer": self.peer,
                "unit": self.unit,
                "ours": ours,
                "theirs": theirs,
                "speedup": self.speedup,
            }
        )

    def _cell(self, samples: Samples) -> str:
        median = statistics.median(samples)
        amount = f"{median:,.0f}" if median >= 1000 else f"{median:.3g}"
        if len(samples) == 1:  # a count, which does not vary
            return f"{amount} {self.unit}"
        low, _, high = statistics.quantiles(samples, n=4)
        return f"{amount} {self.unit} ±{50 * (high - low) / median:2.0f}%"

    def as_line(self) -> str:
        cells = f"{self._cell(self.ours):>20}{self._cell(self.theirs):>20}"
        line = f"{self.case:26}{self.peer:18}{cells}{self.speedup:8.2f}x"
        if self.target is None:
            return line
        return f"{line}{self.target:7.3g}x{'' if self.speedup >= self.target else '  missed'}"


Case = Callable[[str, Path], Iterator[Row]]


def method(rows: Sequence[Row]) -> str:
    """The footer. It names the cases that took another number of rounds than most did."""
    rounds = {row.case: len(row.ours) for row in rows if len(row.ours) > 1}
    if not rounds:
        return "These are counts, taken once."
    usual = statistics.mode(rounds.values())
    others = ", ".join(f"{count} for {case}" for case, count in rounds.items() if count != usual)
    return (
        f"Medians of {usual} rounds{f' ({others})' if others else ''} taken in turn, "
        f"± half the interquartile range, on {THREADS} CPUs."
    )


def looped(call: Callable[[], object]) -> Timer:
    def timer(count: int) -> float:
        began = time.perf_counter()
        for _ in range(count):
            call()
        return time.perf_counter() - began

    return timer


def seconds_a_call(timer: Timer, round_seconds: float = ROUND_SECONDS) -> float:
    """A quick estimate."""
    timer(1)
    count = 1
    while (seconds := timer(count)) < round_seconds / 8:
        count *= 4
    return seconds / count


def _calls_in_a_round(timer: Timer, round_seconds: float) -> int:
    return max(round(round_seconds / seconds_a_call(timer, round_seconds)), 2)


def race(
    timers: Mapping[str, Timer],
    round_seconds: float = ROUND_SECONDS,
    pause_seconds: float = PAUSE_SECONDS,
) -> dict[str, Samples]:
    """Microseconds a call, in each round. Of the variants "NAME/a" and "NAME/b", the faster one is
    returned as NAME."""
    counts = {name: _calls_in_a_round(timer, round_seconds) for name, timer in timers.items()}
    samples: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(ROUNDS):
        for name, timer in timers.items():
            time.sleep(pause_seconds)
            timer(max(counts[name] // 5, 1))
            samples[name].append(timer(counts[name]) / counts[name] * 1e6)
    slowest_first = sorted(samples, key=lambda name: -statistics.median(samples[name]))
    return {name.partition("/")[0]: samples[name] for name in slowest_first}
