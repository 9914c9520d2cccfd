"""The loops that the measured processes run, written once for every contender."""

from __future__ import annotations

import time
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.int64]
DTYPE = np.dtype(np.int64)


class End(Protocol):
    """One side. It sends on the lane of its own number and receives on the other."""

    def blank(self) -> Array:
        """An array to write a message in, in the contender's shared memory if it has any."""

    def send_blank(self, array: Array, /) -> None:
        """Sends what blank() has just returned."""

    def send_ordinary(self, array: Array, /) -> None:
        """Sends an array that lies in this process's own memory."""

    def receive(self) -> Array:
        """The next message, which is valid until the next call."""


class Link(Protocol):
    """What the two sides share. It is made before they are forked."""

    def open(self, side: int) -> End: ...


class WrongResult(Exception):
    pass


class Player:
    """A message has its sequence number in its first and last element. The receiver checks those,
    and reads all of a message that came from an ordinary array."""

    def __init__(self, end: End, side: int, length: int, ordinary: bool) -> None:
        self._end = end
        self._leads = side == 0
        self._length = length
        self._ordinary = np.zeros(length, DTYPE) if ordinary else None
        self._trips = 0

    def check_whole(self) -> None:
        """An untimed trip, in which every element is written and checked."""
        if self._leads:
            self._send_whole(1)
            self._receive_whole(2)
        else:
            self._receive_whole(1)
            self._send_whole(2)

    def play(self, count: int, margin: int) -> float:
        """The seconds that `count` trips take, after `margin` untimed ones."""
        self._run(margin)
        begin = time.perf_counter()
        self._run(count)
        return time.perf_counter() - begin

    def _run(self, count: int) -> None:
        send = self._send_shared if self._ordinary is None else self._send_ordinary
        receive = self._receive if self._ordinary is None else self._receive_and_read
        first, second = (send, receive) if self._leads else (receive, send)
        for stamp in range(self._trips + 1, self._trips + count + 1):
            first(stamp)
            second(stamp)
        self._trips += count

    def _send_shared(self, stamp: int) -> None:
        array = self._end.blank()
        array[0] = array[-1] = stamp
        self._end.send_blank(array)

    def _send_ordinary(self, stamp: int) -> None:
        array = self._ordinary
        assert array is not None
        array[0] = array[-1] = stamp
        self._end.send_ordinary(array)

    def _receive(self, stamp: int) -> None:
        array = self._end.receive()
        if len(array) != self._length or array.item(0) != stamp or array.item(-1) != stamp:
            raise WrongResult(f"expected message {stamp} of {self._length} elements, got {array!r}")

    def _receive_and_read(self, stamp: int) -> None:
        """The body is what check_whole() left, in which no element is above zero."""
        array = self._end.receive()
        if len(array) != self._length or array.item(-1) != stamp or array.max() != stamp:
            raise WrongResult(f"expected message {stamp} of {self._length} elements, got {array!r}")

    def _pattern(self, step: int) -> Array:
        return np.arange(0, -step * self._length, -step, dtype=DTYPE)

    def _send_whole(self, step: int) -> None:
        if self._ordinary is None:
            array = self._end.blank()
            array[:] = self._pattern(step)
            self._end.send_blank(array)
        else:
            self._ordinary[:] = self._pattern(step)
            self._end.send_ordinary(self._ordinary)

    def _receive_whole(self, step: int) -> None:
        array = self._end.receive()
        if array.dtype != DTYPE or not np.array_equal(array, self._pattern(step)):
            raise WrongResult(f"the body of a message is damaged: {array!r}")
