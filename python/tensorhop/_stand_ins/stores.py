"""Which pool a stand-in's arrays travel through. A *store* is a pool as the stand-ins use it."""

from __future__ import annotations

from .. import _core
from .._api.pool import Pool
from .._base.errors import TypeMismatchError
from .._core import Store

_automatic: Store | None = None


def store_for(pool: Pool | None) -> Store | None:
    """Without a pool, the one that a process and its children share.

    That is None where the process's limits allow none.
    """
    global _automatic
    if isinstance(pool, Pool):
        return _core.store_of(pool)
    if pool is not None:
        raise TypeMismatchError(f"`pool` is {pool!r}. Give a tensorhop.Pool, or None.")
    if _automatic is None or not _automatic.reach():
        _automatic = _core.create_store()
    return _automatic


def is_automatic(store: Store) -> bool:
    return _automatic is not None and _automatic.id == store.id


def inherit(descriptor: int, pool_id: int, name: str, automatic: bool) -> Store:
    global _automatic
    store = _core.inherit_store(descriptor, pool_id, name)
    if automatic:
        _automatic = store
    return store


def pool_of(context: object) -> Pool | None:
    """The pool that get_context() was given, if any."""
    pool = getattr(context, "_tensorhop_pool", None)
    return pool if isinstance(pool, Pool) else None
