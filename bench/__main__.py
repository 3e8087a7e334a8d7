"""Usage: scripts/bench SUITE [CASE...] [--json]"""

import argparse
import importlib
import tempfile
from pathlib import Path

from bench import harness

SUITES = (
    "arm",
    "batch",
    "call",
    "control",
    "device",
    "fleet",
    "growth",
    "loops",
    "matmul",
    "models",
    "module",
    "ops",
    "pool",
    "resident",
    "serve",
    "sweep",
    "timeline",
    "wasm",
)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description="Times Rota beside its peers."
    )
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument(
        "cases", nargs="*", help="only the cases whose names start so; NAME$ is that one alone"
    )
    parser.add_argument("--json", action="store_true", help="print one object a line")
    options = parser.parse_args()

    suite = importlib.import_module(f"bench.{options.suite}")
    cases = [name for name in suite.CASES if f"{name}$".startswith(tuple(options.cases or [""]))]
    if not cases:
        parser.error(f"the cases are {', '.join(suite.CASES)}")
    if not options.json:
        print(harness.HEADING)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in cases:
            for row in suite.CASES[name](name, Path(scratch)):
                print(row.as_json() if options.json else row.as_line(), flush=True)
                rows.append(row)
    if hasattr(suite, "summarize") and (summary := suite.summarize(rows)):
        print(summary.as_json() if options.json else summary.as_line())
    if not options.json:
        print(f"\n{harness.method(rows)}\n{suite.NOTE}")


main()
