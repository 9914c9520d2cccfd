"""`concurrent.futures`, with a ProcessPoolExecutor that carries arrays through shared memory."""

from __future__ import annotations

import concurrent.futures
import concurrent.futures.process
from collections.abc import Callable
from multiprocessing.context import BaseContext
from typing import Any, TypeVar

from ._api.pool import Pool
from .multiprocessing.context import context_of
from .multiprocessing.pool import _Unpicklable

__all__ = ["ProcessPoolExecutor"]

_Result = TypeVar("_Result")


def __getattr__(name: str) -> Any:
    """Every other name, such as `as_completed`, is the standard one."""
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(concurrent.futures, name)


def _call(call: tuple[Any, ...]) -> Any:
    function, arguments, keywords = call
    return function(*arguments, **keywords)


class ProcessPoolExecutor(concurrent.futures.ProcessPoolExecutor):
    """The standard executor on the stand-ins' queues. `pool` is the memory that they use."""

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: BaseContext | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        *,
        pool: Pool | None = None,
        **options: Any,
    ) -> None:
        replaces = options.get("max_tasks_per_child") is not None
        context = context_of(mp_context or ("spawn" if replaces else None), pool)
        super().__init__(max_workers, context, initializer, initargs, **options)
        standard: Any = self._call_queue  # type: ignore[has-type]
        standard._reader.close()
        standard._writer.close()
        calls: Any = context.Queue(standard._maxsize)
        calls._on_queue_feeder_error = standard._on_queue_feeder_error
        self._call_queue = calls

    def submit(
        self, fn: Callable[..., _Result], /, *args: Any, **kwargs: Any
    ) -> concurrent.futures.Future[_Result]:
        """Copies the arguments before it returns."""
        line = getattr(self._call_queue, "_open_line", None)
        # The items of a map are copied as workers need them, so a long one takes little memory.
        in_map = getattr(fn, "func", None) is concurrent.futures.process._process_chunk
        if line is None or in_map:
            return super().submit(fn, *args, **kwargs)
        call: Any
        try:
            call = line.pack((fn, args, kwargs))
        except Exception as error:  # noqa: BLE001 - the future gets it
            call = _Unpicklable(error)
        return super().submit(_call, call)
