"""Any picklable value as a dict of tensors, for channels, calls and publications."""

from __future__ import annotations

import pickle
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.arrays import DTYPES, same
from .._core import Marked, Tensor
from .reducers import ArrayPickler, Elements, Reduction, inline

if TYPE_CHECKING:
    from numpy.typing import NDArray

_PICKLE = "tensorhop.object"
_MAX_TENSORS = 250_000  # a message holds a few more
_MAX_RANK = 8
_ATOMS = frozenset((str, int, float, bool, type(None)))  # These need no reducers.
_PLAIN = frozenset(np.dtype(name) for name in DTYPES if name in np.sctypeDict and "_" not in name)


class _MessagePickler(ArrayPickler):
    # A message may be read many times, and after its sender has gone.
    keeps_shared_tensors = is_standard = False

    def __init__(self) -> None:
        super().__init__()
        self._moved: dict[int, object] = {}  # by the id of an array, or the address of a storage

    def add_reducers(self, table: dict[type, Any]) -> None:
        super().add_reducers(table)
        table[Marked] = self._marked

    def _marked(self, marked: Marked) -> Reduction:
        given: Any = marked.given
        is_torch = not isinstance(given, np.ndarray | Tensor)
        if not is_torch or str(given.layout) == "torch.strided":
            self._moved[given.untyped_storage().data_ptr() if is_torch else id(given)] = given
        return same, (given,)

    def _part(self, view: object, given: object, key: int) -> pickle.PickleBuffer:
        moved = self._moved.get(key)
        if moved is not None:
            return self.take(Marked(view, moved, True))
        return self.take(view if view is given else Marked(view, given, False))

    def array(self, array: NDArray[Any]) -> Reduction:
        dtype = array.dtype
        plain = dtype.isbuiltin == 1 and dtype in _PLAIN
        too_many = len(self.parts) >= _MAX_TENSORS
        if too_many or not array.size or array.ndim + (not plain) > _MAX_RANK:
            return inline(array)
        transposed = array.flags.fnc  # A copy into the pool is row-major.
        view = array.T if transposed else array
        part = view if plain else view[..., None].view(np.uint8)
        base: object = array.base
        of_torch = isinstance(base, Elements)
        key = base.owner.data_ptr() if isinstance(base, Elements) else id(array)
        kind = (None if plain else dtype, transposed, of_torch)
        return _array_of, (self._part(part, array, key), *kind)

    def tensor(self, tensor: Tensor) -> Reduction:
        return _renamed, (self._part(tensor, tensor, id(tensor)), tensor.name)


def _array_of(
    tensor: Tensor, dtype: np.dtype[Any] | None, transposed: bool, for_torch: bool
) -> NDArray[Any]:
    array = tensor._numpy_for_torch() if for_torch else tensor.numpy()
    if dtype is not None:
        array = array.view(dtype)[..., 0]
    return array.T if transposed else array


def _renamed(tensor: Tensor, name: str) -> Tensor:
    return tensor.renamed(name)


def _raw(chunk: Any) -> Any:
    return chunk.raw() if type(chunk) is pickle.PickleBuffer else chunk


def encode(value: object) -> dict[str, object]:
    if type(value) in _ATOMS:
        return {_PICKLE: np.frombuffer(pickle.dumps(value, 5), np.uint8)}
    pickler = _MessagePickler()
    data = np.frombuffer(b"".join(map(_raw, *pickler.dumper()(value))), np.uint8)
    return {_PICKLE: data, **{str(index): part for index, part in enumerate(pickler.parts)}}


def decode(message: dict[str, Tensor]) -> Any:
    """A dict that was sent as a dict arrives as one."""
    if _PICKLE not in message:
        return message
    parts = [message[str(index)] for index in range(len(message) - 1)]
    return pickle.loads(message[_PICKLE], buffers=parts)
