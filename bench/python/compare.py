"""Runs Python cases beside their peers on this interpreter, with no C++ to build. It is for tuning:
the targets and their verdicts are in `./run bench`.

A ratio is that entry's time over tensorhop's, as the median of the rounds, and then the least and
the greatest. Above 1, tensorhop is faster.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from run_job import JOBS

ROUND_TRIPS = {
    f"{measure}/{name}": (size, ordinary)
    for ordinary, measure in enumerate(("numpy", "numpy_copy"))
    for name, size in {"4KiB": 4096, "588KiB": 602_112, "6MiB": 6 << 20}.items()
}
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "KMP_INIT_AT_FORK": "FALSE"}

Round = Callable[[], dict[str, float]]


@contextlib.contextmanager
def program(name: str, *arguments: object) -> Iterator[Callable[..., list[float]]]:
    command = [sys.executable, str(Path(__file__).with_name(name)), *map(str, arguments)]
    pipe, environment = subprocess.PIPE, os.environ | ONE_THREAD

    def ask(*numbers: float) -> list[float]:
        assert process.stdout
        print(*numbers, file=process.stdin, flush=True)
        if not (line := process.stdout.readline()):
            sys.exit(f"compare.py: {' '.join(command[1:])} has failed")
        return list(map(float, line.split()))

    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as process:
        try:
            yield ask
        finally:  # A worker may have the input open too, so it needs more than closing.
            process.communicate("2\n" if name == "round_trip.py" else "0\n")


@contextlib.contextmanager
def job(case: str, entry: str) -> Iterator[Round]:
    with program("run_job.py", case, entry) as ask:
        yield lambda: dict(zip(("wall", "cpu"), ask(0.1), strict=True))


def remove_shared_memory(prefix: str) -> None:
    """iceoryx2 leaves a file there, whose name starts as its folder's does."""
    for file in Path("/dev/shm").glob(f"{prefix}*"):
        file.unlink()


@contextlib.contextmanager
def round_trip(case: str, entry: str) -> Iterator[Round]:
    cpus = sorted(os.sched_getaffinity(0))
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback(remove_shared_memory, folder.name)
        arguments = entry, folder / folder.name, cpus[0], cpus[-1]
        ask = stack.enter_context(program("round_trip.py", *arguments))
        ask(0, *ROUND_TRIPS[case])
        trips = int(0.03 * 10 / ask(1, 10, 10)[0]) + 2
        yield lambda: {"wall": ask(1, trips, trips // 8 + 1)[0] / trips}


def compare(case: str, peers: list[str] | None, rounds: int) -> None:
    if peers is None:
        peers = JOBS[case].peers.split() if case in JOBS else ["iceoryx2_py"]
    readings: dict[str, list[dict[str, float]]] = {entry: [] for entry in ("tensorhop", *peers)}
    with contextlib.ExitStack() as stack:
        start = job if case in JOBS else round_trip
        turns = []
        for entry in readings:
            turns.append((entry, stack.enter_context(start(case, entry))))
            turns[-1][1]()
        for _ in range(rounds):
            for entry, play in turns:
                readings[entry].append(play())
            turns.reverse()
    for entry, theirs in readings.items():
        line = f"{case:20} {entry:12}"
        for figure in theirs[0]:
            pairs = zip(theirs, readings["tensorhop"], strict=True)
            ratios = sorted(their[figure] / our[figure] for their, our in pairs)
            spread = f"{statistics.median(ratios):.2f}x ({ratios[0]:.2f}-{ratios[-1]:.2f})"
            middle = statistics.median(their[figure] for their in theirs)
            line += f" {figure} {middle * 1e6:9.2f} us {'' if entry == 'tensorhop' else spread:21}"
        print(line.rstrip(), flush=True)


def main() -> None:
    names = [*JOBS, *ROUND_TRIPS]
    parser = argparse.ArgumentParser(description=__doc__, epilog="Cases: " + " ".join(names))
    parser.add_argument("cases", help="a regular expression for whole names, such as 'queue/.*'")
    parser.add_argument("--peers", nargs="*", help="only these; with none, tensorhop alone")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    cases = [name for name in names if re.fullmatch(arguments.cases, name)]
    if not cases:
        parser.error("no case matches; --help lists them")
    for case in cases:
        compare(case, arguments.peers, arguments.rounds)


if __name__ == "__main__":
    main()
