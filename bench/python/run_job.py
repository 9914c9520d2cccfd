"""One entry of one Python job, as bench/cases/python_jobs.cpp and compare.py drive it.

Usage: run_job.py CASE ENTRY

Each line of input is a number of seconds. The job is done once untimed, and then again and again
for that long. The answer is a line with the wall time and the CPU time for each item, in seconds.
Zero seconds ends the program.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import resource
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jobs import Pass, loaders, pacing, queues, tasks, token_streams, wake
from processes import cpu_time, family_of


class Job(NamedTuple):
    peers: str
    start: Callable[[str], contextlib.AbstractContextManager[Pass]]
    pause: float = 0
    """If there is one, a round is one pass after so many idle seconds, but for the entry `warm`."""


def loader(shape: tuple[int, ...], dtype: str, batch: int, batches: int) -> Job:
    return Job("torch spdl", lambda entry: loaders.ready(entry, shape, dtype, batch, batches))


JOBS = {
    **{
        f"queue/{name}": Job("mp faster_fifo", functools.partial(queues.queue, kind=kind))
        for name, kind in queues.KINDS.items()
    },
    "submit/one": Job("executor", lambda entry: tasks.submit(entry, 1)),
    "submit/200": Job("executor", lambda entry: tasks.submit(entry, 200)),
    "pool_map/integers": Job("mp", tasks.integer_map),
    "pool_map/6MiB": Job("threads mp", lambda entry: tasks.array_map(entry, np.negative)),
    "pool_map/chain": Job("threads", lambda entry: tasks.array_map(entry, tasks.normalise)),
    "pool_map/stages": Job("threads", tasks.stages),
    "pool_map/after_idle": Job("warm", lambda entry: tasks.array_map(entry, np.negative), pause=3),
    "joblib/200MB": Job("joblib", tasks.shared_argument),
    "joblib/listed": Job("joblib", lambda entry: tasks.shared_argument(entry, listed=True)),
    "loader/224px": loader((3, 224, 224), "float32", 32, 16),
    "loader/32px": loader((3, 32, 32), "float32", 128, 64),
    "loader/tokens": loader((1024,), "int64", 8, 256),
    "loader/jpegs": Job("torch spdl spdl_mp", loaders.jpegs),
    "job/array_map": Job("mp torch joblib", lambda entry: tasks.array_map(entry, tasks.centre)),
    "job/token_streams": Job("zmq mp", token_streams.token_streams),
    "asyncio/wake": Job("pipe", wake.wake),
}


def cpu_of_others() -> float:
    """The CPU seconds of every process that this one has started, whether it has ended or not."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    living = sum(map(cpu_time, family_of(os.getpid())[1:]))
    return living + ended.ru_utime + ended.ru_stime - float(pacing.value)


def measure(run: Pass, seconds: float) -> tuple[float, float]:
    """The clocks are read in an order that leaves the reading of /proc out."""
    others, own, began = cpu_of_others(), time.process_time(), time.perf_counter()
    items = run()
    while time.perf_counter() - began < seconds:
        items += run()
    wall, own = time.perf_counter() - began, time.process_time() - own
    return wall / items, (own + cpu_of_others() - others) / items


def main() -> None:
    if len(sys.argv) != 3 or sys.argv[1] not in JOBS:
        sys.exit(__doc__)
    job, entry = JOBS[sys.argv[1]], sys.argv[2]
    with job.start("tensorhop" if entry == "warm" else entry) as run:
        gc.freeze()  # so that no entry's collections have to walk its imports
        while (seconds := float(sys.stdin.readline() or 0)) > 0:
            run()
            time.sleep(0 if entry == "warm" else job.pause)
            print(*measure(run, 0 if job.pause else seconds), flush=True)


if __name__ == "__main__":
    main()
