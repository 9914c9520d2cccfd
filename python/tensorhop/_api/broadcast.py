from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, overload

from .. import _core
from .._asyncio.event_loop import Condition
from .._base.errors import InvalidArgumentError, TimeoutError, check_count
from .._core import Tensor
from .ends import Receiver, Sender
from .messages import Bundle, Kind
from .pool import Pool

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Message = TypeVar("_Message")
WhenFull = Literal["block", "drop_oldest"]


class Broadcaster(Sender):
    """Sends each message to every subscriber of a topic, or to none. Threads may share it.

    Only close() ends the stream. A `with` block does that unless it raises, so that a failure never
    looks like the end.

    - `message`: what the topic carries, as for a Producer.
    - `history`: how many earlier messages a new subscriber gets. A topic keeps the most that is
      asked for.
    - `broadcasters`: how many must close to end the stream, as `producers` is for a channel.
    """

    def __init__(
        self,
        pool: Pool,
        topic: str,
        message: Kind = Tensor,
        *,
        history: int = 0,
        broadcasters: int | None = None,
    ) -> None:
        super().__init__(pool, topic, message, True, locals())

    def subscribers(self) -> int:
        """How many subscribers the topic has now."""
        return self._subscribers()

    def wait_for_subscribers(self, count: int, timeout: float | None = None) -> None:
        """Waits until the topic has at least this many subscribers."""
        check_count("count", count)
        if not self._wait_for_subscribers(count, timeout):
            raise TimeoutError(
                f"{self._label} has {self.subscribers()} of {count} subscribers after {timeout} s. "
                "Start the others, or raise the timeout."
            )

    async def wait_for_subscribers_async(self, count: int, timeout: float | None = None) -> None:
        """Like wait_for_subscribers(), for a coroutine."""
        check_count("count", count)
        audience = self._audience(count)

        def find() -> _core.Source:
            self._source()  # It raises if this end is closed.
            return audience

        await self._awaiter.take(
            Condition(find, self),
            lambda: self.wait_for_subscribers(count, 0.0),
            timeout,
            f"audience of {count} subscribers",
        )


class _SubscribeOptions(TypedDict, total=False):
    depth: int
    when_full: WhenFull


class Subscriber(Receiver[_Message]):
    """Gets every message of a topic from now on, read-only. Iterating receives until the end.

    When it is `depth` messages behind, a send waits for it, or with `when_full="drop_oldest"`
    drops its oldest one. Threads may share it.
    """

    @overload
    def __init__(
        self: Subscriber[Tensor],
        pool: Pool,
        topic: str,
        message: type[Tensor] = ...,
        **options: Unpack[_SubscribeOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: Subscriber[Bundle],
        pool: Pool,
        topic: str,
        message: type[dict[Any, Any]],
        **options: Unpack[_SubscribeOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: Subscriber[Any],
        pool: Pool,
        topic: str,
        message: type[object],
        **options: Unpack[_SubscribeOptions],
    ) -> None: ...
    def __init__(
        self,
        pool: Pool,
        topic: str,
        message: Kind = Tensor,
        *,
        depth: int = 64,
        when_full: WhenFull = "block",
    ) -> None:
        if when_full not in ("block", "drop_oldest"):
            raise InvalidArgumentError(
                f'`when_full` is {when_full!r}. Give "block" or "drop_oldest".'
            )
        super().__init__(pool, topic, message, True, locals())

    def missed(self) -> int:
        """How many messages have been dropped for it so far."""
        return self._missed()
