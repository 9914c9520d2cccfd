"""The backend "tensorhop", by joblib's own tests and by ours."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
from joblib.externals.loky.process_executor import TerminatedWorkerError
from support import python, run

import tensorhop.joblib  # noqa: F401

LEFT_OUT = [
    "test_backend_context_manager",  # These three check the name of a class or of a process.
    "test_parallel_with_interactively_defined_bound_method_loky",
    "test_nested_parallelism_limit",
    "test_auto_memmap",  # These two expect temporary files.
    "test_memmapping_leaks",
    "(separated_gc and True)",  # It expects one Parallel's end to break another.
    "[parallel_backend",  # The same tests also run with parallel_config.
]


@pytest.mark.timeout(400)
def test_joblibs_own_tests_of_a_backend_pass(tmp_path):
    wanted = "loky or parallel_pickling or threadpool_limitation or exception"
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    command += ["--pyargs", "joblib.test.test_parallel", "--timeout=60", "--basetemp=files"]
    command += ["-k", " and not ".join([f"({wanted})", *LEFT_OUT])]
    environment = {name: each for name, each in os.environ.items() if "NUM_THREADS" not in name}
    environment["PYTHONPATH"] = f"{Path(__file__).parent}/as_loky:{os.getenv('PYTHONPATH', '')}"
    run_there = functools.partial(
        subprocess.run, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    code = "import joblib; print(type(joblib.Parallel(2)._backend).__name__)"
    assert run_there([sys.executable, "-c", code]).stdout == "TensorhopBackend\n"
    done = run_there(command)
    print(done.stdout[-20_000:])
    assert done.returncode == 0 and int(re.findall(r"(\d+) passed", done.stdout)[-1]) >= 100


def on_ours(calls):
    return joblib.Parallel(2, backend="tensorhop", batch_size=1)(calls)


def test_a_script_needs_no_guard_and_its_workers_get_their_share_of_threads():
    code = """
        import joblib, tensorhop.joblib, threadpoolctl

        def start(value):
            os.environ["STARTED"] = value

        def look(step):
            threads = {each["num_threads"] for each in threadpoolctl.threadpool_info()}
            return os.environ["STARTED"], os.environ["OMP_NUM_THREADS"], threads, np.add(step, 1)

        with joblib.parallel_config("tensorhop", inner_max_num_threads=1):
            run = joblib.Parallel(2, return_as="generator", initializer=start, initargs=["yes"])
            print(*next(run([joblib.delayed(lambda: look(2))()])))
    """
    assert run(python(code)).splitlines()[0] == "yes 1 {1} 3"


def test_arrays_are_values_and_a_memmap_stays_shared(tmp_path):
    private = np.zeros(1 << 18)
    mapped = np.memmap(tmp_path / "out", float, "w+", shape=8)

    def work(private, mapped, index):
        private += 1
        mapped[0] = private[0] + index
        return os.getpid(), private

    calls = [joblib.delayed(work)(private, mapped[index:], index) for index in range(8)]
    pids, results = zip(*on_ours(calls), *on_ours(calls), strict=True)
    assert mapped.tolist() == list(range(1, 9)) and not private.any()
    assert all(set(each) == {1} for each in results) and len(set(pids)) <= 2


def test_an_array_that_the_generator_of_tasks_changes_arrives_changed():
    def calls():
        table = np.zeros(1 << 18)
        for phase in range(5):
            table[1] = phase
            yield from [joblib.delayed(np.sum)(table)] * 8

    assert on_ours(calls()) == np.arange(5).repeat(8).tolist()


def test_each_call_sees_an_array_as_it_is_and_a_new_one_is_not_taken_for_an_old():
    def marked(number):
        array = np.zeros(1 << 18)
        array[1] = number
        return array

    table = marked(0)
    with joblib.Parallel(2, backend="tensorhop", batch_size=1) as parallel:
        for number in range(3):
            table[1] = number
            assert parallel(joblib.delayed(np.sum)(table) for _ in range(8)) == [number] * 8
        assert parallel(joblib.delayed(np.sum)(marked(n)) for n in range(30)) == list(range(30))


def test_a_worker_may_return_one_buffer_again_and_again():
    def reuse(number):
        buffer = vars(sys).setdefault("reused_by_a_test", np.zeros(1 << 18))
        buffer[1] = number
        return buffer

    parallel = joblib.Parallel(2, backend="tensorhop", batch_size=1, pre_dispatch="all")
    results = parallel(joblib.delayed(reuse)(number) for number in range(50))
    assert [each[1] for each in results] == list(range(50))


def test_a_death_is_lokys_error_and_a_task_may_have_children():
    def nest():
        import multiprocessing

        with multiprocessing.get_context("fork").Pool(1) as inner:
            return inner.apply(abs, (-1,))

    with pytest.raises(TerminatedWorkerError):
        on_ours([joblib.delayed(os._exit)(1)])
    assert on_ours([joblib.delayed(nest)()]) == [1]
