"""How many compilers this machine has room for."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

from rota import _native

MOST_COMPILERS = 16
# A compiler starts at a quarter of this, and grows with its module.
BYTES_PER_COMPILER = 2**30


def _room_in_cgroups(root: Path) -> list[int]:
    """What is left below each limit on this process's memory. Cached files count as left."""
    rooms = []
    with contextlib.suppress(OSError, ValueError, IndexError):
        own = Path(re.findall(r"^0::/(.*)", (root / "proc/self/cgroup").read_text(), re.M)[0])
        for group in (root / "sys/fs/cgroup" / each for each in (own, *own.parents)):
            with contextlib.suppress(OSError, ValueError, IndexError):  # no limit reads "max"
                limit = int((group / "memory.max").read_text())
                used = re.findall(r"^anon (\d+)", (group / "memory.stat").read_text(), re.M)[0]
                rooms.append(limit - int(used))
    return rooms


def free_memory(root: Path = Path("/")) -> int | None:
    rooms = _room_in_cgroups(root)
    with contextlib.suppress(OSError):
        found = re.findall(r"MemAvailable: +(\d+) kB", (root / "proc/meminfo").read_text())
        rooms += [1024 * int(kibibytes) for kibibytes in found]
    return min(rooms, default=None)


def compilers() -> int:
    most = min(_native.cpu_count(), MOST_COMPILERS)
    memory = free_memory()
    return most if memory is None else max(1, min(most, memory // BYTES_PER_COMPILER))
