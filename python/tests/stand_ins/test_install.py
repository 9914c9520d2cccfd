"""hop.install(), and functions that cannot be imported. Each test has an interpreter of its own."""

import sys
import textwrap

import pytest
from support import need, python, run


def run_file(folder, code, *arguments):
    (folder / "script.py").write_text(textwrap.dedent(code))
    return run([sys.executable, str(folder / "script.py"), *arguments])


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_the_standard_names_give_the_stand_ins_here_and_in_children(method, tmp_path):
    code = """
        import multiprocessing, sys
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import Queue
        from multiprocessing.pool import Pool, ThreadPool

        def kinds():
            fork = multiprocessing.get_context("fork")
            with Pool(1, context=fork) as a, fork.Pool(1) as b, ProcessPoolExecutor(1) as c:
                made = a, b, c, Queue(), fork.JoinableQueue(), fork.SimpleQueue()
                return {type(each).__module__.partition(".")[0] for each in made}

        def report(older):
            older.put(kinds())

        if __name__ == "__main__":
            import tensorhop
            context = multiprocessing.get_context(sys.argv[1])
            older = context.Queue()
            print(*kinds())
            tensorhop.install()
            tensorhop.install()
            child = context.Process(target=report, args=(older,))
            child.start()
            with ThreadPool(1) as threads:
                print(*threads.apply(lambda: older.get()), *kinds())
            child.join()
    """
    before, after = run_file(tmp_path, code, method).splitlines()
    assert set(before.split()) == {"multiprocessing", "concurrent"}
    assert after == "tensorhop tensorhop"


def test_any_loader_gains_by_its_context_or_by_install():
    need("torch", "python/test --torch installs it")
    code = """
        import torch, tensorhop.torch
        from torch.utils.data import DataLoader

        def show(**options):
            loader = DataLoader([torch.ones(9000)] * 4, 2, num_workers=1, **options)
            print({(batch.is_shared(), int(batch.sum())) for batch in loader})

        show()
        ours = tensorhop.torch.DataLoader([], num_workers=1)
        show(multiprocessing_context=ours.multiprocessing_context)
        hop.install()
        show()
        show(multiprocessing_context="fork")
    """
    assert run(python(code)) == "{(True, 18000)}\n" + "{(False, 18000)}\n" * 3


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_process_pool_takes_any_function_and_keeps_a_workers_globals(method, tmp_path):
    code = """
        import dataclasses, sys
        import tensorhop as hop

        def load(value):
            global MODEL
            MODEL = value

        def predict(number):
            return MODEL * number

        if __name__ == "__main__":
            def guarded(number):
                return predict(number) + 1

            with hop.ProcessPool(1, lambda: load(10), context=sys.argv[1]) as workers:
                @dataclasses.dataclass
                class Late:
                    number: int

                functions = predict, guarded, lambda number, step=5: number + step, Late
                print([next(workers.imap(each, [2])) for each in functions] == [20, 21, 7, Late(2)])

                def predict(number):
                    return -number

                print(workers.map(predict, [2]), workers.apply(lambda: lambda: 3)())
    """
    assert run_file(tmp_path, code, method) == "True\n[-2] 3\n"


def test_workers_take_a_function_that_has_no_file():
    code = """
        def serve(pool, step):
            hop.Server(pool, "add").serve(lambda request: {"x": request["x"].numpy() + step})

        pool = hop.Pool.create()
        with hop.Workers(pool, lambda pool: serve(pool, 5)):
            print(hop.Client(pool, "add").call({"x": np.ones(1)})["x"].tolist())
    """
    assert run(python(code)) == "[6.0]\n"
