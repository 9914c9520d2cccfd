"""Runs CPython's own tests of Pool, the queues and the executor against the stand-ins.

cpython.py [METHOD SUITE [PATTERN]]. Without arguments it runs all of them, several at a time.
`python/test --cpython` gives it an interpreter that has its `test` package, and in which every
process starts with tensorhop.install().
"""

import concurrent.futures.process
import importlib
import multiprocessing.queues
import re
import subprocess
import sys
import unittest

import tensorhop.multiprocessing

METHODS = ["spawn", "forkserver", "fork"]
EXECUTOR_FILES = ["process_pool", "shutdown", "wait", "as_completed", "deadlock", "init"]

# Each suite's modules and classes.
SUITES = {
    **{
        f"executor.{name}": ([f"concurrent_futures.test_{name}"], r"ProcessPool{method}[A-Z]")
        for name in EXECUTOR_FILES
    },
    "pool": (
        ["multiprocessing_{method}.test_processes", "multiprocessing_{method}.test_misc"],
        r"WithProcessesTestPool|TestPoolNotLeak",
    ),
    "queues": (
        ["multiprocessing_{method}.test_processes", "multiprocessing_{method}.test_misc"],
        r"WithProcessesTestQueue|TestSimpleQueue",
    ),
}

LEFT_OUT = {
    # It expects the executor to break when its queue cannot start a thread, and ours needs none.
    "test_python_finalization_error",
}

# One test makes a subclass, which install() would leave on the standard queue.
multiprocessing.queues.Queue = tensorhop.multiprocessing.queues.Queue


def flatten(suite):
    for each in suite:
        yield from flatten(each) if isinstance(each, unittest.TestSuite) else [each]


def run(method, suite, pattern=""):
    names, classes = SUITES[suite]
    modules = [importlib.import_module(f"test.test_{name.format(method=method)}") for name in names]
    tests = [
        test
        for module in modules
        for test in flatten(unittest.defaultTestLoader.loadTestsFromModule(module))
        if re.match(classes.format(method=method.capitalize()), type(test).__name__)
        and test._testMethodName not in LEFT_OUT
        and re.search(pattern, test.id())
    ]
    result = unittest.TextTestRunner(sys.stdout).run(unittest.TestSuite(tests))
    return 0 if result.wasSuccessful() and result.testsRun > len(result.skipped) else 1


def check_that_children_get_the_stand_ins():
    from test.support.script_helper import assert_python_ok

    code = """if True:
        import concurrent.futures, multiprocessing
        with multiprocessing.Pool(1) as pool, concurrent.futures.ProcessPoolExecutor(1) as executor:
            for made in pool, executor, multiprocessing.Queue():
                assert type(made).__module__.startswith("tensorhop."), made
    """
    assert_python_ok("-c", code)


def run_all():
    def one(words):
        command = ["timeout", "400", sys.executable, __file__, *words]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(command, check=False, **output)
        summary = " ".join(re.findall(r"^(?:Ran \d+|OK).*", done.stdout, re.MULTILINE))
        print(*words, f"FAILED:\n{done.stdout}" if done.returncode else summary, flush=True)
        return done.returncode

    check_that_children_get_the_stand_ins()
    parts = [(method, suite) for suite in SUITES for method in METHODS]
    with concurrent.futures.ThreadPoolExecutor(4) as threads:  # The tests mostly sleep.
        return int(any(list(threads.map(one, parts))))


if __name__ == "__main__":
    sys.exit(run(*sys.argv[1:]) if sys.argv[1:] else run_all())
