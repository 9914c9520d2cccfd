"""Waits that a KeyboardInterrupt can end at any moment.

Those of `threading` are written in Python, so an interrupt can leave their lock held, or make them
release it twice. Python raises one only after a call, or at the start of a function or of a loop's
turn. So statements with none of those between them happen together or not at all.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import multiprocessing.pool
import queue
import threading
import time
from collections.abc import Iterator
from typing import Any

from .._base.signals import SIGNAL_POLL


def end_of(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout


def _slice(end: float | None) -> float:
    return SIGNAL_POLL if end is None else min(SIGNAL_POLL, end - time.monotonic())


class Flag:
    """A threading.Event that one thread sets, and nobody clears."""

    def __init__(self) -> None:
        self._is_set = False
        self._gate = threading.Lock()
        self._gate.acquire()

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        if not self._is_set:
            self._is_set = True
            self._gate.release()

    def wait(self, timeout: float | None = None) -> bool:
        end = end_of(timeout)
        while not self._is_set and (pause := _slice(end)) > 0:
            if self._gate.acquire(timeout=pause):
                self._gate.release()
        return self._is_set


class Bell:
    """Tells a reader to look again."""

    def __init__(self) -> None:
        self._rings: queue.SimpleQueue[None] = queue.SimpleQueue()

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    def wait(self, end: float | None, longest: float = SIGNAL_POLL) -> None:
        """It may return early. Once the end has passed, it raises multiprocessing.TimeoutError."""
        pause = min(longest, _slice(end))
        if pause <= 0:
            raise multiprocessing.TimeoutError
        with contextlib.suppress(queue.Empty):
            self._rings.get(timeout=pause)


class _Outcomes:
    """The reader's side of the standard iterators, without their Condition."""

    _items: collections.deque[tuple[bool, Any]]
    _index: int
    _length: int | None

    def __init__(self, pool: Any) -> None:
        self._bell = Bell()
        super().__init__(pool)  # type: ignore[call-arg]
        self._taking = iter(self._items.popleft, None)

    def next(self, timeout: float | None = None) -> Any:
        """Raises multiprocessing.TimeoutError if no result comes in time. Ctrl-C loses none."""
        end = end_of(timeout)
        while True:
            is_complete = self._index == self._length
            try:
                for outcome in self._taking:  # noqa: B007 - unlike a call, this cannot lose it
                    break
            except IndexError:
                pass
            else:
                break
            if is_complete:
                self._pool = None
                raise StopIteration
            self._bell.wait(end)
        if outcome[0]:
            return outcome[1]
        raise outcome[1]

    __next__ = next

    def _set(self, number: int, outcome: object) -> None:
        super()._set(number, outcome)  # type: ignore[misc]
        self._bell.ring()

    def _set_length(self, length: int) -> None:
        super()._set_length(length)  # type: ignore[misc]
        self._bell.ring()


class InOrder(_Outcomes, multiprocessing.pool.IMapIterator):  # type: ignore[type-arg]
    """The iterator of Pool.imap()."""


class AsTheyCome(_Outcomes, multiprocessing.pool.IMapUnorderedIterator):  # type: ignore[type-arg]
    """The iterator of Pool.imap_unordered()."""


def items_of(chunks: Iterator[list[Any]]) -> Iterator[Any]:
    """A generator would take an interrupt for its end.

    Here each chunk is followed by an iterator that is empty, but first lines up the next chunk.
    """
    lined_up: collections.deque[Any] = collections.deque()

    def refill(_: None) -> None:
        nonlocal lined_up
        if not lined_up:
            again = map(refill, itertools.repeat(None))
            for chunk in chunks:
                lined_up += chunk, again
                break
            else:
                lined_up += (None,)
        raise StopIteration

    lined_up.append(map(refill, itertools.repeat(None)))
    return _Items.from_iterable(iter(lined_up.popleft, None))


class _Items(itertools.chain):  # type: ignore[type-arg]
    def close(self) -> None:
        """The standard one is a generator, which programs close."""
