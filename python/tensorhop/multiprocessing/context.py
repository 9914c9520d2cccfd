"""Contexts whose pools and queues are the stand-ins."""

from __future__ import annotations

import copy
import multiprocessing
import weakref
from collections.abc import Callable, Iterable
from multiprocessing import context as standard
from multiprocessing.context import BaseContext
from typing import Any

from .._api.pool import Pool as MemoryPool
from .._stand_ins.lines import keep_arguments_shared
from .._stand_ins.stores import store_for
from . import queues
from .pool import Pool as ProcessesPool


def __getattr__(name: str) -> Any:
    return getattr(standard, name)


class _StandIns(BaseContext):
    _tensorhop_pool: MemoryPool | None = None

    def get_context(self, method: str | None = None, *, pool: MemoryPool | None = None) -> Any:
        """The context of that start method, whose pools and queues are the stand-ins.

        `pool` is the memory that arrays travel through. By default, a process and its children
        share an unnamed one.
        """
        return context_of(self._standard_context(method), pool or self._tensorhop_pool)

    def _standard_context(self, method: str | None) -> Any:
        return BaseContext.get_context(self, method)

    def Queue(self, maxsize: int = 0) -> queues.Queue:
        """A Queue whose arrays travel through this context's pool."""
        return queues.Queue(maxsize, ctx=self)

    def JoinableQueue(self, maxsize: int = 0) -> queues.JoinableQueue:
        """A JoinableQueue whose arrays travel through this context's pool."""
        return queues.JoinableQueue(maxsize, ctx=self)

    def SimpleQueue(self) -> queues.SimpleQueue:
        """A SimpleQueue whose arrays travel through this context's pool."""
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
        """A Pool with this context's start method and pool, unless it is given others."""
        return ProcessesPool(
            processes,
            initializer,
            initargs,
            maxtasksperchild,
            context or self.get_context(),
            pool=pool or self._tensorhop_pool,
        )


class ForkContext(_StandIns, standard.ForkContext):
    """The standard context of fork, whose pools and queues are the stand-ins."""


class SpawnContext(_StandIns, standard.SpawnContext):
    """The standard context of spawn, whose pools and queues are the stand-ins."""


class ForkServerContext(_StandIns, standard.ForkServerContext):
    """The standard context of forkserver, whose pools and queues are the stand-ins."""


class Context(_StandIns):
    """Starts processes as another context does: the default one, or a program's own."""

    def __init__(self, other: BaseContext) -> None:
        self._other: Any = other
        self.Process: type[multiprocessing.Process] = other.Process  # type: ignore[attr-defined]

    @property
    def _name(self) -> Any:
        return self.get_start_method()

    def _standard_context(self, method: str | None) -> Any:
        return self._other.get_context(method)

    def get_start_method(self, allow_none: bool = False) -> Any:
        """The other context's start method."""
        return self._other.get_start_method(allow_none)

    def set_start_method(self, method: str | None, force: bool = False) -> None:
        """Sets the other context's start method, so the standard module sees it too."""
        self._other.set_start_method(method, force)

    def get_all_start_methods(self) -> list[str]:
        """The start methods of this platform, with the default first."""
        return multiprocessing.get_all_start_methods()


_default_context = Context(standard._default_context)
_contexts: dict[type, _StandIns] = {
    kind.__bases__[1]: kind() for kind in (ForkContext, SpawnContext, ForkServerContext)
}
# A context's pool is known as a stand-in's for as long as the context lasts.
_stores: weakref.WeakKeyDictionary[_StandIns, object] = weakref.WeakKeyDictionary()


def context_of(given: Any, pool: MemoryPool | None = None) -> _StandIns:
    """The stand-in for a context of either kind, for a start method, or for the default."""
    if isinstance(given, str):
        given = multiprocessing.get_context(given)
    if given is None or isinstance(given, _StandIns):
        context = given or _default_context
    else:  # A program may have given a standard context another Process.
        context = (not vars(given) and _contexts.get(type(given))) or Context(given)
    if pool is not None and pool is not context._tensorhop_pool:
        context = copy.copy(context)
        context._tensorhop_pool = pool
        _stores[context] = store_for(pool)
        keep_arguments_shared()
    return context
