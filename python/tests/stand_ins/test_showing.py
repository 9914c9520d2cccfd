"""A pipeline of maps, and how the command shows its slow stage."""

import json
import multiprocessing
import subprocess
import sys

import pytest
from support import PATIENCE, ROOT, need, run

import tensorhop as hop
import tensorhop.multiprocessing as mp


def test_the_pipeline_example_survives_a_killed_stage():
    need("tqdm", "python/test installs it")
    command = [sys.executable, ROOT / "examples/python/pipeline.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=True)
    assert done.stdout == "64 of 64 frames were labelled rightly, in order\n"
    assert "64/64" in done.stderr


def test_the_command_shows_the_backlog_of_each_queue(pool):
    ours, theirs = multiprocessing.Pipe()

    def stuck(_):
        theirs.send(None)
        theirs.recv()

    def make():
        return hop.ProcessPool(1, context="fork", pool=pool)

    with make() as quick, make() as slow, mp.Pool(1, context="fork", pool=pool) as eager:
        other = mp.Queue()  # of another pool
        other.put(1)
        results = slow.imap(stuck, quick.imap(abs, range(6)), window=8)
        with pytest.raises(multiprocessing.TimeoutError):
            results.next(0)
        ours.recv()
        eager.apply_async(theirs.recv)
        eager.map_async(abs, range(300), 1)
        eager.apply_async(abs, (1,))
        show = [sys.executable, "-m", "tensorhop", "show", pool.address]
        report, text = json.loads(run([*show, "--json"])), run(show)
        metrics = pool.metrics()
    first, _, second, results, third, _ = report["queues"]
    assert (first["name"], first["queued"], first["received"]) == ("tasks of abs", 0, 6)
    assert (second["name"], second["queued"], second["received"]) == ("tasks of stuck", 5, 1)
    assert results["name"].startswith("results at test_showing.py:") and third["held_back"] >= 2
    assert "tasks of stuck 5 0" in " ".join(text.split()) and 'stuck"} 5\n' in metrics
