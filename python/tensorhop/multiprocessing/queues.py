"""The queues of `multiprocessing`, with arrays in shared memory."""

from __future__ import annotations

import multiprocessing.context
import multiprocessing.queues
import multiprocessing.reduction
import multiprocessing.util
import queue
import sys
import threading
import time
from typing import Any

from .._stand_ins import loading
from .._stand_ins.lines import Line
from .._stand_ins.stores import pool_of, store_for
from .._stand_ins.values import Pickled

__all__ = ["JoinableQueue", "Queue", "SimpleQueue"]

_SIMPLE_QUEUE_BYTES = 8 << 20  # Past this a put waits, as it does for a full pipe.
_UNLIMITED = 2**31 - 1
_PARENT_POLL = 0.5


class _End:
    """A standard queue's `_reader` and `_writer` are the ends of a pipe, and programs use them."""

    def __init__(self, line: Line) -> None:
        self._open_line: Line | None = line

    @property
    def line(self) -> Line:
        if self._open_line is None:
            raise OSError("handle is closed")
        return self._open_line

    @property
    def closed(self) -> bool:
        return self._open_line is None

    def close(self) -> None:
        self._open_line = None


class _Writer(_End):
    readable, writable = False, True

    def send(self, obj: Any) -> None:
        self._send(self.line.pack(obj))

    def send_bytes(self, buf: Any) -> None:
        self._send(Pickled(bytes(buf), []))

    def _send(self, pickled: Pickled) -> None:
        line = self.line
        line.send(pickled)
        line.flush()


class _Reader(_End):
    readable, writable = True, False

    def __init__(self, line: Line, writer: _Writer) -> None:
        super().__init__(line)
        self._writer = writer
        self.lock = threading.Lock()
        self._polled: list[Pickled] = []

    def fileno(self) -> int:
        return self.line.mailbox.fileno()

    def poll(self, timeout: float | None = 0.0) -> bool:
        """Whoever has `_rlock` expects that nobody else takes the message, so this takes it."""
        if not self._polled and self.lock.locked() and (pickled := self.take(timeout)):
            self._polled.append(pickled)
        if self._polled or self.lock.locked():
            return bool(self._polled)
        return self.line.mailbox.wait(False, timeout)

    def recv(self) -> Any:
        return self.take(None).open()

    def recv_bytes(self) -> bytes:
        pickled = self.take(None)
        if not pickled.parts:
            return bytes(pickled.data)
        return bytes(multiprocessing.reduction.ForkingPickler.dumps(pickled.open()))

    def take(self, timeout: float | None) -> Any:
        """A child that has closed its `_writer` expects EOFError when its parent dies."""
        if self._polled:
            return self._polled.pop()
        parent = multiprocessing.parent_process() if self._writer._open_line is None else None
        if timeout is not None or parent is None:
            found = (self._open_line or self.line).mailbox.get(timeout, None)
            return found and Pickled(found[1], found[2])
        while (message := self.line.receive(_PARENT_POLL)) is None:
            if not parent.is_alive():
                raise EOFError
        return message[1]


class _Base:
    def _open(self, line: Line) -> None:
        self._writer = _Writer(line)
        self._reader = _Reader(line, self._writer)
        self._rlock, self._wlock, self._poll = (
            self._reader.lock,
            threading.Lock(),
            self._reader.poll,
        )

    @property
    def _line(self) -> Line:
        return self._writer._open_line or self._reader.line

    def empty(self) -> bool:
        return not (self._reader.line.mailbox.size() or self._reader._polled)


class Queue(_Base, multiprocessing.queues.Queue):  # type: ignore[type-arg]
    """The standard queue, with arrays in shared memory. A killed process cannot block it.

    It has no feeder thread: when put() returns, the item is in the queue.
    """

    _thread, _buffer, _joincancelled = None, (), False

    def __init__(self, maxsize: int = 0, *, ctx: object = None) -> None:
        line = Line(store_for(pool_of(ctx)), type(self).__name__, max(maxsize, 0))
        Queue.__setstate__(self, (line, maxsize if maxsize > 0 else _UNLIMITED))

    def __getstate__(self) -> Any:
        multiprocessing.context.assert_spawning(self)
        return self._line, self._maxsize

    def __setstate__(self, state: Any) -> None:
        self._open(state[0])
        self._maxsize: int = state[1]
        self._reopen()
        multiprocessing.util.register_after_fork(self, Queue._reopen)

    def _reopen(self) -> None:
        self._closed = self._has_put = self._joincancelled = False
        if not self._writer.closed:
            self._writer.line.flush_at_exit(True)

    def put(self, obj: Any, block: bool = True, timeout: float | None = None) -> None:
        if self._closed:
            raise ValueError(f"Queue {self!r} is closed")
        line = self._writer._open_line or self._writer.line
        timeout = timeout if block else 0.0
        is_bounded = self._maxsize != _UNLIMITED
        if is_bounded:  # An item that has to wait takes no room meanwhile.
            started = time.monotonic()
            if not line.has_room(timeout):
                raise queue.Full
            if timeout:
                timeout -= time.monotonic() - started
        self._has_put = True
        try:
            if not is_bounded and loading.WORKER in sys.modules and loading.is_called_by_worker():
                return loading.put_batch(line, obj)
            pickled = line.pack(obj)
        except Exception as error:  # noqa: BLE001 - the standard feeder thread does the same
            self._on_queue_feeder_error(error, obj)  # type: ignore[attr-defined]
            return
        if not line.send(pickled, 0, timeout):
            raise queue.Full

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        if self._closed:
            raise ValueError(f"Queue {self!r} is closed")
        if loading.WORKER in sys.modules and loading.is_called_by_worker():
            loading.begin_turn(self._reader.line)
        pickled = self._reader.take(timeout if block else 0.0)
        if pickled is None:
            raise queue.Empty
        return pickled.open()

    def qsize(self) -> int:
        if self._reader.closed and self._writer.closed:
            return self._last_size
        return self._line.mailbox.size() + self._line.held()

    def full(self) -> bool:
        return self._maxsize <= self.qsize()

    _last_size = 0
    _unflushed: Line | None = None  # It had items that `ulimit -f` kept out, when it was closed.

    def close(self) -> None:
        self._closed = True
        if self._has_put:  # Only then does the standard one close its descriptors.
            self._last_size = self.qsize()
            if not self._writer.closed and self._writer.line.held():
                self._unflushed = self._writer.line
            self._reader.close()
            self._writer.close()

    def join_thread(self) -> None:
        assert self._closed, f"Queue {self!r} not closed"
        if self._unflushed is not None and not self._joincancelled:
            self._unflushed.flush()

    def cancel_join_thread(self) -> None:
        """An exit waits only for items that `ulimit -f` has kept out of the queue."""
        self._joincancelled = True
        if (line := self._writer._open_line or self._unflushed) is not None:
            line.flush_at_exit(False)

    def _terminate_broken(self) -> None:
        self.cancel_join_thread()
        self.close()


class JoinableQueue(Queue, multiprocessing.queues.JoinableQueue):  # type: ignore[type-arg]
    """The standard joinable queue, which carries its items as Queue does."""

    def _open(self, line: Line) -> None:
        super()._open(line)
        self._mailbox = line.mailbox  # join() and task_done() go on working after close().

    def task_done(self) -> None:
        if not self._mailbox.count_unfinished(False):
            raise ValueError("task_done() called too many times")

    def join(self) -> None:
        self._mailbox.join()


class SimpleQueue(_Base, multiprocessing.queues.SimpleQueue):  # type: ignore[type-arg]
    """The standard simple queue, which carries its items as Queue does."""

    def __init__(self, *, ctx: object = None) -> None:
        self._open(Line(store_for(pool_of(ctx)), type(self).__name__, 0, _SIMPLE_QUEUE_BYTES))

    def __getstate__(self) -> Any:
        multiprocessing.context.assert_spawning(self)
        return (self._line,)

    def __setstate__(self, state: Any) -> None:
        self._open(state[0])

    def put(self, obj: Any) -> None:
        self._writer.send(obj)

    def get(self) -> Any:
        return self._reader.recv()

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
