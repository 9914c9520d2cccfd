"""Workers, and what it has in common with Batcher: both have threads of their own."""

from __future__ import annotations

import contextlib
import os
import threading
import traceback
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .. import _core
from .._base.errors import ForkedError, InvalidArgumentError, TimeoutError, check_count
from .._base.mixins import Closing
from .._base.signals import SIGNAL_POLL
from .pool import Pool
from .unattended import finish_before_a_stop
from .worker_functions import command_for, name_of


def _interruptibly(work: Callable[[], None], cancel: Callable[[], None] | None = None) -> None:
    """Runs a wait that cannot look at signals on another thread, so that this one can."""
    if threading.get_ident() != threading.main_thread().ident:
        return work()
    errors: list[Exception] = []
    finished = threading.Event()

    def run() -> None:
        try:
            work()
        except Exception as error:  # noqa: BLE001 - raised below
            errors.append(error)
        finally:
            finished.set()

    def wait() -> None:
        while not finished.wait(SIGNAL_POLL):
            pass

    thread = threading.Thread(target=run, name="tensorhop", daemon=True)
    try:
        try:
            thread.start()
        except RuntimeError:  # the interpreter is exiting
            return work()
        wait()
    except BaseException:
        if cancel is not None:
            cancel()
            if thread.ident is not None:  # Otherwise it never starts, or finds itself cancelled.
                wait()
        raise
    if errors:
        raise errors.pop()


def _change(work: Callable[[_core.StopSource], None]) -> None:
    cancel = _core.StopSource()
    _interruptibly(lambda: work(cancel), cancel.request_stop)


class Host(Closing):
    """Stops when it is dropped, and at exit while its threads can still call Python.

    The calls that nobody has waited for end first, unless it is stopped by name or by an error.
    """

    def _own(self, native: _core.Workers | _core.Batcher) -> None:
        def stop() -> None:
            with contextlib.suppress(ForkedError):
                try:
                    finish_before_a_stop()
                finally:
                    native.stop()

        self._finalizer = weakref.finalize(self, stop)
        self._stop = native.stop

    def _stop_now(self) -> None:
        _interruptibly(self._stop)
        self._finalizer.detach()

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None and self._finalizer.alive:
                finish_before_a_stop()
        finally:
            with contextlib.suppress(ForkedError):
                self._stop_now()


class WorkerStatus(NamedTuple):
    """The state of one worker, across its restarts."""

    pid: int
    """The present process, or the last."""
    ready: bool
    """It is false from a failure until the replacement is ready."""
    restarts: int
    """How often it has been restarted."""
    exit_code: int | None
    """The status of its last end, if that was an exit."""
    signal: int | None
    """The signal of its last end, if one killed it."""


_Variables = Mapping[str, str]


def _encoded(variables: _Variables) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}


def _environment_callback(
    environment: _Variables | Callable[[int], _Variables],
) -> Callable[[int], dict[bytes, bytes] | str]:
    if isinstance(environment, Mapping):
        fixed = _encoded(environment)
        return lambda _: fixed

    def ask(index: int) -> dict[bytes, bytes] | str:
        try:
            return _encoded(environment(index))
        except BaseException:  # noqa: BLE001 - it becomes the worker's failure
            return f"`environment` failed for worker {index}:\n{traceback.format_exc()}"

    return ask


def _exit_callback(
    on_exit: Callable[[int, WorkerStatus], object], errors: list[BaseException]
) -> Callable[[int, tuple[Any, ...]], None]:
    def report(index: int, status: tuple[Any, ...]) -> None:
        try:
            on_exit(index, WorkerStatus(*status))
        except BaseException as error:  # noqa: BLE001 - wait() raises it
            errors[:] = errors or [error]

    return report


_Command = Sequence[str | os.PathLike[str]] | Callable[[Pool], object]


class _Owner:
    """A function stays published for as long as this lasts."""


class Workers(Host):
    """Processes that run `command` and share the pool. They never outlive this process.

    It returns once each is ready. If one fails first, it stops them all and raises PeerLostError,
    NotFoundError for a missing program, or TimeoutError. Leaving a `with` block stops the workers,
    and so does dropping this object.

    - `command`: a program and its arguments; or a function, and then each worker is a new
      interpreter that runs `command(pool)`.
    - `count`: how many workers to start.
    - `max_restarts`: how often in a row one worker is restarted, after a signal or a non-zero exit.
    - `start_timeout`: how long a worker may take to be ready.
    - `stop_timeout`: how long stop() waits before it sends SIGKILL.
    - `call_timeout`: a worker that is stuck on one call this long is killed.
    - `environment`: variables to add to the host's; or a function of the worker's index that gives
      them, which runs before each start on a thread of the library's.
    - `on_exit`: it runs on that thread after each exit, with the index and a WorkerStatus. Without
      it, an unexpected end is one line on standard error.
    - `label`: what `tensorhop show` calls these workers. By default, the command's name.
    """

    def __init__(
        self,
        pool: Pool,
        command: _Command,
        *,
        count: int = 1,
        max_restarts: int = 0,
        start_timeout: float | None = 600.0,
        stop_timeout: float | None = 5.0,
        call_timeout: float | None = 600.0,
        environment: _Variables | Callable[[int], _Variables] | None = None,
        on_exit: Callable[[int, WorkerStatus], object] | None = None,
        label: str = "",
    ) -> None:
        self._pool = Pool(pool)
        self._callback_errors: list[BaseException] = []
        self._native = native = _core.Workers()
        self._command, version = self._version(locals())
        self._own(native)
        _change(lambda cancel: native.start(pool, version, cancel))

    def _version(self, given: dict[str, Any]) -> tuple[list[str], _core.WorkersVersion]:
        command, label = given["command"], given["label"]
        environment, on_exit = given["environment"], given["on_exit"]
        owner = _Owner()
        if callable(command):
            label = label or name_of(command)
            command = command_for(self._pool, command, owner)
        if isinstance(command, str | os.PathLike):
            raise InvalidArgumentError(
                f"the command is {command!r}. Give a list: the program, then each argument."
            )
        words = [os.fsencode(word) for word in command]
        if environment is not None:
            environment = _environment_callback(environment)
        if on_exit is not None:
            on_exit = _exit_callback(on_exit, self._callback_errors)
        options = dict(given, label=label, environment=environment, on_exit=on_exit, kept=owner)
        return [os.fsdecode(word) for word in words], _core.WorkersVersion(words, options)

    def replace(
        self,
        command: _Command,
        *,
        count: int = 1,
        max_restarts: int = 0,
        start_timeout: float | None = 600.0,
        stop_timeout: float | None = 5.0,
        call_timeout: float | None = 600.0,
        environment: _Variables | Callable[[int], _Variables] | None = None,
        on_exit: Callable[[int, WorkerStatus], object] | None = None,
        label: str = "",
    ) -> None:
        """Starts new workers, and retires the old ones once all the new are ready.

        The arguments and their defaults are the constructor's: nothing is kept from the old
        workers, not even `count`. In all else it is like resize().
        """
        words, version = self._version(locals())
        _change(lambda cancel: self._native.replace(version, cancel))
        self._command = words

    def resize(self, count: int) -> None:
        """Starts or retires workers until there are `count`, and drops no call.

        A worker that retires finishes its calls first. With none left, calls wait for the next
        change. If a new one does not start, nothing changes, and it raises as the constructor does.
        """
        check_count("count", count)
        _change(lambda cancel: self._native.resize(count, cancel))

    def status(self) -> list[WorkerStatus]:
        """The state of each worker, by index."""
        return [WorkerStatus(*status) for status in self._native.status()]

    def wait(self, timeout: float | None = None) -> None:
        """Waits until all have exited. Raises PeerLostError for a failure that was not replaced."""
        if not self._native.wait(timeout):
            raise TimeoutError(
                f"the workers ({self._command[0]}) are still running after {timeout} s. "
                "Close their channels, or stop() them."
            )
        if self._callback_errors:
            raise self._callback_errors[0]

    def stop(self) -> None:
        """Lets a serving worker finish its call, and sends the others SIGTERM; later, SIGKILL."""
        self._stop_now()

    def request_stop(self) -> None:
        """Begins what stop() does, and does not wait."""
        self._native.request_stop()

    def __repr__(self) -> str:
        return f"<tensorhop.Workers {self._command}, pids {[each.pid for each in self.status()]}>"
