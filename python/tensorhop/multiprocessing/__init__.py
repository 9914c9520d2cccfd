"""`multiprocessing`, with pools and queues that carry arrays through shared memory.

Write `import tensorhop.multiprocessing as mp`. Every other name is the standard one.
"""

import importlib
import multiprocessing as _standard
from multiprocessing import *
from typing import Any

from . import context, pool, queues  # noqa: F401

__all__ = list(_standard.__all__)

_default = context._default_context
get_context = _default.get_context
JoinableQueue = _default.JoinableQueue  # type: ignore[assignment, misc]
Pool = _default.Pool
Queue = _default.Queue  # type: ignore[assignment, misc]
SimpleQueue = _default.SimpleQueue  # type: ignore[assignment, misc]


def __getattr__(name: str) -> Any:
    """The other submodules, such as `connection` and `shared_memory`, are the standard ones."""
    if not name.startswith("_"):
        try:
            return getattr(_standard, name, None) or importlib.import_module(
                f"multiprocessing.{name}"
            )
        except ModuleNotFoundError:
            pass
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
