"""Starts a wheel's `rota` command. It is outside the package, whose import would load NumPy."""

import os
import signal
import sys


def main() -> None:
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    command = os.path.join(os.path.dirname(__file__), "rota", "bin", "rota")
    os.execv(command, [command, *sys.argv[1:]])
