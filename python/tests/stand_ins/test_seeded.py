"""Seeded runs: random programs on both libraries, and interrupts at random moments."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SEEDS = int(os.environ.get("TENSORHOP_SEEDS", "3"))
COLD, WARM = 18, 130  # MiB of reserve, with the 2 that a process may drop before it looks


def output_of(script, *arguments, **options):
    environment = dict(os.environ)
    environment["PYTHONPATH"] = f"{HERE.parent}:{os.environ.get('PYTHONPATH', '')}"
    command = [sys.executable, HERE / script, *map(str, arguments)]
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        timeout=110,
        env=environment,
        check=False,
        **options,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return json.loads(done.stdout)


def make_the_pool_small():
    """A pool of 256 MiB has no warm reserve, which would hide most faults of so short a program."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (280 << 20,) * 2)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_program_gives_equal_results_in_little_more_memory(seed):
    limit, reserve = (None, WARM) if seed % 3 == 2 else (make_the_pool_small, COLD)
    theirs = output_of("programs.py", "multiprocessing", seed)
    ours = output_of("programs.py", "tensorhop", seed, preexec_fn=limit)
    print({key: (ours[key], theirs[key]) for key in ("peak", "final", "waiting")})
    assert ours["results"] == theirs["results"]
    assert ours["peak"] <= 1.3 * theirs["peak"] + reserve + ours["waiting"]
    assert ours["final"] <= 1.3 * theirs["final"] + reserve


@pytest.mark.timeout(120)
@pytest.mark.parametrize(
    "subject", ["Pool", "ProcessPool", "executor", "Queue", "JoinableQueue", "SimpleQueue"]
)
def test_interrupts_leave_nothing_stuck_and_no_map_short(subject):
    assert output_of("interrupts.py", subject, 5000, 1) >= 5000


@pytest.mark.parametrize("kind", ["Pool", "ProcessPool"])
def test_an_interrupt_while_a_pool_starts_or_ends_leaves_no_worker(kind):
    assert output_of("interrupts.py", f"{kind}'s life", 250, 1) >= 250
