"""What a running process and its descendants have used."""

import ctypes
import re
import time
from collections.abc import Iterator
from pathlib import Path

_LIBC = ctypes.CDLL(None)


def _family(root: int) -> Iterator[int]:
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            parents[int(path.parent.name)] = int(path.read_text().rpartition(")")[2].split()[1])
        except OSError:  # it has ended
            continue
    family = [root]
    for member in family:
        yield member
        family += (child for child, parent in parents.items() if parent == member)


def family_usage(root: int) -> tuple[float, float]:
    """Milliseconds of CPU time, and the sum of their peaks of resident memory in megabytes."""
    seconds = kibibytes = 0.0
    for member in _family(root):
        clock = ctypes.c_int()
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{member}/status").read_text())
        assert peak and _LIBC.clock_getcpuclockid(member, ctypes.byref(clock)) == 0
        seconds += time.clock_gettime(clock.value)
        kibibytes += int(peak[1])
    return seconds * 1e3, kibibytes * 1024 / 1e6
