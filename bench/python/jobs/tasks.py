"""Functions that run on two workers, which have already started."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from . import WORKERS, Pass, check, multiprocessing_of

Function = Callable[[Any], Any]
Map = Callable[[Function, Iterable[Any]], Iterable[Any]]


def centre(item: Any) -> Any:
    """It suits both NumPy's arrays and PyTorch's tensors."""
    return item - item.mean()


def normalise(item: Any) -> Any:
    """A chain of five operations, with a temporary between each two."""
    return np.sqrt(np.abs((item - 0.45) / 0.25).clip(0, 2))


@contextlib.contextmanager
def map_of(entry: str) -> Iterator[Map]:
    if entry == "threads":
        with ThreadPoolExecutor(WORKERS) as threads:
            yield lambda function, items: list(threads.map(function, items))
    elif entry == "joblib":
        joblib = importlib.import_module("joblib")
        with joblib.Parallel(WORKERS) as parallel:
            yield lambda function, items: parallel(map(joblib.delayed(function), items))
    elif entry == "torch":
        torch = importlib.import_module("torch")
        with torch.multiprocessing.get_context("fork").Pool(WORKERS) as workers:
            yield lambda function, items: workers.map(function, map(torch.from_numpy, items))
    else:
        with multiprocessing_of(entry).Pool(WORKERS) as workers:
            yield workers.map


def over_arrays(mapper: Callable[[list[Any]], Iterable[Any]], function: Function) -> Pass:
    """`mapper` must apply `function` to 12 arrays of 6 MiB. The caller reads every result."""
    random = np.random.default_rng(1)
    arrays = [random.random((6 << 20) // 4, np.float32) + number for number in range(12)]
    least = []
    for array, result in zip(arrays, mapper(arrays), strict=True):
        check(np.allclose(result, function(array), atol=1e-4))
        least.append(np.asarray(result).min())

    def run() -> int:
        # New views, since joblib and PyTorch would each share an object that they know only once.
        results = mapper([array[:] for array in arrays])
        check([np.asarray(result).min() for result in results] == least)
        return len(arrays)

    return run


@contextlib.contextmanager
def array_map(entry: str, function: Function) -> Iterator[Pass]:
    with map_of(entry) as mapper:
        yield over_arrays(lambda arrays: mapper(function, arrays), function)


@contextlib.contextmanager
def stages(entry: str) -> Iterator[Pass]:
    """A chain of three lazy maps, each of which is the input of the next."""
    if entry == "threads":
        workers: Any = ThreadPoolExecutor(WORKERS)
        lazy = workers.map
    else:
        workers = importlib.import_module("tensorhop").ProcessPool(WORKERS)
        lazy = workers.imap
    with workers:
        yield over_arrays(
            lambda arrays: lazy(np.sqrt, lazy(np.abs, lazy(np.negative, arrays))), np.sqrt
        )


@contextlib.contextmanager
def integer_map(entry: str) -> Iterator[Pass]:
    items = list(range(100_000))
    expected = [-item for item in items]

    def run() -> int:
        check(mapper(int.__neg__, items) == expected)
        return len(items)

    with map_of(entry) as mapper:
        yield run


@contextlib.contextmanager
def submit(entry: str, at_once: int) -> Iterator[Pass]:
    """The caller submits `at_once` calls of `abs`, and then waits for their results."""
    module = "tensorhop.futures" if entry == "tensorhop" else "concurrent.futures"
    calls = 200

    def run() -> int:
        for first in range(0, calls, at_once):
            numbers = range(first, first + at_once)
            futures = [executor.submit(abs, -number) for number in numbers]
            check([future.result() for future in futures] == list(numbers))
        return calls

    context = multiprocessing_of("mp")
    with importlib.import_module(module).ProcessPoolExecutor(WORKERS, context) as executor:
        yield run


def sum_of_row(table: Any, row: int) -> int:
    return int(table[row].sum())


@contextlib.contextmanager
def shared_argument(entry: str, listed: bool = False) -> Iterator[Pass]:
    """Each of 24 tasks gets the same table of 200 MB, and reads its own part of it."""
    joblib = importlib.import_module("joblib")
    if entry == "tensorhop":
        importlib.import_module("tensorhop.joblib")
    table = np.random.default_rng(1).integers(1000, size=(24, 200_000_000 // 24 // 8))
    expected = table.sum(1).tolist()

    def run() -> int:
        parallel = joblib.Parallel(WORKERS, backend="tensorhop" if entry == "tensorhop" else "loky")
        calls = (joblib.delayed(sum_of_row)(table, row) for row in range(24))
        check(parallel(list(calls) if listed else calls) == expected)
        return len(table)

    yield run
