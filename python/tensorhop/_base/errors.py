"""One exception for each of the library's error codes, each also the nearest built-in one."""

from __future__ import annotations

import builtins
import concurrent.futures
import enum
from typing import Any, ClassVar


class Errc(enum.IntEnum):
    """Why an operation failed. The values are those of C++."""

    invalid_argument = 1
    type_mismatch = 2
    not_found = 3
    already_exists = 4
    incompatible = 5
    limit_exceeded = 6
    out_of_memory = 7
    stale_handle = 8
    corrupt = 9
    closed = 10
    peer_lost = 11
    timeout = 12
    cancelled = 13
    overloaded = 14
    remote = 15
    forked = 16


class Error(Exception):
    """The base of all that the library raises."""

    code: ClassVar[Errc] = Errc.remote
    is_remote: bool = False
    """Whether it was raised in a server's handler."""


class InvalidArgumentError(Error, ValueError):
    code = Errc.invalid_argument


class TypeMismatchError(Error, TypeError):
    code = Errc.type_mismatch


class NotFoundError(Error, LookupError):
    code = Errc.not_found


class AlreadyExistsError(Error, FileExistsError):
    code = Errc.already_exists


class IncompatibleError(Error, ValueError):
    code = Errc.incompatible


class LimitExceededError(Error, ValueError):
    code = Errc.limit_exceeded


class OutOfMemoryError(Error, MemoryError):
    code = Errc.out_of_memory


class StaleHandleError(Error, LookupError):
    code = Errc.stale_handle


class CorruptError(Error, RuntimeError):
    code = Errc.corrupt


class ClosedError(Error, ValueError):
    code = Errc.closed


class PeerLostError(Error, ConnectionError):
    code = Errc.peer_lost


class TimeoutError(Error, builtins.TimeoutError):
    code = Errc.timeout


class CancelledError(Error, concurrent.futures.CancelledError):
    code = Errc.cancelled


class OverloadedError(Error, RuntimeError):
    code = Errc.overloaded


class RemoteError(Error, RuntimeError):
    code = Errc.remote


class ForkedError(Error, RuntimeError):
    code = Errc.forked


_BY_CODE = {int(kind.code): kind for kind in Error.__subclasses__()}
for _kind in (Errc, Error, *_BY_CODE.values()):
    _kind.__module__ = "tensorhop"


def from_native(code: int, text: str, is_remote: bool) -> Error:
    error = _BY_CODE.get(code, RemoteError)(text)
    error.is_remote = is_remote
    return error


def check_count(name: str, count: Any) -> int:
    """For an option that is unsigned in C++."""
    if not hasattr(count, "__index__"):
        raise TypeMismatchError(f"`{name}` is {count!r}. Give an int.")
    if not 0 <= count < 2**63:
        raise InvalidArgumentError(f"`{name}` is {count}. Give 0 or more, and under 2**63.")
    return int(count)
