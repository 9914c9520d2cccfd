"""Values on their way between the processes of a stand-in.

A large array is copied into a block of its own, which the receiver then uses in place. A small one
goes in the pickle, and so does any for which the pool has no room.
"""

from __future__ import annotations

import multiprocessing.context
import multiprocessing.reduction
import os
import pickle
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from .._api.pool import Pool
from .._base.errors import Error, TypeMismatchError
from .._core import Mailbox, Memory, Tensor
from .._pickling.reducers import ArrayPickler, Reduction, inline, order_of, spelling

if TYPE_CHECKING:
    from numpy.typing import NDArray

LARGE_ARRAY = 32 << 10
_LARGE_PICKLE = 128 << 10
_ATOMS = frozenset([int, float, bool, str, bytes, type(None)])
_CROWD = 256  # participants; half of what a pool may have

_automatic: dict[tuple[int, int], Pool] = {}


def automatic_pool() -> Pool | None:
    """The pool of this process's stand-ins. They share one, so kept results cost no descriptors."""
    key = (os.getpid(), os.geteuid())
    try:
        pool = _automatic.get(key)
        if pool is None or pool.stats().participants > _CROWD:
            _automatic.clear()
            pool = _automatic[key] = Pool.create()
    except Error:  # The process's limits allow none, so everything is pickled.
        return None
    return pool


def pool_of(context: object) -> Pool | None:
    """The pool that get_context() was given, if any."""
    pool = getattr(context, "_tensorhop_pool", None)
    return pool if isinstance(pool, Pool) else None


class Pickled:
    """A pickled value. Within another value, it arrives as the value that it holds."""

    __slots__ = ("data", "parts")

    def __init__(self, data: bytes, parts: list[Any]) -> None:
        self.data = data
        self.parts = parts

    def open(self) -> Any:
        return _load(self.data, self.parts)


def _load(data: bytes, parts: list[Any]) -> Any:
    if not data:  # A large pickle is the last part.
        return pickle.loads(parts[-1], buffers=parts)
    return pickle.loads(data, buffers=parts)


def _view(memory: Any, shape: Any, dtype: Any, offset: int, strides: Any, writable: bool) -> Any:
    array: NDArray[Any] = np.ndarray(shape, dtype, memory, offset, strides)
    array.flags.writeable = writable
    return array


def _whole(memory: Any, shape: Any, dtype: Any, order: Any) -> NDArray[Any]:
    return np.ndarray(shape, dtype, memory, order=order)


class _ValuePickler(ArrayPickler):
    def __init__(self, mailbox: Mailbox, may_move: bool) -> None:
        super().__init__()
        self._mailbox = mailbox
        self._may_move = may_move

    def add_reducers(self, table: dict[type, Any]) -> None:
        super().add_reducers(table)
        table[Pickled] = self._nested

    def array(self, array: NDArray[Any]) -> Reduction:
        if not array.size:
            return inline(array)
        shape, dtype, order = array.shape, spelling(array.dtype), order_of(array)
        found = self._mailbox.locate(array)
        if found is not None:
            memory, offset = found
            if not memory.is_value:
                place = (offset, array.strides, array.flags.writeable)
                return _view, (self.take(memory), shape, dtype, *place)
            whole = array.flags.forc and array.nbytes == memory.nbytes
            if self._may_move and whole and memory not in self.parts:
                return _whole, (self.take(memory), shape, dtype, order)
        if array.nbytes < LARGE_ARRAY:
            return inline(array)
        block = self._mailbox.allocate(array.nbytes, False)
        if block is None:
            return inline(array)
        np.copyto(_whole(block, shape, array.dtype, order), array, casting="no")
        return _whole, (self.take(block), shape, dtype, order)

    def tensor(self, tensor: Tensor) -> Reduction:
        memory, *description = self._mailbox.share(tensor)
        return _tensor_over, (self.take(memory), *description)

    def _nested(self, pickled: Pickled) -> Reduction:
        parts = [self.take(part) if type(part) is Memory else part for part in pickled.parts]
        return _load, (pickled.data, parts)


def _tensor_over(memory: Memory, *description: Any) -> Tensor:
    return memory.tensor(*description)


class Line:
    """A mailbox that carries values. It can be given to a process as that starts.

    It is full at `max_count` messages or `max_bytes`, of which 0 is no limit.
    """

    def __init__(
        self, pool: Pool | None, max_count: int = 0, max_bytes: int = 0, *, standard: bool = True
    ) -> None:
        if pool is not None and not isinstance(pool, Pool):
            raise TypeMismatchError(f"`pool` is {pool!r}. Give a tensorhop.Pool, or None.")
        automatic = pool is None
        self.mailbox = Mailbox(pool or automatic_pool(), automatic, max_count, max_bytes)
        self._standard = standard

    def pack(self, value: object, *, may_move: bool = False) -> Pickled:
        """Takes a copy of the value. With `may_move`, drop the value and then call copy_kept()."""
        if type(value) in _ATOMS:
            return Pickled(pickle.dumps(value, 5), [])
        pickler = _ValuePickler(self.mailbox, may_move)
        pickler.is_standard = self._standard
        return Pickled(pickler.dumps(value), pickler.parts)

    def copy_kept(self, pickled: Pickled) -> Pickled:
        """Copies each block of a value that this process still refers to. The rest can move."""
        parts = pickled.parts
        alone = _references([object()], 0)
        for index in range(len(parts)):
            if _references(parts, index) > alone and parts[index].is_value:
                parts[index] = self._copy(parts[index])
        return pickled

    def send(
        self, pickled: Pickled, tag: int = 0, timeout: float | None = None, force: bool = False
    ) -> bool:
        """Returns False if it is still full when the time is up."""
        while True:
            if pickled.parts or len(pickled.data) >= _LARGE_PICKLE:
                self._put_in_pool(pickled)
            try:
                return self.mailbox.put(tag, pickled.data, pickled.parts, timeout, force)
            except BufferError:  # Another thread has just forked.
                continue

    def receive(
        self, timeout: float | None = None, reader: int | None = None
    ) -> tuple[int, Pickled] | None:
        message = self.mailbox.get(timeout, reader)
        return None if message is None else (message[0], Pickled(message[1], message[2]))

    def _put_in_pool(self, pickled: Pickled) -> None:
        """Leaves only parts that lie in the pool, and makes a large pickle one of them."""
        parts = pickled.parts
        for index, part in enumerate(parts):
            if type(part) is Memory and part.is_private:
                parts[index] = self._copy(part)
        if any(type(part) is not Memory for part in parts):
            outer = self.pack(pickled)
            pickled.data, pickled.parts = outer.data, outer.parts
        if len(pickled.data) >= _LARGE_PICKLE:
            block = self.mailbox.allocate(len(pickled.data), False)
            if block is not None:
                memoryview(block)[:] = pickled.data
                pickled.data = b""
                pickled.parts.append(block)

    def _copy(self, memory: Memory) -> Memory | bytearray:
        block: Memory | None = self.mailbox.allocate(memory.nbytes, False)
        if block is None:
            return bytearray(memory)
        np.copyto(np.asarray(block), np.asarray(memory))
        return block

    def __getstate__(self) -> tuple[Any, ...]:
        multiprocessing.context.assert_spawning(self)
        duplicate = multiprocessing.reduction.DupFd
        duplicates = [duplicate(each) if each >= 0 else None for each in self.mailbox.descriptors()]
        return duplicates, self.mailbox.pool_name(), self._standard

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        duplicates, name, self._standard = state
        descriptors = [-1 if each is None else each.detach() for each in duplicates]
        self.mailbox = Mailbox(*descriptors, name)


def _references(parts: list[Any], index: int) -> int:
    return sys.getrefcount(parts[index])
