"""Messages that `ulimit -f` keeps out of a mailbox's file.

They wait in their sender, as all do in a standard queue, until the log has emptied and starts
again. One that is too long even then goes through a pipe, and the log only says where.
"""

from __future__ import annotations

import collections
import contextlib
import multiprocessing.connection
import multiprocessing.util
import os
import threading
import time
from typing import Any

from .._core import Mailbox, Memory
from .values import Made, Packer, Pickled, load

PAUSE = 0.002


class Overflow:
    def __init__(self, mailbox: Mailbox, packer: Packer) -> None:
        self._mailbox, self._packer = mailbox, packer
        self.owner = os.getpid()
        self.waiting: collections.deque[tuple[int, Pickled]] = collections.deque()
        self.delays_exit = False
        self._lock = threading.Lock()
        self._is_busy = False

    def add(self, tag: int, pickled: Pickled) -> None:
        self._mailbox.count_unfinished(True)  # so that JoinableQueue.join() waits for it
        with self._lock:
            self.waiting.append((tag, pickled))
            if not self._is_busy:
                # The priority comes before that of the socket by which a pipe's end is fetched.
                at_exit = multiprocessing.util.Finalize(None, self._at_exit, exitpriority=5)
                threading.Thread(target=self._feed, args=(at_exit,), daemon=True).start()
                self._is_busy = True

    def flush(self) -> None:
        while self._is_busy:
            time.sleep(PAUSE)

    def _at_exit(self) -> None:
        if self.delays_exit:
            self.flush()

    def _feed(self, at_exit: multiprocessing.util.Finalize[Any]) -> None:
        streams: list[threading.Thread] = []
        while True:
            streams = [each for each in streams if each.is_alive()]
            with self._lock:
                if not self.waiting and not streams:
                    self._is_busy = False
                    return at_exit.cancel()
            if not self.waiting:
                time.sleep(PAUSE)
                continue
            tag, pickled = self.waiting[0]
            was_empty = not self._mailbox.size()
            if self._mailbox.put(tag, pickled.data, pickled.parts, None, True, []):
                self.waiting.popleft()
                self._mailbox.count_unfinished(False)
            elif was_empty:
                self.waiting[0] = tag, self._by_pipe(pickled, streams)
            else:
                time.sleep(PAUSE)

    def _by_pipe(self, pickled: Pickled, streams: list[threading.Thread]) -> Pickled:
        reader, writer = multiprocessing.connection.Pipe(duplex=False)
        blocks = [None if _is_on_heap(part) else part for part in pickled.parts]
        pieces = [pickled.data, *filter(_is_on_heap, pickled.parts)]
        streams.append(threading.Thread(target=_write, args=(writer, pieces), daemon=True))
        streams[-1].start()
        with reader:
            return self._packer.pack(Made(_read, reader, blocks))


def _is_on_heap(part: object) -> bool:
    return type(part) is Memory and not part.is_in_pool


def _write(writer: Any, pieces: list[Any]) -> None:
    with writer, contextlib.suppress(BrokenPipeError):  # Its receiver has died.
        for piece in pieces:
            writer.send_bytes(piece)


def _read(reader: Any, blocks: list[Any]) -> Any:
    with reader:
        data = reader.recv_bytes()
        parts = [bytearray(reader.recv_bytes()) if each is None else each for each in blocks]
    return load(data, parts)
