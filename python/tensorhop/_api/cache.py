from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypedDict, TypeVar, overload

from .. import _core
from .._base.errors import TypeMismatchError
from .._core import Tensor
from .messages import Bundle, Kind, conversion_of
from .pool import Pool

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Value = TypeVar("_Value")
Key = str | bytes | bytearray | memoryview


class CacheStats(NamedTuple):
    """A cache's figures, for all processes together, since it was made."""

    entries: int
    """The entries that it has now."""
    bytes: int
    """Their size, with each buffer counted whole and once."""
    hits: int
    """Look-ups that found their key."""
    misses: int
    """The others, and for find_or_compute() only if it computes."""
    evictions: int
    """Entries dropped for want of room, in the cache or in the pool."""
    capacity: int
    """The most that `bytes` may be."""


def _bytes_of(key: Key) -> bytes:
    if isinstance(key, str):
        return key.encode("utf-8", "surrogatepass")
    if isinstance(key, bytes | bytearray | memoryview):
        return bytes(key)
    raise TypeMismatchError(
        f"a cache's key is a str or bytes, not {type(key).__name__}. Use str(key), or an array's "
        "tobytes()."
    )


class _CacheOptions(TypedDict, total=False):
    capacity: int
    ttl: float | None


class Cache(Generic[_Value]):
    """Values under keys, for all processes of a pool. Threads may share it.

    A key is a str or bytes, and `message` says what a value is, as for a Producer. The entries
    outlive those who put them, and give way when the cache or the pool needs room.

    `capacity` is in bytes, and 0 is a quarter of the pool. `ttl` is how many seconds an entry lasts
    after its put(). The first process to give either chooses it for all.
    """

    @overload
    def __init__(
        self: Cache[Tensor],
        pool: Pool,
        name: str,
        message: type[Tensor] = ...,
        **options: Unpack[_CacheOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: Cache[Bundle],
        pool: Pool,
        name: str,
        message: type[dict[Any, Any]],
        **options: Unpack[_CacheOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: Cache[Any],
        pool: Pool,
        name: str,
        message: type[object],
        **options: Unpack[_CacheOptions],
    ) -> None: ...
    def __init__(
        self,
        pool: Pool,
        name: str,
        message: Kind = Tensor,
        *,
        capacity: int = 0,
        ttl: float | None = None,
    ) -> None:
        self._conversion = conversion_of(message)
        self._text = f"{name!r} of {self._conversion.name}"
        self._native = _core.Cache(pool, name, self._conversion.is_dict, locals())

    def find(self, key: Key, timeout: float | None = None, *, default: Any = None) -> _Value | None:
        """The value, with its arrays read-only and uncopied, or else `default`."""
        found = self._native.find(_bytes_of(key), timeout)
        value: _Value | None = default if found is None else self._conversion.decode(found)
        return value

    def put(self, key: Key, value: object, timeout: float | None = None) -> None:
        """Keeps the value. An array that is in the pool is shared, and becomes read-only.

        It raises LimitExceededError if the value is larger than the whole cache.
        """
        self._native.put(_bytes_of(key), self._conversion.encode(value), timeout)

    def find_or_compute(
        self, key: Key, compute: Callable[[], object], timeout: float | None = None
    ) -> _Value:
        """Finds the value, or calls `compute()` and keeps its result.

        Of all who miss one key, one computes and the rest wait for up to `timeout`. If it raises or
        dies, another takes over.
        """
        conversion = self._conversion
        found = self._native.find_or_compute(
            _bytes_of(key), lambda: conversion.encode(compute()), timeout
        )
        value: _Value = conversion.decode(found)
        return value

    def erase(self, key: Key) -> None:
        """Removes the entry, if there is such a key."""
        self._native.erase(_bytes_of(key))

    def clear(self) -> None:
        """Removes every entry. Readers keep what they have found."""
        self._native.clear()

    def stats(self) -> CacheStats:
        """Its figures so far."""
        return CacheStats(*self._native.stats())

    def __repr__(self) -> str:
        return f"<tensorhop.Cache {self._text}>"
