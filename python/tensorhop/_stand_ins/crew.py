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
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from .._base.errors import ClosedError, LimitExceededError, PeerLostError, RemoteError
from .._core import WITHDRAWN, Store
from .._pickling.reducers import Dialect
from .crew_member import NOTE, Orders, work
from .lines import Line
from .values import Pickled
from .waiting import Bell, Flag

Outcome = tuple[bool, Any]
"""Whether a task succeeded, and its result or its exception."""

_Deliver = Callable[[int, Outcome], object]
_Call = tuple[Any, ...]
"""The function, its arguments and its keywords."""

_MAX_WORKERS = 8192
_QUEUED_TASKS, _QUEUED_BYTES = 256, 8 << 20
_UNREAD_BYTES = 64 << 20
_GRACE = 5.0  # between SIGTERM and SIGKILL
_RESTART_PAUSE = 0.1
_FAILED_STARTS = 3  # for each worker, before tasks fail instead of waiting
_ENDED = "its ProcessPool has been ended."

_tags = itertools.count(NOTE + 1)


class Task:
    __slots__ = ("call", "deliver", "number", "receipt", "retries", "spare", "tag")

    def __init__(self, call: Pickled | _Call | Exception, deliver: _Deliver, number: int) -> None:
        self.call: Pickled | _Call | Exception | None = call
        """An exception is its outcome."""
        self.deliver, self.number = deliver, number
        self.tag = next(_tags)
        self.receipt: list[bool] = []
        self.spare: Pickled | _Call | None = None
        self.retries = 0


class Jobs(collections.deque[Iterable[Task]]):
    """Programs ask a standard pool's `_taskqueue` how much is waiting."""

    def qsize(self) -> int:
        return len(self)

    def empty(self) -> bool:
        return not self


class _Exit(NamedTuple):
    reader: int
    pid: int | None
    status: int | None
    tag: int


class Crew:
    """It does not refer to its Pool, which can therefore be collected.

    The program's own threads take no lock here, so Ctrl-C can leave none held.
    """

    def __init__(
        self,
        new_process: Callable[..., BaseProcess],
        store: Store | None,
        dialect: Dialect,
        count: int,
        initializer: Callable[..., object] | None,
        initargs: Iterable[object],
        max_tasks: int | None,
    ) -> None:
        if count > _MAX_WORKERS:
            raise LimitExceededError(f"`processes` is {count}. Give at most {_MAX_WORKERS}.")
        self.tasks = Line(store, "tasks", _QUEUED_TASKS, _QUEUED_BYTES, dialect)
        self._results = Line(store, "results", 0, _UNREAD_BYTES, dialect)
        self._orders = Orders(
            self.tasks, self._results, initializer, initargs, max_tasks, not dialect.is_standard
        )
        self._new_process, self._store, self._dialect = new_process, store, dialect
        self.count = count
        self.processes: list[BaseProcess] = []
        self._readers: dict[BaseProcess, int] = {}
        self._signalled: set[BaseProcess] = set()
        self._pending: dict[int, Task] = {}
        self.jobs = Jobs()  # The first stays here until the feeder has finished it.
        self._bell = Bell()
        self._ready: set[int] = set()
        self._started, self._ended = Flag(), Flag()
        self._failed_starts = 0
        self._start_error: PeerLostError | None = None
        self.is_closed = self._is_running = self._ending = self._terminated = False
        self._threads = [
            threading.Thread(target=target, name=f"tensorhop{target.__name__}", daemon=True)
            for target in (self._watch, self._collect, self._feed)
        ]

    def start(self) -> None:
        """If it raises, call terminate()."""
        for reader in range(self.count):
            self._start(reader)
        for thread in self._threads:
            thread.start()
        self._is_running = True

    def wait_until_ready(self) -> None:
        self._started.wait()
        if self._start_error is not None:
            raise self._start_error

    def prepare(self, call: _Call, deliver: _Deliver, number: int, keep: bool = False) -> Task:
        """Copies the arguments. With `keep`, the task has a spare of them until it is done."""
        try:
            pickled = self.tasks.pack(call)
        except Exception as error:  # noqa: BLE001 - it is the task's outcome
            return Task(error, deliver, number)
        task = Task(pickled, deliver, number)
        if keep:
            task.spare = pickled.another() if pickled.is_reusable else call
        return task

    def submit(self, job: Iterable[Task]) -> None:
        """The feeder reads the job's tasks, after those of earlier jobs, as there is room."""
        self.jobs.append(job)
        self._bell.ring()
        self.tasks.mailbox.hold_back(len(self.jobs))

    def submit_prepared(self, task: Task) -> None:
        if self.jobs or not isinstance(task.call, Pickled) or not self.send(task, 0.0):
            self.submit([task])

    def send(self, task: Task, timeout: float | None, force: bool = False) -> bool:
        """Returns False if there was no room in time. A task goes only once."""
        if isinstance(task.call, Exception):
            task.deliver(task.number, (False, task.call))
        elif isinstance(task.call, Pickled) and not task.receipt:
            try:
                self._pending[task.tag] = task
                if not self.tasks.send(task.call, task.tag, timeout, force, task.receipt):
                    return False
            finally:
                if not task.receipt and task.tag in self._pending:
                    del self._pending[task.tag]
        task.call = None
        if self._terminated:
            self._fail_pending()
        return True

    def cancel(self, tasks: Iterable[Task]) -> None:
        """Those that no worker has taken will not run."""
        pending = [found for task in tasks if (found := self._pending.get(task.tag))]
        for task in pending:
            task.retries = 0
        self.tasks.mailbox.withdraw([task.tag for task in pending])

    def close(self) -> None:
        """Lets the workers end once everything that was submitted is done."""
        self.is_closed = True
        self._bell.ring()

    def join(self) -> None:
        if threading.current_thread() in self._threads:
            return
        self._ended.wait()
        for thread in self._threads:
            thread.join(0.2)  # After terminate(), the feeder may be waiting for an input for ever.

    def terminate(self) -> None:
        """Once it has begun, the watcher finishes it, whatever happens to the caller."""
        self._terminated = self._ending = True
        self.close()
        self._end_workers()
        if self._is_running:
            self.join()
        else:
            for process in list(self.processes):
                process.join()
        self._fail_pending()

    def _end_workers(self) -> None:
        """One that was being started when the host was interrupted can only be dismissed."""
        for _ in self._take_queued():
            pass
        self._dismiss(0.0)  # A stopped worker may have the line's lock.
        for process in list(self.processes):
            if process not in self._signalled:
                process.terminate()
                self._signalled.add(process)

    def _fail_pending(self) -> None:
        """A standard pool leaves them unanswered."""
        if not self._orders.is_process_pool:
            return self._pending.clear()
        for tag in list(self._pending):
            self._finish(tag, (False, ClosedError(_ENDED)))

    def _take_queued(self) -> Iterator[int]:
        for _ in range(self.tasks.mailbox.size()):
            if (message := self.tasks.receive(0.0)) is None:
                return
            yield message[0] & ~WITHDRAWN

    def _dismiss(self, timeout: float | None = None) -> None:
        self._ending = True
        for _ in range(self.count):
            if not self.tasks.send(self.tasks.pack(None), NOTE, timeout, force=True):
                return

    def _start(self, reader: int) -> None:
        process: Any = self._new_process(target=work, args=(self._orders, reader))
        process.name = process.name.replace("Process", "PoolWorker")
        process.daemon = True
        process._tensorhop_dialect = self._dialect
        process.start()
        self._readers[process] = reader
        self.processes += (process,)

    # The feeder.

    def _feed(self) -> None:
        while True:
            is_idle = self._terminated or (self.is_closed and not self._pending)
            if self.jobs:
                for task in self.jobs[0]:
                    if not self._terminated:
                        self._feed_one(task)
                    elif self._orders.is_process_pool:
                        task.deliver(task.number, (False, ClosedError(_ENDED)))
                    else:
                        break
                    del task
                self.jobs.popleft()
                self.tasks.mailbox.hold_back(len(self.jobs))
            elif is_idle:
                return self._dismiss()
            else:
                # Without the GIL, the tasks that this thread made are freed only when it runs.
                self._bell.wait(None)

    def _feed_one(self, task: Task) -> None:
        try:
            if isinstance(task.call, tuple):
                task.call = self.tasks.pack(task.call)
            # While it waits for room outside send(), a later task can still share its copies.
            while not (self.tasks.has_room(_RESTART_PAUSE) or self._terminated):
                pass
            self.send(task, None, force=True)
        except Exception as error:  # noqa: BLE001 - it is the task's outcome
            self._pending.pop(task.tag, None)
            task.deliver(task.number, (False, error))

    # The watcher.

    def _watch(self) -> None:
        vacant: list[int] = []
        kill_at = None
        while self.processes or (vacant and not self._ending):
            if self._terminated and kill_at is None:
                kill_at = time.monotonic() + _GRACE
                self._end_workers()
            sentinels = {process.sentinel: process for process in self.processes}
            ended = multiprocessing.connection.wait(list(sentinels), _RESTART_PAUSE)
            for sentinel, process in sentinels.items():
                # A process that was forked meanwhile may keep a dead one's sentinel open.
                if sentinel in ended or process.exitcode is not None:
                    vacant.append(self._bury(process))
                elif kill_at is not None and time.monotonic() > kill_at and process.pid:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(process.pid, signal.SIGKILL)
            if self._failed_starts and not self._ending:
                time.sleep(_RESTART_PAUSE)
            while vacant and self._replace(vacant[-1]):
                vacant.pop()
        self._note(None)

    def _bury(self, process: BaseProcess) -> int:
        process.join()
        reader = self._readers.pop(process)
        self.processes.remove(process)
        tag = self.tasks.mailbox.taken_by(reader) & ~WITHDRAWN
        self._note(_Exit(reader, process.pid, process.exitcode, tag))
        return reader

    def _replace(self, reader: int) -> bool:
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
        try:
            while (message := self._results.receive()) is not None:
                if message[0] != NOTE:
                    if not self._terminated:
                        self._finish(message[0], self._outcome(message[1]))
                elif (note := message[1].open()) is None:
                    return
                else:
                    self._read_note(note)
                del message
        finally:
            self._ended.set()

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
        if (task := self._pending.pop(tag, None)) is not None:
            task.spare = None
            task.deliver(task.number, outcome)
        if self.is_closed and not self._pending:
            self._bell.ring()

    def _read_note(self, note: int | _Exit | tuple[int, str]) -> None:
        if isinstance(note, _Exit) and self._store is not None:
            self._store.tidy()  # It may have left values behind.
        if self._terminated:
            return
        if isinstance(note, int):
            self._failed_starts = 0
            self._ready.add(note)
            if len(self._ready) == self.count:
                self._started.set()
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
            self._note_loss(note)

    def _note_loss(self, note: _Exit) -> None:
        task = self._pending.get(note.tag)
        if task is None or task.spare is None or not task.retries:
            text = f"process {note.pid} ended with status {note.status} while it had this item."
            lost = PeerLostError(f"{text} Another has taken its place.")
            return self._finish(note.tag, (False, lost))
        spare = task.spare
        again = Task(spare.another() if isinstance(spare, Pickled) else spare, task.deliver, 0)
        again.number, again.tag = task.number, task.tag
        again.spare, again.retries, task.spare = spare, task.retries - 1, None
        self.submit([again])

    def _note_failed_start(self, why: str) -> None:
        self._failed_starts += 1
        if not self._started.is_set():
            self._start_error = PeerLostError(why)
            self._started.set()
        if self._failed_starts >= _FAILED_STARTS * self.count and not self._ready:
            for tag in self._take_queued():
                self._finish(tag, (False, PeerLostError(why)))
