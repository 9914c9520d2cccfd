"""The processes behind a Pool or a ProcessPool, and the host's three threads.

All workers take tasks from one line, so none is idle while a task waits. Each has a number as a
reader, under which the line notes the task that it took last. When a worker ends, the watcher sends
that tag after whatever the worker had sent on the line of results. So if the task is still pending
when the collector reads the note, it is lost.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import multiprocessing.connection
import multiprocessing.pool
import queue
import threading
import time
from collections.abc import Callable, Container, Iterable, Iterator
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from .._api.pool import Pool
from .._base.errors import ClosedError, LimitExceededError, PeerLostError, RemoteError
from .._base.signals import SIGNAL_POLL
from .crew_member import NOTE, Orders, work
from .lines import Line, Pickled

Outcome = tuple[bool, Any]
"""Whether a task succeeded, and its result or its exception."""

_MAX_WORKERS = 8192
_QUEUED_TASKS, _QUEUED_BYTES = 256, 8 << 20
_UNREAD_BYTES = 64 << 20
_GRACE = 5.0  # between SIGTERM and SIGKILL
_IDLE = 2.0  # After this long with no result, the memory of dropped ones goes back to the system.
_RESTART_PAUSE = 0.1
_FAILED_STARTS = 3  # for each worker, before tasks fail instead of waiting


class Task(NamedTuple):
    call: Pickled | tuple[Any, ...]
    """The function, its arguments and its keywords, packed or not."""
    deliver: Callable[[int, Outcome], object]
    number: int


class _Exit(NamedTuple):
    reader: int
    pid: int | None
    status: int | None
    tag: int


class Crew:
    """It does not refer to its Pool, which can therefore be collected."""

    def __init__(
        self,
        context: Any,
        pool: Pool | None,
        count: int,
        initializer: Callable[..., object] | None,
        initargs: Iterable[object],
        max_tasks: int | None,
        is_process_pool: bool,
    ) -> None:
        if count > _MAX_WORKERS:
            raise LimitExceededError(f"`processes` is {count}. Give at most {_MAX_WORKERS}.")
        self.tasks = Line(pool, _QUEUED_TASKS, _QUEUED_BYTES, standard=not is_process_pool)
        self._results = Line(pool, 0, _UNREAD_BYTES, standard=not is_process_pool)
        self._orders = Orders(
            self.tasks, self._results, initializer, initargs, max_tasks, is_process_pool
        )
        self._context = context
        self.count = count
        self.processes: list[BaseProcess] = []
        self._readers: dict[BaseProcess, int] = {}
        self._tags = itertools.count(NOTE + 1)
        self._pending: dict[int, tuple[Callable[[int, Outcome], object], int]] = {}
        self._jobs: queue.SimpleQueue[Iterable[Task] | None] = queue.SimpleQueue()
        self._unfed: set[int] = set()  # the ids of the jobs that the feeder has not finished
        self._changed = threading.Condition()  # It guards `processes`, `_ready` and `_ending`.
        self._ready: set[int] = set()
        self._failed_starts = 0
        self._start_error: PeerLostError | None = None
        self._closed = self._ending = self._terminated = False
        self._threads = [
            threading.Thread(target=target, name=f"tensorhop{target.__name__}", daemon=True)
            for target in (self._watch, self._collect, self._feed)
        ]

    def start(self) -> None:
        try:
            for reader in range(self.count):
                self._start(reader)
        except BaseException:
            for process in self.processes:
                process.terminate()
            for process in self.processes:
                process.join()
            raise
        for thread in self._threads:
            thread.start()

    def wait_until_ready(self) -> None:
        with self._changed:
            while self._start_error is None and len(self._ready) != self.count:
                self._changed.wait(SIGNAL_POLL)
            if self._start_error is not None:
                raise self._start_error

    def submit(self, job: Iterable[Task]) -> None:
        """The feeder reads the job's tasks, after those of earlier jobs, as there is room."""
        self._unfed.add(id(job))
        self._jobs.put(job)

    def submit_packed(self, task: Task) -> None:
        if self._unfed or self.send(task, 0.0) is None:
            self.submit([task])

    def send(self, task: Task, timeout: float | None, force: bool = False) -> int | None:
        """Returns its tag, or None if there was no room in time."""
        assert isinstance(task.call, Pickled)
        tag = next(self._tags)
        self._pending[tag] = task.deliver, task.number
        sent = False
        try:
            sent = self.tasks.send(task.call, tag, timeout, force)
        finally:
            if not sent:
                self._pending.pop(tag, None)
        if self._terminated:
            self._fail_pending()
        return tag if sent else None

    def cancel(self, tags: Container[int] | None) -> None:
        """Withdraws those of these tasks, or of all, that no worker has taken."""
        taken: collections.deque[tuple[int, Pickled]] = collections.deque()
        try:
            taken.extend(self._take_queued())
            while taken:
                tag, pickled = taken[0]
                if tag != NOTE and (tags is None or tag in tags):
                    self._finish(tag, (False, ClosedError("the item was cancelled before it ran.")))
                else:
                    self.tasks.send(pickled, tag, force=True)
                taken.popleft()
        finally:
            for tag, _ in taken:
                why = "the item was lost when another map's cancellation was interrupted."
                self._finish(tag, (False, ClosedError(f"{why} Submit it again.")))

    def is_busy(self) -> bool:
        return bool(self._pending)

    def close(self) -> None:
        """Lets the workers end once everything that was submitted is done."""
        self._closed = True
        self._jobs.put(None)

    def join(self) -> None:
        watcher, collector, feeder = self._threads
        for thread in watcher, collector:
            while thread is not threading.current_thread() and thread.is_alive():
                thread.join(SIGNAL_POLL)
        if feeder is not threading.current_thread():
            feeder.join(0.2)  # After terminate(), it may be waiting for an input for ever.

    def terminate(self) -> None:
        with self._changed:
            self._terminated = True
            self._changed.notify_all()
        self.close()
        for _ in self._take_queued():
            pass
        self._dismiss(0.0)  # A stopped worker may have the line's lock.
        watcher = self._threads[0]
        for end in "terminate", "kill":
            for process in list(self.processes):
                getattr(process, end)()
            if watcher is threading.current_thread():
                break
            watcher.join(_GRACE)
        if threading.current_thread() not in self._threads:
            self.join()
        self._fail_pending()

    def _fail_pending(self) -> None:
        """A standard pool leaves them unanswered."""
        if not self._orders.is_process_pool:
            return self._pending.clear()
        for tag in list(self._pending):
            self._finish(tag, (False, ClosedError("its ProcessPool has been ended.")))

    def _take_queued(self) -> Iterator[tuple[int, Pickled]]:
        for _ in range(self.tasks.mailbox.size()):
            if (message := self.tasks.receive(0.0)) is None:
                return
            yield message

    def _dismiss(self, timeout: float | None = None) -> None:
        with self._changed:
            self._ending = True
        for _ in range(self.count):
            if not self.tasks.send(self.tasks.pack(None), NOTE, timeout, force=True):
                return

    def _start(self, reader: int) -> None:
        process = self._context.Process(target=work, args=(self._orders, reader))
        process.name = process.name.replace("Process", "PoolWorker")
        process.daemon = True
        process.start()
        self._readers[process] = reader
        self.processes.append(process)

    # The feeder.

    def _feed(self) -> None:
        while (job := self._jobs.get()) is not None:
            for task in job:
                if self._terminated:
                    return
                self._feed_one(task)
                del task
            self._unfed.discard(id(job))
            del job
        with self._changed:
            self._changed.wait_for(lambda: self._terminated or not self._pending)
        if not self._terminated:
            self._dismiss()

    def _feed_one(self, task: Task) -> None:
        try:
            if not isinstance(task.call, Pickled):
                task = Task(self.tasks.pack(task.call), task.deliver, task.number)
            while self.send(task, _RESTART_PAUSE) is None and not self._terminated:
                pass
        except Exception as error:  # noqa: BLE001 - it is the task's outcome
            task.deliver(task.number, (False, error))

    # The watcher.

    def _watch(self) -> None:
        vacant: list[int] = []
        while self.processes or (vacant and not self._ending):
            sentinels = {process.sentinel: process for process in self.processes}
            ended = multiprocessing.connection.wait(list(sentinels), _RESTART_PAUSE)
            for sentinel, process in sentinels.items():
                # A process that was forked meanwhile may keep a dead one's sentinel open.
                if sentinel in ended or process.exitcode is not None:
                    vacant.append(self._bury(process))
            if self._failed_starts and not self._ending:
                time.sleep(_RESTART_PAUSE)
            while vacant and self._replace(vacant[-1]):
                vacant.pop()
        self._note(None)

    def _bury(self, process: BaseProcess) -> int:
        process.join()
        reader = self._readers.pop(process)
        self.processes.remove(process)
        self._note(
            _Exit(reader, process.pid, process.exitcode, self.tasks.mailbox.taken_by(reader))
        )
        return reader

    def _replace(self, reader: int) -> bool:
        with self._changed:
            try:
                if not self._ending:
                    self._start(reader)
            except Exception as error:  # noqa: BLE001 - tasks fail with it if it goes on
                self._note((reader, f"no process could be started: {error!r}."))
                return False
        return True

    def _note(self, note: object) -> None:
        self._results.send(self._results.pack(note), NOTE, force=True)

    # The collector.

    def _collect(self) -> None:
        while True:
            message = self._results.receive(_IDLE)
            if message is None:
                self._results.mailbox.tidy()
            elif message[0] != NOTE:
                if not self._terminated:
                    self._finish(message[0], self._outcome(message[1]))
            elif (note := message[1].open()) is None:
                return
            elif not self._terminated:
                self._read_note(note)
            del message

    def _outcome(self, pickled: Pickled) -> Outcome:
        try:
            succeeded, value = pickled.open()
        except Exception as error:  # noqa: BLE001 - it is the task's outcome
            return False, error
        if succeeded:
            return True, value
        failure, text = value
        if self._orders.is_process_pool:
            failure.__cause__ = RemoteError(text)
        else:
            failure.__cause__ = multiprocessing.pool.RemoteTraceback(f'\n"""\n{text}"""')  # type: ignore[attr-defined]
        return False, failure

    def _finish(self, tag: int, outcome: Outcome) -> None:
        with contextlib.suppress(KeyError):
            deliver, number = self._pending.pop(tag)
            deliver(number, outcome)
        if self._closed and not self._pending:
            with self._changed:
                self._changed.notify_all()

    def _read_note(self, note: int | _Exit | tuple[int, str]) -> None:
        if isinstance(note, int):
            self._failed_starts = 0
            with self._changed:
                self._ready.add(note)
                self._changed.notify_all()
        elif not isinstance(note, _Exit):
            self._note_failed_start(note[1])
        elif note.reader not in self._ready:
            self._note_failed_start(
                f"process {note.pid} ended with status {note.status} before it was ready. See its "
                "output. Unless the start method is fork, a script must make its "
                f"{'ProcessPool' if self._orders.is_process_pool else 'Pool'} under "
                '`if __name__ == "__main__":`.'
            )
        else:
            self._ready.discard(note.reader)
            text = f"process {note.pid} ended with status {note.status} while it had this item."
            self._finish(note.tag, (False, PeerLostError(f"{text} Another has taken its place.")))

    def _note_failed_start(self, why: str) -> None:
        self._failed_starts += 1
        with self._changed:
            self._start_error = PeerLostError(why)
            self._changed.notify_all()
        if self._failed_starts >= _FAILED_STARTS * self.count and not self._ready:
            for tag, _ in self._take_queued():
                self._finish(tag, (False, PeerLostError(why)))
