from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, overload

from .. import _core
from .._base.errors import TypeMismatchError
from .._core import Tensor
from .ends import Receiver, Sender
from .messages import Bundle, Kind, conversion_of
from .pool import Pool

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Message = TypeVar("_Message")


class Producer(Sender):
    """The sending end of a named channel, which it opens or creates. Threads may share it.

    Only close() ends the stream. A `with` block does that unless it raises, so that a failure never
    looks like the end.

    - `message`: what the channel carries. `Tensor` is one array, `dict` is a dict of arrays, and
      `object` is any value that can be pickled. Another type than the channel's raises
      TypeMismatchError.
    - `depth`: how many messages it holds. It is 64, unless some end sets it before the first send.
    - `producers`: how many must close to end the stream. It is 1, unless some end sets it before
      the first close().
    - `spin`: how long this end spins before it sleeps. By default it adapts.
    - `temporary`: the channel goes, with its messages, when its last end does.

    A `depth` or `producers` of None adopts the channel's. Two explicit values that differ raise
    IncompatibleError.
    """

    def __init__(
        self,
        pool: Pool,
        name: str,
        message: Kind = Tensor,
        *,
        depth: int | None = None,
        producers: int | None = None,
        spin: float | None = None,
        temporary: bool = False,
    ) -> None:
        super().__init__(pool, name, message, False, locals())

    def size(self) -> int:
        """How many messages are queued."""
        return self._size()

    def expect_replacement(self) -> None:
        """After PeerLostError: sends wait for another consumer, and do not raise again."""
        self._expect_replacement()


class _ChannelOptions(TypedDict, total=False):
    depth: int | None
    producers: int | None
    spin: float | None
    temporary: bool


class Consumer(Receiver[_Message]):
    """The receiving end of a named channel. Each message goes to one consumer.

    The arguments are those of a Producer. Threads may share it. `for` and `async for` receive until
    the stream ends.
    """

    @overload
    def __init__(
        self: Consumer[Tensor],
        pool: Pool,
        name: str,
        message: type[Tensor] = ...,
        **options: Unpack[_ChannelOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: Consumer[Bundle],
        pool: Pool,
        name: str,
        message: type[dict[Any, Any]],
        **options: Unpack[_ChannelOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: Consumer[Any],
        pool: Pool,
        name: str,
        message: type[object],
        **options: Unpack[_ChannelOptions],
    ) -> None: ...
    def __init__(
        self,
        pool: Pool,
        name: str,
        message: Kind = Tensor,
        *,
        depth: int | None = None,
        producers: int | None = None,
        spin: float | None = None,
        temporary: bool = False,
    ) -> None:
        super().__init__(pool, name, message, False, locals())


def publish(pool: Pool, name: str, message: object, *, kind: Kind | None = None) -> None:
    """Keeps a message under a name, in the place of any earlier one.

    It is an array, or a dict of them, unless `kind` is `object`.
    """
    conversion = conversion_of(kind or (dict if isinstance(message, Mapping) else Tensor))
    _core.publish(pool, name, conversion.encode(message), conversion.is_dict)


@overload
def lookup(pool: Pool, name: str, message: type[Tensor]) -> Tensor: ...
@overload
def lookup(pool: Pool, name: str, message: type[dict[Any, Any]]) -> Bundle: ...
@overload
def lookup(pool: Pool, name: str, message: type[object] | None = None) -> Any: ...
def lookup(pool: Pool, name: str, message: Kind | None = None) -> Any:
    """What is published under a name, read-only. It is of any kind unless `message` says.

    It raises NotFoundError or TypeMismatchError.
    """
    if message is None:
        with contextlib.suppress(TypeMismatchError):
            return _core.lookup(pool, name, False)
    conversion = conversion_of(message or object)
    return conversion.decode(_core.lookup(pool, name, conversion.is_dict))
