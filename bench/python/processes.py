"""The CPU time of a process with all that it has started."""

import contextlib
import ctypes
import sys
import time
from pathlib import Path

libc = ctypes.CDLL(None)


def family_of(root: int) -> list[int]:
    """The process and all its descendants."""
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(path.parent.name)] = int(path.read_bytes().rpartition(b")")[2].split()[1])
    family = [root]
    for member in family:
        family += [pid for pid, parent in parents.items() if parent == member]
    return family


def cpu_time(pid: int) -> float:
    """The seconds of all its threads, with those that have ended."""
    clock = ctypes.c_int()
    if libc.clock_getcpuclockid(pid, ctypes.byref(clock)) != 0:
        sys.exit(f"the measured process {pid} has ended")
    return time.clock_gettime(clock.value)
