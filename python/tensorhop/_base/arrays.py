"""The conversions that the extension leaves to Python: all but Tensors and plain NumPy arrays."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from .errors import InvalidArgumentError, TypeMismatchError

if TYPE_CHECKING:
    from numpy.typing import NDArray

# In the order of C++'s DType.
DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64"),
    *("complex64", "complex128", "string"),
)
_NOT_IN_NUMPY = ("float8_e4m3fn", "float8_e5m2", "bfloat16")
_NOT_IN_OLD_DLPACK = ("float8_e4m3fn", "float8_e5m2", "bool")

# The extension looks here before it calls dtype_code().
dtype_codes: dict[object, int] = {name: code for code, name in enumerate(DTYPES)} | {"boolean": 0}


def _refuse_dtype(what: str) -> NoReturn:
    raise TypeMismatchError(f"{what}, which no tensor has. Use one of: {', '.join(DTYPES)}.")


def dtype_code(dtype: Any) -> int:
    if type(dtype).__module__ == "torch":
        name = str(dtype).removeprefix("torch.")
    else:
        try:
            described = np.dtype(dtype)
        except TypeError:
            _refuse_dtype(f"the dtype is {dtype!r}")
        name = described.name if described.isnative else described.str
        name = "string" if described.kind in "SUT" else name
    if name not in DTYPES:
        _refuse_dtype(f"the dtype is {name}")
    dtype_codes[dtype] = DTYPES.index(name)
    return dtype_codes[dtype]


def items_of(message: object, label: str) -> list[tuple[object, object]]:
    if not isinstance(message, Mapping):
        raise TypeMismatchError(
            f"{label} takes a dict of arrays, not {type(message).__name__}. "
            "Wrap it in one, or open it with `Tensor` for its type."
        )
    return list(message.items())


def simplify(value: Any, name: str) -> tuple[object, object]:
    """Returns a NumPy array or a DLPack capsule, with the dtype of its bits if that differs from
    its own; or a list of bytes, with its shape. It copies no array."""
    what = f'"{name}"' if name else "the array"
    if type(value).__name__ == "PyCapsule":
        return value, None
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return _simplify_torch(torch, value, what)
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        try:
            return value.__dlpack__(max_version=(1, 1)), None
        except TypeError:  # it predates DLPack 1.0
            return value.__dlpack__(), None
    if isinstance(value, Mapping):  # NumPy would take its keys
        raise TypeMismatchError(f"{what} is a mapping. Only a whole message can be a dict.")
    if isinstance(value, np.ma.MaskedArray):
        raise TypeMismatchError(f"{what} has a mask, which would be lost. Send its filled().")

    array = _as_array(value, what)
    if array.dtype.kind in "OSUT":
        return [_encode(item, what) for item in array.flat], array.shape
    if array.dtype.name in _NOT_IN_NUMPY:
        return array.view(f"{array.dtype.str[0]}u{array.itemsize}"), array.dtype.name
    if array.dtype.name not in DTYPES:
        _refuse_dtype(f"{what} has the dtype {array.dtype}")
    return array, None


def _as_array(value: Any, what: str) -> NDArray[Any]:
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    try:
        # NumPy's own strings would drop trailing NULs, and turn numbers among them into text.
        array = np.asarray(value, object if isinstance(first, str | bytes) else None)
        listed = isinstance(value, list | tuple)
        return np.asarray(value, object) if listed and array.dtype.kind in "SU" else array
    except ValueError as error:
        raise InvalidArgumentError(f"{what} cannot be made into a tensor: {error}") from error


def _encode(item: object, what: str) -> bytes:
    if isinstance(item, str):
        return item.encode(errors="surrogateescape")
    if isinstance(item, bytes):
        return item
    raise TypeMismatchError(
        f"{what} holds an object of type {type(item).__name__}, and a tensor holds only numbers of "
        "one dtype, or strings. Convert it with astype(), or send a dict of arrays."
    )


def _simplify_torch(torch: Any, tensor: Any, what: str) -> tuple[object, object]:
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype not in DTYPES:
        _refuse_dtype(f"{what} has the dtype {tensor.dtype}")
    if tensor.layout != torch.strided:
        raise TypeMismatchError(f"{what} has the layout {tensor.layout}. Send its to_dense().")
    if tensor.device.type != "cpu":
        raise InvalidArgumentError(f"{what} is on the device {tensor.device}. Send its cpu().")
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if dtype in _NOT_IN_OLD_DLPACK:
        tensor = tensor.view(torch.uint8)
    return torch.utils.dlpack.to_dlpack(tensor), dtype


def same(value: object) -> object:
    return value


def copy_of(array: Any) -> Any:
    return array.copy("K") if isinstance(array, np.ndarray) else array.clone()


def is_sole_user(value: Any) -> bool:
    """Whether it is a PyTorch tensor, and no other has its storage."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return False
    storage = value.untyped_storage()  # This object is a user too.
    return bool(torch._C._storage_Use_Count(storage._cdata) == 2)


def revoke(value: Any) -> None:
    """Takes its elements from a PyTorch tensor that has been moved. Any use of it then raises."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor) and type(value) is not _moved_class():
        value.data = torch.empty(0, dtype=value.dtype, device="cpu")
        value.__class__ = _moved_class()


@functools.cache
def _moved_class() -> type:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise InvalidArgumentError(
            "this tensor was handed over by tensorhop.move(), so its contents are the receiver's. "
            "To keep it, or to send it more than once, send it without move()."
        )

    members = {"__torch_function__": classmethod(refuse), "__repr__": lambda _: "<moved tensor>"}
    return type("MovedTensor", (sys.modules["torch"].Tensor,), members)


def strings_of(tensor: Any) -> NDArray[Any]:
    return np.array(tensor._strings(False), object).reshape(tensor.shape)


def narrow_float(name: str) -> np.dtype[Any]:
    try:
        import ml_dtypes
    except ImportError as error:
        raise TypeMismatchError(
            f"NumPy has no {name}. Install ml_dtypes, or use Tensor.torch()."
        ) from error
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


class _TensorMethods:
    """The methods of Tensor that are written in Python. _core.pyi describes them."""

    def torch(self: Any) -> Any:
        import torch

        tensor = self.clone() if min(self.strides, default=0) < 0 else self
        as_bits = tensor.dtype in _NOT_IN_OLD_DLPACK
        result = torch.from_dlpack(tensor._capsule_for_torch(as_bits))
        return result.view(getattr(torch, tensor.dtype)) if as_bits else result

    def tolist(self: Any, *, bytes: bool = False) -> Any:
        if bytes and self.dtype == "string":
            return np.array(self._strings(True), object).reshape(self.shape).tolist()
        return self.numpy().tolist()

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> Any:
        array = self.numpy()
        converts = self.dtype == "string" or (dtype is not None and array.dtype != dtype)
        if copy is False and converts:
            raise InvalidArgumentError(f"{self!r} cannot become that array without a copy.")
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    def __repr__(self: Any) -> str:
        name = f"{self.name!r} " if self.name else ""
        notes = "" if self.device == "cpu" else f" on {self.device}"
        notes += "" if self.is_contiguous else f", strides {self.strides}"
        notes += "" if self.writable else ", read-only"
        return f"<tensorhop.Tensor {name}{self.dtype}{list(self.shape)}{notes}>"

    def __reduce__(self: Any) -> NoReturn:
        raise TypeError(
            f"{self!r} cannot be pickled. Send it through a channel, or pickle its numpy()."
        )


def add_methods(tensor_class: type) -> None:
    for name, method in vars(_TensorMethods).items():
        if callable(method):
            setattr(tensor_class, name, method)


def do_nothing() -> None:
    """A wait calls this, so that a free-threaded interpreter frees what other threads dropped."""
