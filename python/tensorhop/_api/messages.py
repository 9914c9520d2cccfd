"""The kinds of message, and how each is given to the extension and taken from it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, get_origin

from .._base.errors import TypeMismatchError
from .._core import Tensor
from .._pickling import objects

if TYPE_CHECKING:
    from collections.abc import Callable

Bundle = dict[str, Tensor]
"""What arrives for C++'s Bundle."""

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


def is_dict(kind: object) -> bool:
    return conversion_of(kind).is_dict


def kind_name(kind: object) -> str:
    return conversion_of(kind).name
