"""A Pool with lazy maps."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from multiprocessing.context import BaseContext
from typing import Any, TypeVar

from .._api.pool import Pool
from .._base.errors import ClosedError, InvalidArgumentError, check_count
from .._pickling.functions import ByValue
from ..multiprocessing.pool import Pool as StandardPool
from .results import Results

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class ProcessPool(StandardPool):
    """A multiprocessing.Pool whose imap() reads its input lazily, on the caller's thread.

    It takes lambdas, closures and a notebook's functions. If a process dies, its item raises
    PeerLostError, and another process takes its place.
    """

    def __init__(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
        maxtasksperchild: int | None = None,
        context: str | BaseContext | None = None,
        *,
        pool: Pool | None = None,
    ) -> None:
        count = len(os.sched_getaffinity(0)) if processes is None else processes
        if count < 1:
            raise InvalidArgumentError(f"`processes` is {processes}. Give 1 or more.")
        self._unread: dict[int, Results[Any]] = {}  # the maps that nobody has begun to read
        try:
            arguments = tuple(initargs)
            super().__init__(count, initializer, arguments, maxtasksperchild, context, pool=pool)
            self._crew.wait_until_ready()
        except BaseException:
            if hasattr(self, "_terminate"):
                self.terminate()
            raise

    def imap(  # type: ignore[override]
        self,
        func: Callable[[_Item], _Result],
        iterable: Iterable[_Item],
        chunksize: int | None = 1,
        *,
        retries: int = 0,
        window: int | None = None,
    ) -> Results[_Result]:
        """The results, lazily and in order. It needs no `chunksize`, and ignores it.

        An item whose process dies runs again, up to `retries` times. At most `window` items have
        been read and not yet given back: by default, four for each process.
        """
        return self._lazily(func, iterable, retries, window, True)

    def imap_unordered(  # type: ignore[override]
        self,
        func: Callable[[_Item], _Result],
        iterable: Iterable[_Item],
        chunksize: int | None = 1,
        *,
        retries: int = 0,
        window: int | None = None,
    ) -> Results[_Result]:
        """Like imap(), but the results are given as they come."""
        return self._lazily(func, iterable, retries, window, False)

    def close(self) -> None:
        """Refuses new maps. The others can still be read."""
        if self._state == "RUN":
            self._state = "CLOSE"

    def join(self) -> None:
        """Runs each map that nobody has begun to read, waits for all work, and ends the processes.

        A map that is partly read gets no further items.
        """
        self.close()
        maps = list(self._unread.values())  # Dropping one would cancel it.
        for results in reversed(maps):
            if id(results) in self._unread:  # unless a later one has read it
                results.run()
        super().join()

    def terminate(self) -> None:
        """Ends the processes now, and drops the maps that nobody has begun to read."""
        super().terminate()
        self._unread.clear()

    def _lazily(
        self, function: object, items: Iterable[Any], retries: int, window: Any, ordered: bool
    ) -> Results[Any]:
        self._check_running()
        most = 4 * self._processes if window is None else check_count("window", window)
        if not most:
            raise InvalidArgumentError("`window` is 0. Give 1 or more.")
        self._name_tasks(function)
        retries = check_count("retries", retries)
        return Results(self, self._unread, function, items, retries, most, ordered)

    def _dialect(self, context: Any) -> ByValue:
        return ByValue.for_fork() if context.get_start_method() == "fork" else ByValue.for_spawn()

    def _check_running(self) -> None:
        if self._state != "RUN":
            raise ClosedError("this ProcessPool is closed. Use it inside its `with` block.")

    def __del__(self) -> None:
        """It may be dropped while it runs, without the standard warning."""

    def __repr__(self) -> str:
        method = self._ctx.get_start_method()
        return f"<tensorhop.ProcessPool by {method}, pids {[each.pid for each in self._pool]}>"
