"""One exception for each of the library's error codes, each also the nearest built-in one."""

from __future__ import annotations

import builtins
import concurrent.futures
import enum
from typing import Any, ClassVar


class Errc(enum.IntEnum):
    """Why an operation failed. The values are those of C++.

    Each has an exception, which says what it means: `peer_lost` is the `code` of PeerLostError.
    """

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
    """The base of all that the library raises. Its text names the object, and the way out."""

    code: ClassVar[Errc] = Errc.remote
    """Why the operation failed."""
    is_remote: bool = False
    """Whether it was raised in a server's handler."""


class InvalidArgumentError(Error, ValueError):
    """An argument makes no sense, or the tensor is read-only or has been handed over."""

    code = Errc.invalid_argument


class TypeMismatchError(Error, TypeError):
    """The dtype or the message's type is not the one in use, or no tensor can hold the value."""

    code = Errc.type_mismatch


class NotFoundError(Error, LookupError):
    """There is no such pool, publication, tensor or program."""

    code = Errc.not_found


class AlreadyExistsError(Error, FileExistsError):
    """A live pool or a foreign file has that name."""

    code = Errc.already_exists


class IncompatibleError(Error, ValueError):
    """The file is no pool of this version, it is more open than was asked, or options disagree."""

    code = Errc.incompatible


class LimitExceededError(Error, ValueError):
    """A limit of the library or of the system was reached."""

    code = Errc.limit_exceeded


class OutOfMemoryError(Error, MemoryError):
    """The pool, its folder or the system has no room."""

    code = Errc.out_of_memory


class StaleHandleError(Error, LookupError):
    """Nobody holds that buffer any more."""

    code = Errc.stale_handle


class CorruptError(Error, RuntimeError):
    """Shared memory failed a check."""

    code = Errc.corrupt


class ClosedError(Error, ValueError):
    """The object is closed, its stream has ended, or its channel, service or cache was removed."""

    code = Errc.closed


class PeerLostError(Error, ConnectionError):
    """The other end died or left, or a worker failed."""

    code = Errc.peer_lost


class TimeoutError(Error, builtins.TimeoutError):
    """A wait or a call ran out of time, or a stopped process holds a lock."""

    code = Errc.timeout


class CancelledError(Error, concurrent.futures.CancelledError):
    """The call was cancelled, or a stop was requested."""

    code = Errc.cancelled


class OverloadedError(Error, RuntimeError):
    """The service has `max_queue` calls waiting, or a server refused the call for lack of room."""

    code = Errc.overloaded


class RemoteError(Error, RuntimeError):
    """A handler raised something other than an Error, or dropped the call."""

    code = Errc.remote


class ForkedError(Error, RuntimeError):
    """The object was inherited through fork. Make another in this process."""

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
