"""The kinds of message, how each is converted for the extension, and how one is handed over."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, get_origin

import numpy as np

from .._base.errors import TypeMismatchError
from .._core import Marked, Tensor
from .._pickling import objects

Bundle = dict[str, Tensor]
"""What arrives for a dict of arrays, which is a Bundle in C++."""

Kind = type[Tensor] | type[dict[Any, Any]] | type[object]


class Conversion(NamedTuple):
    """The extension knows arrays and dicts of them. Any other value travels as such a dict."""

    name: str
    is_dict: bool
    encode: Callable[[object], object] = lambda message: message
    decode: Callable[[Any], Any] = lambda message: message
    """Its result may be None, so look for the end of a stream first."""


_CONVERSIONS: dict[object, Conversion] = {
    Tensor: Conversion("Tensor", False),
    dict: Conversion("dict", True),
    object: Conversion("object", True, objects.encode, objects.decode),
}


def conversion_of(kind: object) -> Conversion:
    plain = get_origin(kind) or kind
    if not isinstance(plain, type) or plain not in _CONVERSIONS:
        raise TypeMismatchError(
            f"a message's type is tensorhop.Tensor or dict, or object for any value, not {kind!r}."
        )
    return _CONVERSIONS[plain]


def move(value: object) -> Any:
    """Marks an array, or each in a dict, list or tuple, to be handed over with its message.

    The receiver may then write to it in place. Once it is sent, writing to it or sending it again
    raises, and its contents are no longer the sender's. A send that fails leaves it as it was.
    """
    torch = sys.modules.get("torch")
    if isinstance(value, np.ndarray | Tensor) or (torch and isinstance(value, torch.Tensor)):
        return Marked(value, value, True)
    if isinstance(value, dict):
        marked = copy.copy(value)
        for key, item in value.items():
            marked[key] = move(item)
        return marked
    if type(value) is list or type(value) is tuple:
        return type(value)(map(move, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(move, value))
    return value
