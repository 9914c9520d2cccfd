from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _core
from .._base.mixins import Closing

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from typing_extensions import Self


class PoolStats(NamedTuple):
    """A pool's figures, for all its processes together."""

    capacity: int
    """The bytes that buffers may take."""
    committed_bytes: int
    """The memory that it takes, its own tables too."""
    used_bytes: int
    """Bytes held, queued or published, each buffer rounded up to 256."""
    buffers: int
    """The buffers that make up `used_bytes`."""
    participants: int
    """Its live attachments. Each create(), open() and inherit() makes one."""


class Pool(_core.Pool, Closing):
    """Memory that several processes share. It lasts until the last of them has let go or died.

    Get one from create(), open(), open_or_create() or inherit(). It pickles as its address, and a
    forked child may use the one that it inherits.
    """

    def __init__(self, attachment: object = None) -> None:
        if not isinstance(attachment, _core.Pool):
            raise TypeError(
                "use Pool.create(), Pool.open() or Pool.inherit(). "
                "The stand-in for multiprocessing.Pool is ProcessPool."
            )
        super().__init__(attachment)
        self._shared: Pool | None = None

    @classmethod
    def create(
        cls,
        name: str | os.PathLike[str] | None = None,
        *,
        capacity: int = 0,
        allocate_timeout: float | None = 10.0,
        mode: int = 0o600,
    ) -> Self:
        """Creates a pool. It raises AlreadyExistsError if a live pool or another file has the name.

        - `name`: a file in /dev/shm, or a path on any tmpfs if it starts with a slash. A pool with
          no name is for Workers, and for those who are told its `address`.
        - `capacity`: the bytes that buffers may take, which take memory only once used. 0 is half
          of what the machine or container has, and for a named pool no more than its folder has
          free.
        - `allocate_timeout`: how long every process waits for room, or for a lock that a stopped
          process holds.
        - `mode`: the permissions of the pool's file, whatever the umask. 0o660 lets its group in.
        """
        return cls(_core.create_pool(None if name is None else os.fspath(name), False, locals()))

    @classmethod
    def open(cls, address: str | os.PathLike[str], *, timeout: float | None = 0.0) -> Self:
        """Opens a pool by its name or address. With a timeout, it waits for the pool to appear.

        With the default of 0, a missing pool raises NotFoundError.
        """
        return cls(_core.open_pool(os.fspath(address), timeout))

    @classmethod
    def open_or_create(
        cls,
        name: str | os.PathLike[str],
        *,
        capacity: int = 0,
        allocate_timeout: float | None = 10.0,
        mode: int = 0o600,
    ) -> Self:
        """Opens the pool, or creates it if none is alive. Its options are its creator's.

        Raises IncompatibleError if it is open to users whom `mode` leaves out.
        """
        return cls(_core.create_pool(os.fspath(name), True, locals()))

    @classmethod
    def inherit(cls) -> Self:
        """Opens the host's pool, in a process that Workers started. Else raises NotFoundError."""
        return cls(_core.inherit_pool())

    def zeros(
        self, shape: _core._Shape, dtype: object = "float64", *, alignment: int = 256
    ) -> NDArray[Any]:
        """Like empty(), filled with zeros."""
        array = self.empty(shape, dtype, alignment=alignment)
        array.fill(0)
        return array

    def stats(self) -> PoolStats:
        """The pool's figures, after reclaiming what dead processes held."""
        return PoolStats(*self._stats())

    def metrics(self) -> str:
        """The pool's figures in Prometheus's text format."""
        from .. import _command

        kept = _core.Pool(self)  # Another thread may close this one meanwhile.
        return _command.metrics(*kept._file())

    def close(self) -> None:
        """Lets go of the pool. Tensors, arrays and endpoints keep it for as long as they last."""
        super().close()
        self._shared = None

    def __reduce__(self) -> tuple[Callable[[str], Pool], tuple[str]]:
        return _unpickle, (self.address,)

    def __repr__(self) -> str:
        return f"<tensorhop.Pool {'closed' if self.closed else repr(self.address)}>"


# A pool has room for a few hundred attachments, and may be pickled with every task.
_unpickled: weakref.WeakValueDictionary[str, Pool] = weakref.WeakValueDictionary()


def _unpickle(address: str) -> Pool:
    shared = _unpickled.get(address)
    if shared is None:
        shared = _unpickled[address] = Pool.open(address)
    pool = Pool(shared)  # so that closing one leaves the others open
    pool._shared = shared
    return pool
