"""Runs CPython's own tests of Pool, the queues and the executor against the stand-ins.

cpython.py [METHOD SUITE [PATTERN]]. It needs an interpreter that has its `test` package, as
Debian's has with libpython3.11-testsuite. Without arguments it runs all in parallel, but the
executor's only under fork: they take over a minute for each start method.
"""

import concurrent.futures
import importlib
import multiprocessing
import multiprocessing.pool
import multiprocessing.queues
import re
import subprocess
import sys
import unittest

import tensorhop.futures
import tensorhop.multiprocessing as stand_in

METHODS = ["fork", "spawn", "forkserver"]
SUITES = {
    "pool": r"WithProcessesTestPool|TestPoolNotLeak",
    "queues": r"WithProcessesTestQueue|TestSimpleQueue",
    "executor": r"ProcessPool{method}[A-Z]",
}

# These read private attributes that the stand-ins do not have.
PRIVATE = {
    "test_closed",  # a SimpleQueue's _reader.closed and _writer
    "test_pool_worker_lifetime",  # a Pool's _repopulate_pool()
}

# A spawned child imports this file too, and so gets the same names.
for name in "Pool", "Queue", "JoinableQueue", "SimpleQueue":
    setattr(multiprocessing, name, getattr(stand_in, name))
multiprocessing.pool.Pool = stand_in.pool.Pool
multiprocessing.queues.Queue = stand_in.queues.Queue
concurrent.futures.ProcessPoolExecutor = tensorhop.futures.ProcessPoolExecutor


def flatten(suite):
    for each in suite:
        yield from flatten(each) if isinstance(each, unittest.TestSuite) else [each]


def run(method, suite, pattern=""):
    source = "concurrent_futures" if suite == "executor" else f"multiprocessing_{method}"
    module = importlib.import_module(f"test.test_{source}")
    classes = SUITES[suite].format(method=method.capitalize())
    tests = [
        test
        for test in flatten(unittest.defaultTestLoader.loadTestsFromModule(module))
        if re.match(classes, type(test).__name__)
        and test._testMethodName not in PRIVATE
        and re.search(pattern, test.id())
    ]
    result = unittest.TextTestRunner(sys.stdout).run(unittest.TestSuite(tests))
    return 0 if result.wasSuccessful() and result.testsRun > len(result.skipped) else 1


def run_all():
    def one(words):
        command = ["timeout", "400", sys.executable, __file__, *words]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(command, check=False, **output)
        summary = " ".join(re.findall(r"^(?:Ran \d+|OK).*", done.stdout, re.MULTILINE))
        print(*words, f"FAILED:\n{done.stdout}" if done.returncode else summary, flush=True)
        return done.returncode

    # The executor's mostly sleep, so they are split by the first letter of their names.
    letters = "^e-z", "e-h", "i-m", "n-r", "s-z"
    parts = [("fork", "executor", rf"\.test_[{some}]\w*$") for some in letters]
    parts += [(method, suite) for suite in ("pool", "queues") for method in METHODS]
    with concurrent.futures.ThreadPoolExecutor(7) as threads:
        return int(any(list(threads.map(one, parts))))


if __name__ == "__main__":
    sys.exit(run(*sys.argv[1:]) if sys.argv[1:] else run_all())
