"""Values as the stand-ins pack them: a pickle, and a *part* for each large array.

A part is a copy, which the receiver then uses in place. Messages that wait with equal bytes share
one. A long pickle is a part too. What successive messages have in common is pickled first and by
itself, so that its bytes do not depend on the rest.
"""

from __future__ import annotations

import copyreg
import functools
import io
import pickle
import sys
from multiprocessing import resource_sharer
from multiprocessing.reduction import ForkingPickler
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.arrays import same
from .._core import Mailbox, Memory, SharedMemory, Tensor
from .._pickling.reducers import ArrayPickler, Dialect, Reduction, inline, order_of, spelling

if TYPE_CHECKING:
    from numpy.typing import NDArray

LARGE_ARRAY = 32 << 10
_LONG_PICKLE = 64 << 10
_WORTH_SHARING = 4 << 10  # for a pickle that recurs in a backlog
_BACKLOG = 16
_PATIENCE = 64  # After this many short messages, no more is expected to be common.
_ATOMS = frozenset([int, float, bool, type(None)])
_NAMED = frozenset([type, FunctionType, BuiltinFunctionType])

_sharer: Any = resource_sharer._resource_sharer  # type: ignore[attr-defined]
_registered = (copyreg.dispatch_table, ForkingPickler._extra_reducers)  # type: ignore[attr-defined]


class Pickled:
    """A packed value, which can be sent once. Within another, it arrives as what it holds."""

    __slots__ = ("data", "is_reusable", "parts")

    def __init__(self, data: bytes, parts: list[Any], is_reusable: bool = True) -> None:
        self.data = data
        self.parts = parts
        self.is_reusable = is_reusable
        """Whether another() works. A descriptor in a pickle can be received only once."""

    def open(self) -> Any:
        return load(self.data, self.parts) if self.parts else pickle.loads(self.data)

    def another(self) -> Pickled:
        parts = [part.another() if type(part) is Memory else part for part in self.parts]
        return Pickled(self.data, parts)

    def __reduce__(self) -> Reduction:
        return load, (self.data, self.parts)


class Made:
    """Arrives as what a call returns."""

    def __init__(self, function: object, *arguments: object) -> None:
        self._reduction = function, arguments

    def __reduce__(self) -> Reduction:
        return self._reduction


def load(data: bytes, parts: list[Any]) -> Any:
    return pickle.loads(data or parts[-1], buffers=parts)  # A long pickle is the last part.


def _load_last(pickles: list[Any], parts: list[Any]) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(b"".join(pickles)), buffers=parts)
    return [unpickler.load() for _ in pickles][-1]


def _view(memory: Any, shape: Any, dtype: Any, offset: int, strides: Any, writable: bool) -> Any:
    array: NDArray[Any] = np.ndarray(shape, dtype, memory, offset, strides)
    array.flags.writeable = writable
    return array


def _whole(memory: Any, shape: Any, dtype: Any, order: Any) -> NDArray[Any]:
    return np.ndarray(shape, dtype, memory, order=order)


def _tensor_over(memory: SharedMemory, *description: Any) -> Tensor:
    return memory.tensor(*description)


class _ValuePickler(ArrayPickler):
    def __init__(self, mailbox: Mailbox, dialect: Dialect) -> None:
        super().__init__()
        self.dialect = dialect
        self.is_standard = dialect.is_standard
        self._mailbox = mailbox
        self.moved: set[int] | None = None
        """The ids of the blocks that go with no copy; None if none may."""

    def add_reducers(self, table: dict[type, Any]) -> None:
        super().add_reducers(table)
        table[Memory] = table[SharedMemory] = self._part

    def is_shared(self, array: NDArray[Any]) -> bool:
        found = self._mailbox.locate(array)
        return found is not None and type(found[0]) is SharedMemory

    def array(self, array: NDArray[Any]) -> Reduction:
        if not array.size:
            return inline(array)
        shape, dtype, order = array.shape, spelling(array.dtype), order_of(array)
        if (found := self._mailbox.locate(array)) is not None:
            memory, offset = found
            if isinstance(memory, SharedMemory):
                place = (offset, array.strides, array.flags.writeable)
                return _view, (self.take(memory), shape, dtype, *place)
            whole = array.flags.forc and array.nbytes == memory.nbytes
            if whole and self.moved is not None and id(memory) not in self.moved:
                self.moved.add(id(memory))
                return _whole, (self.take(memory), shape, dtype, order)
        if array.nbytes < LARGE_ARRAY:
            return inline(array)
        dense: Any = array
        if not array.flags.forc:
            dense = self._mailbox.allocate(array.nbytes) or bytearray(array.nbytes)
            np.copyto(_whole(dense, shape, array.dtype, order), array, casting="no")
        copy = self._mailbox.copy_of([dense], getattr(array.base, "address", id(array)), False)
        return _whole, (self.take(copy), shape, dtype, order)

    def tensor(self, tensor: Tensor) -> Reduction:
        memory, *description = self._mailbox.share(tensor)
        return _tensor_over, (self.take(memory), *description)

    def _part(self, part: object) -> Reduction:
        return same, (self.take(part),)


class Packer:
    """Packs the values for one mailbox."""

    def __init__(self, mailbox: Mailbox, dialect: Dialect) -> None:
        self._mailbox = mailbox
        self.dialect = dialect
        # The members of the last long value, by id, with their pickles' lengths where known.
        self._members: dict[int, int] = {}
        self._patience = 0
        self._idle: list[tuple[_ValuePickler, Any, Any]] = []  # Making one is slow.

    def pack(self, value: Any, *, may_move: bool = False) -> Pickled:
        """Takes a copy of the value. With `may_move`, drop the value and then call copy_kept()."""
        if type(value) in _ATOMS or _is_trifle(value):
            return Pickled(pickle.dumps(value, 5), [])
        descriptors = _sharer._key
        common = self._common(value) if self._patience else ()
        pickles, parts, is_reusable = self._dump(may_move, *common, value)
        is_reusable = is_reusable and descriptors == _sharer._key
        last = pickles.pop()
        if not self._patience and len(last) == 1 and len(last[0]) < _WORTH_SHARING:
            return Pickled(last[0], parts, is_reusable)
        lengths = {id(each): _length(chunks) for each, chunks in zip(common, pickles, strict=True)}
        if not may_move and self._is_long(sum(lengths.values()) + _length(last)):
            known = self._members | lengths
            self._members = {id(each): known.get(id(each), -1) for each in _members_of(value)}
            self._patience = _PATIENCE
        elif self._patience:
            self._patience -= 1
        if common:
            kept = [*map(self._keep, pickles, lengths), self._keep(last, 0)]
            (last,), parts, _ = self._dump(False, Made(_load_last, kept, parts))
        data = self._keep(last, id(value))
        if type(data) is not bytes:
            data, parts = b"", [*parts, data]
        return Pickled(data, parts, is_reusable)

    def _dump(self, may_move: bool, *values: object) -> tuple[list[list[Any]], list[Any], bool]:
        """A pickle for each value, their parts, and whether they can be sent twice."""
        try:
            pickler, dump_each, registered = self._idle.pop()
        except IndexError:
            registered = None
        if registered != _registered:  # Importing PyTorch changes that too.
            registered = tuple(map(dict, _registered))
            pickler = _ValuePickler(self._mailbox, self.dialect)
            dump_each = pickler.dumper()
        pickler.moved, pickler.is_reusable = set() if may_move else None, True
        pickles = dump_each(*values)
        dumped = pickles, pickler.parts, pickler.is_reusable
        pickler.parts = []
        self._idle.append((pickler, dump_each, registered))
        return dumped

    def copy_kept(self, pickled: Pickled) -> Pickled:
        """Copies each block of a value that this process still refers to. The rest can move."""
        parts = pickled.parts
        alone = _references([object()], 0) if parts else 0
        for index in range(len(parts)):
            if _references(parts, index) > alone and type(parts[index]) is Memory:
                parts[index] = self._mailbox.copy_of([memoryview(parts[index])], 0, False)
        return pickled

    def _is_long(self, length: int) -> bool:
        if length < _WORTH_SHARING:
            return False
        return length >= _LONG_PICKLE or self._mailbox.backlog() >= _BACKLOG

    def _common(self, value: object) -> list[Any]:
        """The longest first, since a pickle depends on those before it."""
        ranked = [
            (max(length, sys.getsizeof(each, 0)), each)
            for each in _members_of(value)
            if (length := self._members.get(id(each), 0)) < 0 or length >= _WORTH_SHARING
        ]
        return [each for _, each in sorted(ranked, key=lambda pair: -pair[0])]

    def _keep(self, chunks: list[Any], origin: int) -> Any:
        """A pickle as a part, or else as its bytes."""
        length = _length(chunks)
        if not self._is_long(length):
            return chunks[0]
        return self._mailbox.copy_of(chunks, origin, length < _LONG_PICKLE) or chunks[0]


def _is_trifle(value: Any) -> bool:
    kind = type(value)
    return kind in _ATOMS or ((kind is str or kind is bytes) and len(value) < _WORTH_SHARING // 4)


def _length(chunks: list[Any]) -> int:
    return len(chunks[0]) if len(chunks) == 1 else sum(memoryview(each).nbytes for each in chunks)


def _members_of(value: object) -> list[Any]:
    """What a value holds within its small containers, such as the arguments of a call."""
    found, members = [value], {}
    for each in found:
        inner = _contents(each) if len(found) < 64 else None
        if inner is not None:
            found += inner
        elif each is not value and not _is_trifle(each) and type(each) not in _NAMED:
            members[id(each)] = each
    return list(members.values())


def _contents(value: Any) -> Any:
    kind = type(value)
    if kind is functools.partial:
        return value.func, value.args, value.keywords
    if kind is MethodType:
        return (value.__self__,)
    if (kind is tuple or kind is list or kind is dict) and len(value) <= 16:
        return value.values() if kind is dict else value
    return None


def _references(parts: list[Any], index: int) -> int:
    return sys.getrefcount(parts[index])
