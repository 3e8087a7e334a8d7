"""KServe's and MLServer's clients, whose pins clash with ours, in an environment of their own."""

import subprocess
import textwrap

from helpers import ROOT

PYTHON = ROOT / "build/clients/bin/python"


def run_client(script, *arguments):
    """Runs the script there, and returns what it printed. One script cannot import both."""
    assert PYTHON.exists(), "`scripts/setup test` makes build/clients"
    done = subprocess.run(
        [PYTHON, "-I", "-c", textwrap.dedent(script), *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
