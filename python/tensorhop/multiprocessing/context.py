"""Contexts whose pools and queues are the stand-ins."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Iterable
from multiprocessing.context import BaseContext
from typing import Any

from .._api.pool import Pool as MemoryPool
from . import queues
from .pool import Pool as ProcessesPool


def __getattr__(name: str) -> Any:
    return getattr(multiprocessing.context, name)


class Context(BaseContext):
    """Starts processes as `standard` does. Without a `pool`, it uses one for the whole process."""

    def __init__(self, standard: BaseContext, pool: MemoryPool | None = None) -> None:
        self._standard: Any = standard
        self._tensorhop_pool = pool
        self.Process: type[multiprocessing.Process] = standard.Process  # type: ignore[attr-defined]

    @property
    def _name(self) -> Any:
        return self.get_start_method()

    def get_context(self, method: str | None = None, *, pool: MemoryPool | None = None) -> Any:
        """`pool` is the memory that arrays travel through."""
        return context_of(self._standard.get_context(method), pool or self._tensorhop_pool)

    def get_start_method(self, allow_none: bool = False) -> Any:
        return self._standard.get_start_method(allow_none)

    def set_start_method(self, method: str | None, force: bool = False) -> None:
        self._standard.set_start_method(method, force)

    def get_all_start_methods(self) -> list[str]:
        return multiprocessing.get_all_start_methods()

    def Queue(self, maxsize: int = 0) -> queues.Queue:
        return queues.Queue(maxsize, ctx=self)

    def JoinableQueue(self, maxsize: int = 0) -> queues.JoinableQueue:
        return queues.JoinableQueue(maxsize, ctx=self)

    def SimpleQueue(self) -> queues.SimpleQueue:
        return queues.SimpleQueue(ctx=self)

    def Pool(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        maxtasksperchild: int | None = None,
        *,
        context: str | BaseContext | None = None,
        pool: MemoryPool | None = None,
    ) -> ProcessesPool:
        return ProcessesPool(
            processes,
            initializer,
            initargs,
            maxtasksperchild,
            context or self.get_context(),
            pool=pool or self._tensorhop_pool,
        )


_contexts: dict[BaseContext, Context] = {}


def context_of(given: str | BaseContext | None, pool: MemoryPool | None = None) -> Context:
    """The stand-in for a context of either kind, or for a start method."""
    if given is None or isinstance(given, str):
        given = multiprocessing.get_context(given)
    if isinstance(given, Context):
        return given if pool is None else Context(given._standard, pool)
    if pool is not None or not type(given).__module__.startswith("multiprocessing."):
        return Context(given, pool)
    return _contexts.setdefault(given, Context(given))
