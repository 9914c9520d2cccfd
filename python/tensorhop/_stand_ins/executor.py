"""What a ProcessPoolExecutor runs in its thread and in its processes.

    submit() --+------------------------> calls ----> workers ----> results --+
               +--> backlog --> manager ----^            the manager <--------+

submit() sends a call itself while there is room and none waits before it. The rest is the standard
executor's: it starts and ends the workers, and breaks when one dies. A call's tag is its work id
plus one, so that a tag of 0 is the standard executor's request to stop.
"""

from __future__ import annotations

import collections
import concurrent.futures
import concurrent.futures.process
import os
import select
import traceback
from collections.abc import Callable
from typing import Any

from .lines import Line
from .values import Pickled

standard: Any = concurrent.futures.process


class Work:
    """A call that has not been answered."""

    __slots__ = ("call", "future", "kept")

    def __init__(self, future: concurrent.futures.Future[Any], call: Any, kept: object) -> None:
        self.future = future
        self.call = call
        """Until it is sent: the call, its copy, or the error that copying it raised."""
        self.kept = kept
        """What must outlast the call, such as a manager's proxy among its arguments."""


class _Answer:
    __slots__ = ("exception", "exit_pid", "result", "work_id")

    def __init__(self, work_id: int, exception: Any, result: Any, exit_pid: int | None) -> None:
        self.work_id, self.exception = work_id, exception
        self.result, self.exit_pid = result, exit_pid


class Manager(standard._ExecutorManagerThread):  # type: ignore[misc]
    """Completes the futures, and sends the backlog as room appears."""

    def __init__(self, executor: Any) -> None:
        super().__init__(executor)
        self._calls: Line = self.call_queue._line
        self._results: Line = self.result_queue._line
        self._backlog: collections.deque[int] = self.work_ids_queue.queue
        self._arrived = self._results.mailbox.fileno()
        self._only_arrived = [(self._arrived, select.POLLIN)]
        self._poll: Callable[[], list[tuple[int, int]]] | None = None

    def add_call_item_to_queue(self) -> None:
        """A call leaves the backlog only once it is sent, so that submit() cannot overtake it."""
        backlog, mailbox = self._backlog, self._calls.mailbox
        while backlog and mailbox.size() + self._calls.held() < self.call_queue._maxsize:
            work_id = backlog[0]
            work = self.pending_work_items[work_id]
            if work.future.set_running_or_notify_cancel():
                self._send(work_id, work)
            else:
                del self.pending_work_items[work_id]
            backlog.popleft()
            mailbox.hold_back(len(backlog))

    def _send(self, work_id: int, work: Work) -> None:
        call, work.call = work.call, None
        try:
            if isinstance(call, Exception):
                raise call
            self._calls.send(
                self._calls.pack(call) if type(call) is tuple else call, work_id + 1, None, True
            )
        except Exception as error:  # noqa: BLE001 - the future gets it
            text = "".join(traceback.format_exception(error))
            error.__cause__ = standard._RemoteTraceback(f'\n"""\n{text}"""')
            del self.pending_work_items[work_id]
            work.future.set_exception(error)

    def wait_result_broken_or_wakeup(self) -> tuple[_Answer | None, bool, Any]:
        """The standard wait builds a selector each time, so it gets only the other news."""
        if not self.pending_work_items and self.is_shutting_down():
            return None, False, None  # The last call could not be sent, so nothing will come.
        if self._poll is None:
            self._poll = self._new_poll()
        if self._poll() != self._only_arrived:
            self._poll = None  # The workers may have changed.
            found, is_broken, cause = super().wait_result_broken_or_wakeup()
            return found and _Answer(*found), is_broken, cause
        if (message := self._results.receive(0.0)) is None:
            return None, False, None
        try:
            answer = _Answer(*message[1].open())
        except BaseException as error:  # noqa: BLE001 - it breaks the executor
            return None, True, traceback.format_exception(error)
        if answer.exit_pid is not None:
            self._poll = None
        return answer, False, None

    def _new_poll(self) -> Callable[[], list[tuple[int, int]]]:
        poll = select.poll()
        sentinels = [process.sentinel for process in list(self.processes.values())]
        for descriptor in self._arrived, self.thread_wakeup._reader, *sentinels:
            poll.register(descriptor, select.POLLIN)
        return poll.poll


def work(
    call_queue: Any,
    result_queue: Any,
    initializer: Callable[..., object] | None,
    initargs: tuple[Any, ...],
    max_tasks: int | None,
) -> None:
    """A worker. A call that it cannot unpickle ends it, as it does a standard one."""
    if initializer is not None:
        try:
            initializer(*initargs)
        except BaseException:
            standard._base.LOGGER.critical("Exception in initializer:", exc_info=True)
            return
    calls: Line = call_queue._line
    results: Line = result_queue._line
    done = 0
    while done != max_tasks and (message := calls.receive()) is not None and message[0]:
        done += 1
        work_id, waiting = message[0] - 1, [message[1]]
        del message
        exit_pid = os.getpid() if done == max_tasks else None
        results.send(results.copy_kept(_run(waiting, results, work_id, exit_pid)))
        results.flush()


def _run(waiting: list[Pickled], results: Line, work_id: int, exit_pid: int | None) -> Pickled:
    """It takes the call out of the list, so that nothing refers to its arrays when it returns."""
    function, arguments, keywords = waiting.pop().open()
    try:
        result = function(*arguments, **keywords)
        return results.pack((work_id, None, result, exit_pid), may_move=True)
    except BaseException as error:  # noqa: BLE001 - the future gets it
        try:
            return results.pack((work_id, _with_traceback(error), None, exit_pid))
        except BaseException as cause:  # noqa: BLE001 - the future gets that instead
            return results.pack((work_id, _with_traceback(cause), None, exit_pid))


def _with_traceback(error: BaseException) -> object:
    return standard._ExceptionWithTraceback(error, error.__traceback__)
