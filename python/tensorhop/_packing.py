"""Any picklable value as a message: its arrays travel as tensors, and the rest as a pickle."""

from __future__ import annotations

import io
import pickle
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from ._arrays import DTYPES
from ._core import Tensor

if TYPE_CHECKING:
    from ._messages import Bundle

_MAX_TENSORS = 1000  # a message holds a few more
_MAX_RANK = 8
_PLAIN = frozenset(np.dtype(name) for name in DTYPES if name in np.sctypeDict and "_" not in name)


def _is_plain(value: object) -> bool:
    return type(value) is np.ndarray and value.ndim <= _MAX_RANK and value.dtype in _PLAIN


def _is_plain_torch(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return (
        torch is not None
        and type(value) is torch.Tensor
        and value.device.type == "cpu"
        and value.layout == torch.strided
        and value.ndim <= _MAX_RANK
        and not value.requires_grad
        and str(value.dtype).removeprefix("torch.") in DTYPES
    )


def _placeholder(key: str, form: str) -> Any:
    raise AssertionError("_Unpickler stands in for this")


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.arrays: dict[str, object] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            form = "tensor"
        elif len(self.arrays) >= _MAX_TENSORS:
            return NotImplemented
        elif _is_plain(value):
            form = "numpy"
        elif _is_plain_torch(value):
            form = "torch"
        else:
            return NotImplemented
        key = str(len(self.arrays))
        self.arrays[key] = value
        return _placeholder, (key, form)


class _Unpickler(pickle.Unpickler):
    def __init__(self, message: Bundle) -> None:
        super().__init__(io.BytesIO(message["pickle"]))
        self.message = message

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) != (__name__, _placeholder.__name__):
            return super().find_class(module, name)
        message = self.message  # not self, whose memo would hold it in a cycle
        return lambda key, form: message[key] if form == "tensor" else getattr(message[key], form)()


def pack(value: object) -> dict[str, object]:
    if _is_plain(value):
        return {"array": value}
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(value)
    return {"pickle": file.getvalue(), **pickler.arrays}


def unpack(message: Bundle) -> Any:
    return message["array"].numpy() if "array" in message else _Unpickler(message).load()


_MARK = "tensorhop.object"


def encode(value: object) -> dict[str, object]:
    return {_MARK: b"", **pack(value)}


def decode(message: Bundle) -> Any:
    """A dict that was sent as a dict arrives as one."""
    return unpack(message) if _MARK in message else message
