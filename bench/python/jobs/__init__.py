"""What the jobs share. A job is a context manager that starts its processes and gives a `Pass`."""

from __future__ import annotations

import importlib
import multiprocessing
import sys
from collections.abc import Callable
from typing import Any

WORKERS = 2

Pass = Callable[[], int]
"""Does the job once, checks the results, and returns how many items that was."""

pacing = multiprocessing.RawValue("d")
"""The CPU seconds that a job has spent on keeping its pace. They are not the entry's."""


def multiprocessing_of(entry: str) -> Any:
    name = "tensorhop.multiprocessing" if entry == "tensorhop" else "multiprocessing"
    return importlib.import_module(name).get_context("fork")


def check(good: object) -> None:
    if not good:
        sys.exit("a result is wrong")
