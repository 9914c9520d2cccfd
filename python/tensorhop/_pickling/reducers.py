"""Pickles a value as `multiprocessing` does, but leaves its arrays to a subclass.

A PyTorch tensor is reduced to a NumPy view of its bytes, so a subclass sees only NumPy's arrays.
What it takes out of the pickle is a *part*, which stands there as an out-of-band buffer.
"""

from __future__ import annotations

import copyreg
import mmap
import pickle
import sys
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

Reduction = tuple[Any, ...]

_TOKEN = bytearray(1)
_SMALL_STORAGE = 4096
_MAP_NORESERVE = 0x4000
_BITS = {1: "i1", 2: "i2", 4: "i4", 8: "i8", 16: "c16"}
# PyTorch's dtypes that every version of `from_numpy` gives back.
_NUMPYS = {f"torch.{each.name}": each.str for each in map(np.dtype, "?Bbhilefd")}


def _is_inline(buffer: pickle.PickleBuffer) -> bool:
    return buffer.raw().obj is not _TOKEN


class Elements:
    """Shows the memory of a PyTorch storage to NumPy, and keeps that alive."""

    def __init__(self, owner: Any, address: int, dtype: str, shape: Any, strides: Any) -> None:
        self.owner, self.address = owner, address
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "typestr": dtype,
            "shape": shape,
            "strides": strides,
        }


def standard_table() -> dict[type, Any]:
    """The reducers that `multiprocessing` uses."""
    return {**copyreg.dispatch_table, **ForkingPickler._extra_reducers}  # type: ignore[attr-defined]


class Dialect:
    """How all but arrays is pickled. This one does it as `multiprocessing` does."""

    is_standard = True

    def pickler(self, file: Any, table: dict[type, Any], is_inline: Any) -> pickle.Pickler:
        pickler = pickle.Pickler(file, 5, buffer_callback=is_inline)
        pickler.dispatch_table = table
        return pickler

    def promise_for(self, array: NDArray[Any]) -> int:
        """Arrays that get the same number, other than 0, are taken to have the same elements."""
        return 0


class ArrayPickler:
    """Pickles one value at a time."""

    dialect = Dialect()
    keeps_shared_tensors = True
    """Whether a PyTorch tensor that is_shared() goes by PyTorch's reducer, and so stays shared."""
    is_standard = True
    """Whether tensors on a GPU, or within a graph, go by that reducer too, or are pickled."""

    def __init__(self) -> None:
        self.parts: list[Any] = []
        self.is_reusable = True
        """False once PyTorch has shared something, which only one receiver may then take."""
        self._storages: dict[int, _Views | None] = {}  # by address; None for one that went whole
        self._fillers: dict[
            int, Any
        ] = {}  # the tensors that stand for their storages, by their ids

    def dumper(self) -> Callable[..., list[list[Any]]]:
        """A function that pickles each of its arguments, in chunks.

        One pickle may refer to what is in those before it in the same call.
        """
        chunks: list[Any] = []
        table = standard_table()
        self.add_reducers(table)
        pickler = self.dialect.pickler(SimpleNamespace(write=chunks.append), table, _is_inline)

        def dump_each(*values: object) -> list[list[Any]]:
            pickles = []
            for value in values:
                pickler.dump(value)
                pickles.append(chunks.copy())
                chunks.clear()
            pickler.memo = {}  # Clearing it would take as long as it has ever been.
            if self._storages:
                self._storages, self._fillers = {}, {}
            return pickles

        return dump_each

    def add_reducers(self, table: dict[type, Any]) -> None:
        table.setdefault(np.ndarray, self.any_array)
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

    def any_array(self, array: NDArray[Any]) -> Any:
        dtype = array.dtype
        known = dtype.isbuiltin or dtype.kind in "biufcmMSUV"
        if dtype.hasobject or not dtype.itemsize or not known:
            return array.__reduce__()
        return self.array(array)

    def is_shared(self, array: NDArray[Any]) -> bool:
        """Whether an array may reach its receiver with no copy, and as the same memory."""
        return True

    def _by_torch(self, reducer: str, value: object) -> Any:
        self.is_reusable = False
        return getattr(sys.modules["torch"].multiprocessing.reductions, reducer)(value)

    def _torch_storage(self, storage: Any) -> Any:
        if id(storage) in self._fillers:
            return _storage_of, (self._fillers[id(storage)][0],)
        on_cpu = storage.device.type == "cpu"
        if (self.keeps_shared_tensors and storage.is_shared()) if on_cpu else self.is_standard:
            return self._by_torch("reduce_storage", storage)
        if not on_cpu or not storage.nbytes():
            return storage.__reduce__() if not on_cpu else (type(storage), ())
        address = storage.data_ptr()
        views, self._storages[address] = self._storages.get(address), None
        elements = Elements(storage, address, "u1", (storage.nbytes(),), None)
        return _storage_from, (np.asarray(elements), views)

    def _filler(self, torch: Any, tensor: Any) -> Reduction | None:
        """Most tensors are plain and fill their storages, so that an array says all about them."""
        dtype, storage = _NUMPYS.get(str(tensor.dtype)), tensor.untyped_storage()
        address, shape = storage.data_ptr(), tuple(tensor.shape)
        is_plain = dtype and type(tensor) is torch.Tensor and not tensor.requires_grad
        if (
            not (is_plain and 0 < storage.nbytes() == tensor.nbytes and tensor.is_contiguous())
            or 1 in shape  # The stride of such an axis may be anything.
            or tensor.is_neg()
            or address in self._storages
            or (self.keeps_shared_tensors and storage.is_shared())
        ):
            return None
        self._storages[address], self._fillers[id(storage)] = None, (tensor, storage)
        array = np.asarray(Elements(storage, address, str(dtype), shape, None))
        # What `multiprocessing` delivers cannot be resized either.
        return _from_numpy if self.is_standard else _as_torch, (array,)

    def _torch_tensor(self, tensor: Any) -> Any:
        torch = sys.modules["torch"]
        if not tensor.is_cpu or not tensor.is_leaf or tensor.is_quantized:
            if not self.is_standard or tensor.is_quantized:
                return tensor.__reduce_ex__(5)
            return self._by_torch("reduce_tensor", tensor)
        if tensor.layout is not torch.strided or tensor.is_nested:
            return torch.multiprocessing.reductions.reduce_tensor(tensor)
        if (reduction := self._filler(torch, tensor)) is not None:
            return reduction
        kind = (type(tensor), tensor.dtype, tensor.requires_grad)
        if tensor.is_conj() or tensor.is_neg():
            tensor = tensor.detach().resolve_conj().resolve_neg()
        storage, shape, strides = tensor.untyped_storage(), tuple(tensor.shape), tensor.stride()
        size, address = tensor.element_size(), storage.data_ptr()
        place = (tensor.storage_offset(), shape, strides)
        if (
            storage.nbytes() <= max(tensor.numel() * size, _SMALL_STORAGE)
            or self._storages.get(address, True) is None
            or (self.keeps_shared_tensors and storage.is_shared())
        ):
            return _tensor_on, (storage, *place, *kind)
        if not tensor.numel():
            return _tensor_on, (torch.UntypedStorage(), 0, shape, strides, *kind)
        # A slice leaves the rest of its storage behind.
        axes = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        extents = tuple(shape[axis] if strides[axis] else 1 for axis in axes)
        steps = tuple(strides[axis] * size for axis in axes)
        array = np.asarray(Elements(storage, tensor.data_ptr(), _BITS[size], extents, steps))
        if address not in self._storages:
            self._storages[address] = _Views(0 if self.is_shared(array) else storage.nbytes())
        back = sorted(range(len(axes)), key=axes.__getitem__)
        return _slice_from, (self._storages[address], array, steps, back, place, *kind)


class _Views:
    """The slices of one storage that have arrived.

    A lone one has a storage of its own size. When a second comes, or the whole storage, they move
    to their old places in one. What no slice covers of that takes no memory. Slices that are still
    the sender's memory have a `size` of 0, and move only to the whole.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.apart: list[tuple[Any, NDArray[Any], Any, Any]] = []
        self.together: list[tuple[Any, Any]] = []
        self.memory: NDArray[Any] | None = None
        self.storage: Any = None

    def __reduce__(self) -> Reduction:
        return _Views, (self.size,)

    def add(self, tensor: Any, array: NDArray[Any], steps: Any, place: Any) -> None:
        self.apart.append((tensor, array, steps, place))
        if self.size and len(self.apart) + len(self.together) > 1:
            self._join()

    def _join(self) -> None:
        if self.memory is None:
            pages = mmap.mmap(-1, self.size, mmap.MAP_PRIVATE | _MAP_NORESERVE)
            self.memory = np.frombuffer(pages, np.uint8)
            self.storage = _as_torch(self.memory).untyped_storage()
        for tensor, array, steps, place in self.apart:
            offset = place[0] * array.itemsize
            np.ndarray(array.shape, array.dtype, self.memory, offset, steps)[...] = array
            tensor.data = _on(self.storage, tensor.dtype, *place)
            self.together.append((tensor, place))
        self.apart.clear()

    def move_to(self, storage: Any) -> None:
        for tensor, *_, place in (*self.apart, *self.together):
            tensor.data = _on(storage, tensor.dtype, *place)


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


def _from_numpy(array: NDArray[Any]) -> Any:
    import torch

    return torch.from_numpy(array)


def _as_torch(array: NDArray[Any]) -> Any:
    tensor = _from_numpy(array)
    return tensor.clone() if array.flags.owndata else tensor  # A clone can be resized.


def _storage_from(array: NDArray[Any], views: _Views | None) -> Any:
    storage = _as_torch(array).untyped_storage()
    if views is not None:
        views.move_to(storage)
    return storage


def _storage_of(tensor: Any) -> Any:
    return tensor.untyped_storage()


def _finish(tensor: Any, kind: Any, requires_grad: bool) -> Any:
    if kind is not type(tensor):
        return kind(tensor, requires_grad)
    return tensor.requires_grad_() if requires_grad else tensor


def _on(storage: Any, dtype: Any, offset: int, shape: Any, strides: Any) -> Any:
    import torch

    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, offset, shape, strides)


def _tensor_on(
    storage: Any, offset: int, shape: Any, strides: Any, kind: type, dtype: Any, grad: bool
) -> Any:
    return _finish(_on(storage, dtype, offset, shape, strides), kind, grad)


def _slice_from(
    views: _Views, array: Any, steps: Any, axes: Any, place: Any, kind: type, dtype: Any, grad: bool
) -> Any:
    tensor = _finish(
        _as_torch(array).view(dtype).permute(axes).expand(place[1]).detach(), kind, grad
    )
    views.add(tensor, array, steps, place)
    return tensor
