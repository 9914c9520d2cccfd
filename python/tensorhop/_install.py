"""Makes the standard classes construct their stand-ins, which are their subclasses."""

from __future__ import annotations

import functools
import multiprocessing.pool
import multiprocessing.queues
from typing import Any

from ._stand_ins.values import Made
from .multiprocessing import pool, queues


@functools.cache
def install() -> None:
    """From now on, programs that use the standard names get the stand-ins.

    That covers Pool and the three queues of `multiprocessing` and of its contexts,
    ProcessPoolExecutor, and the workers of any PyTorch DataLoader, however they were imported. The
    processes that `multiprocessing` and Workers start get it too. A second call does nothing.
    """
    import concurrent.futures
    from multiprocessing import spawn

    from .futures import ProcessPoolExecutor

    _divert(multiprocessing.pool.Pool, pool.Pool)
    _divert(concurrent.futures.ProcessPoolExecutor, ProcessPoolExecutor)
    for name in queues.__all__:
        _divert(getattr(multiprocessing.queues, name), getattr(queues, name), needs="ctx")
    standard = spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        """A new interpreter unpickles this before it has its path, or runs the main file."""
        data = standard(name)
        code = "import sys; sys.path[:] = path; import tensorhop; tensorhop.install()"
        return {**data, "tensorhop": Made(exec, code, {"path": data["sys_path"]})}

    spawn.get_preparation_data = get_preparation_data


def _divert(standard: Any, stand_in: type, needs: str | None = None) -> None:
    """Other subclasses stay as they are. So does a call without the keyword that it `needs`, by
    which an older queue is unpickled."""

    @functools.wraps(standard.__init__)
    def new(kind: type, /, *_: object, **keywords: object) -> object:
        diverts = kind is standard and (needs is None or needs in keywords)
        return object.__new__(stand_in if diverts else kind)

    standard.__new__ = staticmethod(new)
