"""Waiting for many things at once, on a thread or by a descriptor."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from typing import TypeVar

from .. import _core
from .._asyncio.event_loop import Source
from .._base.errors import ClosedError, check_count
from .._base.mixins import Closing

_LOOK_FOR_CLOSED = 0.1


_Source = TypeVar("_Source", bound=Source)


def _inside(source: Source) -> _core.Source:
    if not hasattr(source, "_source"):
        raise TypeError(
            f"{source!r} cannot be waited for. "
            "Give a Consumer, Subscriber, Producer, Broadcaster, Server, Future or Stream."
        )
    return source._source()


class WaitSet(_core.WaitSet, Closing):
    """Waits for any of many sources in one pool, at a cost by the number that are ready.

    A source is a Consumer, Subscriber, Producer, Broadcaster, Server, Future or Stream. It is ready
    while its blocking verb would not wait. Another process may get there first, so call that verb
    with `timeout=0`. Threads may share the set.
    """

    def add(self, source: Source, key: int) -> None:
        """Adds a source under a key. The source leaves the set when it is closed or dropped.

        A key in use, or a source of another pool, raises InvalidArgumentError.
        """
        check_count("key", key)
        self._add(_inside(source), key)


def wait(sources: Iterable[_Source], timeout: float | None = None) -> list[_Source]:
    """Waits until a source is ready or closed, and returns all that are, in the order given.

    The list is empty if the time runs out. To wait for the same ones often, use a WaitSet.
    """
    listed = list(sources)
    end = time.monotonic() + (math.inf if timeout is None else timeout)
    waiting: WaitSet | None = None
    ready: set[int] = set()
    for key, source in enumerate(listed):
        try:
            waiting = waiting or WaitSet(_inside(source))
            waiting.add(source, key)
        except ClosedError:
            ready.add(key)
    while waiting is not None:
        left = 0.0 if ready else end - time.monotonic()
        ready.update(waiting.wait(min(left, _LOOK_FOR_CLOSED)))
        ready.update(key for key, each in enumerate(listed) if getattr(each, "closed", False))
        if ready or left <= 0:
            break
    return [listed[key] for key in sorted(ready)]
