"""Values as the stand-ins pack them: a pickle, and a *part* for each large array.

A part is a copy, which the receiver uses in place if it is worth mapping. Messages that wait with
equal bytes share one. A long pickle is a part too. What successive messages have in common is
pickled first and by itself, so that its bytes do not depend on the rest.
"""

from __future__ import annotations

import copyreg
import pickle
import sys
from multiprocessing import resource_sharer
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.arrays import same
from .._core import Mailbox, Memory, SharedMemory, Tensor, unflatten
from .._pickling.reducers import ArrayPickler, Dialect, Reduction, inline, order_of, spelling
from .recurring import ATOMS, WORTH_SHARING, Recurring

if TYPE_CHECKING:
    from numpy.typing import NDArray

_LARGE_ARRAY = 32 << 10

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


class _Pickles:
    """A file that lends an unpickler one whole pickle at a time, with no copy."""

    def __init__(self) -> None:
        self.rest = memoryview(b"")

    def peek(self, _: int) -> memoryview:
        return self.rest

    def read(self, count: int) -> memoryview:
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def readline(self) -> bytes:
        raise pickle.UnpicklingError("a pickle in a queue is cut short")


def _load_last(pickles: list[Any], parts: list[Any]) -> Any:
    file: Any = _Pickles()
    unpickler = pickle.Unpickler(file, buffers=parts)
    for each in pickles:
        file.rest = memoryview(each)
        value = unpickler.load()
    return value


def _unflatten(flat: bytes) -> NDArray[Any]:
    return unflatten(flat)  # The extension's own functions cannot be pickled.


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
        self.sizes: list[int] = []
        """Those of its large arrays, where blocks may move."""

    def add_reducers(self, table: dict[type, Any]) -> None:
        super().add_reducers(table)
        table[Memory] = table[SharedMemory] = self._part

    def is_shared(self, array: NDArray[Any]) -> bool:
        found = self._mailbox.locate(array)
        return found is not None and type(found[0]) is SharedMemory

    def any_array(self, array: NDArray[Any]) -> Any:
        flat = self._mailbox.flatten(array, _LARGE_ARRAY)
        return super().any_array(array) if flat is None else (_unflatten, (flat,))

    def array(self, array: NDArray[Any]) -> Reduction:
        if not array.size:
            return inline(array)
        shape, dtype, order = array.shape, spelling(array.dtype), order_of(array)
        if self.moved is not None and array.nbytes >= _LARGE_ARRAY:
            self.sizes.append(array.nbytes)
        if (found := self._mailbox.locate(array)) is not None:
            memory, offset = found
            if isinstance(memory, SharedMemory):
                place = (offset, array.strides, array.flags.writeable)
                return _view, (self.take(memory), shape, dtype, *place)
            whole = array.flags.forc and array.nbytes == memory.nbytes
            if whole and self.moved is not None and id(memory) not in self.moved:
                self.moved.add(id(memory))
                return _whole, (self.take(memory), shape, dtype, order)
        if array.nbytes < _LARGE_ARRAY:
            return inline(array)
        dense: Any = array
        if not array.flags.forc:
            dense = self._mailbox.allocate(array.nbytes) or bytearray(array.nbytes)
            np.copyto(_whole(dense, shape, array.dtype, order), array, casting="no")
        origin = getattr(array.base, "address", id(array))
        copy = self._mailbox.copy_of([dense], origin, self.dialect.promise_for(array))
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
        self._recurring = Recurring()
        self._result_sizes: list[int] = []
        self._idle: list[tuple[_ValuePickler, Any, Any]] = []  # Making one is slow.

    def pack(self, value: Any, *, may_move: bool = False) -> Pickled:
        """Takes a copy of the value. With `may_move`, drop the value and then call copy_kept()."""
        kind = type(value)
        if kind in ATOMS or ((kind is str or kind is bytes) and len(value) < WORTH_SHARING):
            return Pickled(pickle.dumps(value, 5), [])
        recurring = self._recurring
        if recurring.lengths and (common := recurring.within(value)):
            return self._pack_apart(value, common, may_move)
        (chunks,), parts, is_reusable = self._dump(may_move, (value,))
        data = chunks[0]
        if len(chunks) > 1 or len(data) >= WORTH_SHARING:
            data = self._keep(chunks, id(value))
        if type(data) is bytes:
            if recurring.lengths:
                recurring.note_short()
            return Pickled(data, parts, is_reusable)
        if not may_move:
            recurring.note_long(value, data.nbytes)
        parts.append(data)
        return Pickled(b"", parts, is_reusable)

    def _pack_apart(self, value: object, common: list[Any], may_move: bool) -> Pickled:
        pickles, parts, is_reusable = self._dump(may_move, (*common, value))
        origins = [*map(id, common), 0]
        kept = list(map(self._keep, pickles, origins))
        lengths = [len(each) if type(each) is bytes else each.nbytes for each in kept]
        blocks = [each for each in kept if type(each) is Memory]
        was_shared = any(each.is_repeat for each in blocks)
        self._recurring.note_apart(dict(zip(origins, lengths, strict=True)), was_shared)
        if blocks:
            self._recurring.note_long(value, sum(lengths))
        else:
            self._recurring.note_short()
        (chunks,), parts, _ = self._dump(False, (Made(_load_last, kept, parts),))
        data = self._keep(chunks, id(value))
        if type(data) is not bytes:
            data, parts = b"", [*parts, data]
        return Pickled(data, parts, is_reusable)

    def _dump(self, may_move: bool, values: Any) -> tuple[list[list[Any]], list[Any], bool]:
        """A pickle for each value, their parts, and whether they can be sent twice."""
        try:
            idle = self._idle.pop()
        except IndexError:
            idle = None
        if idle is None or idle[2] != _registered:  # Importing PyTorch changes that too.
            registered = tuple(map(dict, _registered))
            pickler = _ValuePickler(self._mailbox, self.dialect)
            idle = pickler, pickler.dumper(), registered
        pickler, descriptors = idle[0], _sharer._key
        if may_move:
            pickler.moved, pickler.sizes = set(), []
        pickles = idle[1](*values)
        dumped = pickles, pickler.parts, pickler.is_reusable and descriptors == _sharer._key
        if may_move and pickler.sizes != self._result_sizes:
            self._result_sizes = pickler.sizes
            self._mailbox.expect(pickler.sizes)
        pickler.parts, pickler.moved, pickler.is_reusable = [], None, True
        self._idle.append(idle)
        return dumped

    def copy_kept(self, pickled: Pickled) -> Pickled:
        """Copies each block of a value that this process still refers to. The rest can move."""
        parts = pickled.parts
        alone = _references([object()], 0) if parts else 0
        for index in range(len(parts)):
            if _references(parts, index) > alone and type(parts[index]) is Memory:
                parts[index] = self._mailbox.copy_of([memoryview(parts[index])], 0, 0)
        return pickled

    def _keep(self, chunks: list[Any], origin: int) -> Any:
        """A pickle as a part, or else as its bytes."""
        length = len(chunks[0])
        if len(chunks) > 1 or (length >= WORTH_SHARING and self._mailbox.prefers_block(length)):
            return self._mailbox.copy_of(chunks, origin, 0)
        return chunks[0]


def _references(parts: list[Any], index: int) -> int:
    return sys.getrefcount(parts[index])
