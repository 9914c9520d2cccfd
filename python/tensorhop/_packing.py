"""Any picklable value as a dict of tensors, for channels, calls and publications."""

from __future__ import annotations

import pickle
from typing import TYPE_CHECKING, Any

import numpy as np

from ._arrays import DTYPES
from ._pickling import Packer, Reduction, inline

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ._core import Tensor

_PICKLE = "tensorhop.object"
_MAX_TENSORS = 250_000  # a message holds a few more
_MAX_RANK = 8
_ATOMS = frozenset((str, int, float, bool, type(None)))  # These need no reducers.
_PLAIN = frozenset(np.dtype(name) for name in DTYPES if name in np.sctypeDict and "_" not in name)


class _MessagePacker(Packer):
    # A message may be read many times, and after its sender has gone.
    keeps_shared_tensors = is_standard = False

    def array(self, array: NDArray[Any]) -> Reduction:
        dtype = array.dtype
        plain = dtype.isbuiltin == 1 and dtype in _PLAIN
        too_many = len(self.parts) >= _MAX_TENSORS
        if too_many or not array.size or array.ndim + (not plain) > _MAX_RANK:
            return inline(array)
        transposed = array.flags.fnc  # A copy into the pool is row-major.
        view = array.T if transposed else array
        part = view if plain else view[..., None].view(np.uint8)
        return _array_of, (self.take(part), None if plain else dtype, transposed)

    def tensor(self, tensor: Tensor) -> Reduction:
        return _renamed, (self.take(tensor), tensor.name)


def _array_of(tensor: Tensor, dtype: np.dtype[Any] | None, transposed: bool) -> NDArray[Any]:
    array = tensor.numpy()
    if dtype is not None:
        array = array.view(dtype)[..., 0]
    return array.T if transposed else array


def _renamed(tensor: Tensor, name: str) -> Tensor:
    return tensor.renamed(name)


def encode(value: object) -> dict[str, object]:
    if type(value) in _ATOMS:
        return {_PICKLE: np.frombuffer(pickle.dumps(value, 5), np.uint8)}
    packer = _MessagePacker()
    data = np.frombuffer(packer.dumps(value), np.uint8)
    return {_PICKLE: data, **{str(index): part for index, part in enumerate(packer.parts)}}


def decode(message: dict[str, Tensor]) -> Any:
    """A dict that was sent as a dict arrives as one."""
    if _PICKLE not in message:
        return message
    parts = [message[str(index)] for index in range(len(message) - 1)]
    return pickle.loads(message[_PICKLE], buffers=parts)
