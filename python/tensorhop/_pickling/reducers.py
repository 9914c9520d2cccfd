"""Pickles a value as `multiprocessing` does, but leaves its arrays to a subclass.

A PyTorch tensor is reduced to a NumPy view of its bytes, so a subclass sees only NumPy's arrays.
What it takes out of the pickle is a *part*, which stands there as an out-of-band buffer.
"""

from __future__ import annotations

import io
import pickle
import sys
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

Reduction = tuple[Any, ...]

_TOKEN = bytearray(1)
_SMALL_STORAGE = 4096
_BITS = {1: "i1", 2: "i2", 4: "i4", 8: "i8", 16: "c16"}


def _is_inline(buffer: pickle.PickleBuffer) -> bool:
    return buffer.raw().obj is not _TOKEN


class Elements:
    """Shows the memory of a PyTorch storage to NumPy, and keeps that alive."""

    def __init__(self, owner: Any, address: int, dtype: str, shape: Any, strides: Any) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "typestr": dtype,
            "shape": shape,
            "strides": strides,
        }


class ArrayPickler:
    """Pickles one value."""

    keeps_shared_tensors = True
    """Whether a PyTorch tensor that is_shared() goes by PyTorch's reducer, and so stays shared."""
    is_standard = True
    """Whether tensors on a GPU, or within a graph, go by that reducer too, or are pickled."""

    def __init__(self) -> None:
        self.parts: list[Any] = []
        self._storages: set[int] = set()

    def dumps(self, value: object) -> bytes:
        file = io.BytesIO()
        pickler: Any = ForkingPickler(file, 5, True, _is_inline)
        self.add_reducers(pickler.dispatch_table)
        pickler.dump(value)
        return file.getvalue()

    def add_reducers(self, table: dict[type, Any]) -> None:
        table.setdefault(np.ndarray, self._any_array)
        table[Tensor] = self.tensor
        torch = sys.modules.get("torch")
        if torch is not None:
            table[torch.Tensor] = table[torch.nn.Parameter] = self._torch_tensor
            table[torch.UntypedStorage] = self._torch_storage

    def take(self, part: object) -> pickle.PickleBuffer:
        """Gives what stands for a part in a reduction. They must be pickled in this order."""
        self.parts.append(part)
        return pickle.PickleBuffer(_TOKEN)

    def array(self, array: NDArray[Any]) -> Reduction:
        """Reduces an array whose elements are plain bytes."""
        raise NotImplementedError

    def tensor(self, tensor: Tensor) -> Reduction:
        raise NotImplementedError

    def _any_array(self, array: NDArray[Any]) -> Any:
        dtype = array.dtype
        known = dtype.isbuiltin or dtype.kind in "biufcmMSUV"
        if dtype.hasobject or not dtype.itemsize or not known:
            return array.__reduce__()
        return self.array(array)

    def _torch_storage(self, storage: Any) -> Any:
        on_cpu = storage.device.type == "cpu"
        if (self.keeps_shared_tensors and storage.is_shared()) if on_cpu else self.is_standard:
            return sys.modules["torch"].multiprocessing.reductions.reduce_storage(storage)
        if not on_cpu or not storage.nbytes():
            return storage.__reduce__() if not on_cpu else (type(storage), ())
        elements = Elements(storage, storage.data_ptr(), "u1", (storage.nbytes(),), None)
        return _storage_from, (np.asarray(elements),)

    def _torch_tensor(self, tensor: Any) -> Any:
        torch = sys.modules["torch"]
        if not tensor.is_cpu or not tensor.is_leaf or tensor.is_quantized:
            if not self.is_standard or tensor.is_quantized:
                return tensor.__reduce_ex__(5)
            return torch.multiprocessing.reductions.reduce_tensor(tensor)
        if tensor.layout is not torch.strided or tensor.is_nested:
            return torch.multiprocessing.reductions.reduce_tensor(tensor)
        kind = (type(tensor), tensor.dtype, tensor.requires_grad)
        if tensor.is_conj() or tensor.is_neg():
            tensor = tensor.detach().resolve_conj().resolve_neg()
        storage, shape, strides = tensor.untyped_storage(), tuple(tensor.shape), tensor.stride()
        size = tensor.element_size()
        # Tensors that share a storage still do on arrival, but a slice leaves the rest behind.
        if (
            storage.nbytes() <= max(tensor.numel() * size, _SMALL_STORAGE)
            or storage.data_ptr() in self._storages
            or (self.keeps_shared_tensors and storage.is_shared())
        ):
            self._storages.add(storage.data_ptr())
            return _tensor_on, (storage, tensor.storage_offset(), shape, strides, *kind)
        if not tensor.numel():
            return _tensor_on, (torch.UntypedStorage(), 0, shape, strides, *kind)
        axes = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        extents = tuple(shape[axis] if strides[axis] else 1 for axis in axes)
        steps = tuple(strides[axis] * size for axis in axes)
        elements = Elements(storage, tensor.data_ptr(), _BITS[size], extents, steps)
        back = sorted(range(len(axes)), key=axes.__getitem__)
        return _tensor_from, (np.asarray(elements), back, shape, *kind)


def inline(array: NDArray[Any]) -> Reduction:
    """Reduces an array to bytes in the pickle. NumPy's own way loses the byte order."""
    order = order_of(array)
    return _array_from, (array.tobytes(order), spelling(array.dtype), array.shape, order)


def order_of(array: NDArray[Any]) -> Any:
    """The memory order in which `multiprocessing` delivers an array."""
    return "F" if array.flags.fnc else "C"


def spelling(dtype: np.dtype[Any]) -> object:
    """The same dtype, quicker to pickle."""
    return dtype.char if dtype.isbuiltin == 1 else dtype


def _array_from(data: bytes, dtype: Any, shape: tuple[int, ...], order: Any) -> NDArray[Any]:
    return np.ndarray(shape, dtype, data, order=order).copy(order)


def _as_torch(array: NDArray[Any]) -> Any:
    import torch

    tensor = torch.from_numpy(array)
    return tensor.clone() if array.flags.owndata else tensor  # A clone can be resized.


def _storage_from(array: NDArray[Any]) -> Any:
    return _as_torch(array).untyped_storage()


def _finish(tensor: Any, kind: Any, requires_grad: bool) -> Any:
    if kind is not type(tensor):
        return kind(tensor, requires_grad)
    return tensor.requires_grad_() if requires_grad else tensor


def _tensor_on(
    storage: Any, offset: int, shape: Any, strides: Any, kind: type, dtype: Any, grad: bool
) -> Any:
    import torch

    tensor = torch.empty(0, dtype=dtype, device="cpu").set_(storage, offset, shape, strides)
    return _finish(tensor, kind, grad)


def _tensor_from(
    array: NDArray[Any], axes: list[int], shape: Any, kind: type, dtype: Any, grad: bool
) -> Any:
    return _finish(_as_torch(array).view(dtype).permute(axes).expand(shape).detach(), kind, grad)
