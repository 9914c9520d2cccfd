"""Importing this registers joblib's backend "tensorhop".

Its workers start as loky's do, so a script needs no guard. They are kept for the next `Parallel`.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import mmap
import multiprocessing
import os
import pickle
import threading
import weakref
from collections.abc import Callable
from typing import Any

import joblib
import numpy as np
from joblib import _memmapping_reducer, _parallel_backends, _utils
from joblib.externals.loky import process_executor
from joblib.externals.loky.backend import get_context, utils
from joblib.externals.loky.backend.process import LokyProcess

from ._base.errors import ClosedError, PeerLostError
from ._pickling.functions import ByValue
from ._process_pool.pool import ProcessPool

__all__ = ["TensorhopBackend"]

_WORTH_A_PROMISE = 1 << 20
_RUNS_NO_CODE: tuple[type, ...] = type(iter([])), type(iter(()))
_promises = itertools.count(1)


class _WithMemmaps(ByValue):
    """An array that lies in a mapped file stays there, as under joblib's own backends.

    Any other large array is compared with its waiting copy only when it is not in `met`, which the
    backend clears whenever the caller's code is about to make more tasks. A result is always
    compared, since a task may have changed what the last one returned.
    """

    def __init__(self, is_in_worker: bool = False) -> None:
        super().__init__({})
        self._is_in_worker = is_in_worker
        self.met: dict[int, tuple[weakref.ref[Any], int]] = {}

    def promise_for(self, array: Any) -> int:
        if self._is_in_worker or array.nbytes <= _WORTH_A_PROMISE:
            return 0
        met = self.met.get(id(array))
        if met is None or met[0]() is not array:
            met = self.met[id(array)] = weakref.ref(array), next(_promises)
        return met[1]

    def pickler(self, file: Any, table: dict[type, Any], is_inline: Any) -> pickle.Pickler:
        for kind in np.ndarray, np.memmap:
            table[kind] = functools.partial(_reduce_array, table.get(kind))
        return super().pickler(file, table, is_inline)

    def __reduce__(self) -> tuple[Any, ...]:
        return _WithMemmaps, (True,)


def _reduce_array(otherwise: Any, array: Any) -> Any:
    whole = array
    while not isinstance(base := getattr(whole, "base", None), mmap.mmap | None):
        whole = base
    if base is not None and isinstance(whole, np.memmap) and whole.filename is not None:
        return _memmapping_reducer._reduce_memmap_backed(array, whole)
    return otherwise(array) if otherwise else (np.asarray, (np.asarray(array),))


class _Workers(ProcessPool):
    # joblib's tasks often have a large argument in common, of which the workers then share a copy.
    _keeps_arguments = True

    def __init__(self, count: int, environment: Any, initializer: Any, initargs: Any) -> None:
        self.setting = (os.getpid(), count, environment, initializer, initargs)
        self.dialect = _WithMemmaps()
        self.Process = functools.partial(_process, environment)  # type: ignore[method-assign]
        super().__init__(count, initializer, initargs, context=get_context("loky"))

    def suits(self, *setting: Any) -> bool:
        with contextlib.suppress(ValueError, RuntimeError):  # Arrays have no plain equality.
            return self.setting == (os.getpid(), *setting)
        return False

    def _dialect(self, context: Any) -> ByValue:
        return self.dialect


class _Process(LokyProcess):  # type: ignore[misc]
    def terminate(self) -> None:
        """Its task's own processes go with it."""
        if self.exitcode is None:
            utils.kill_process_tree(self)


def _process(environment: dict[str, str], _: object, **options: Any) -> Any:
    return _Process(target=_work, args=(options["target"], options["args"]), env=environment)


def _work(target: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    """As under loky, a task may start processes, and joblib knows that it is in a worker."""
    multiprocessing.current_process()._config["daemon"] = False  # type: ignore[attr-defined]
    process_executor._CURRENT_DEPTH += 1
    target(*arguments)


class _Idle:
    """The workers that the last call left behind. They end when nothing refers to them."""

    def __init__(self) -> None:
        self._kept: list[tuple[_Workers, threading.Timer]] = []

    def take(self) -> _Workers | None:
        with contextlib.suppress(IndexError):
            workers, timer = self._kept.pop()
            timer.cancel()
            return workers
        return None

    def keep(self, workers: _Workers, seconds: float) -> None:
        timer = threading.Timer(seconds, self.take)
        timer.daemon = True
        self.take()
        self._kept.append((workers, timer))
        with contextlib.suppress(RuntimeError):  # The interpreter is exiting.
            timer.start()


_idle = _Idle()


class TensorhopBackend(_parallel_backends.AutoBatchingMixin, joblib.ParallelBackendBase):  # type: ignore[misc]
    """joblib's backend "tensorhop". It takes loky's options, and ignores those about files."""

    supports_retrieve_callback = supports_inner_max_num_threads = True
    effective_n_jobs = _parallel_backends.LokyBackend.effective_n_jobs
    _pool: _Workers | None = None

    def configure(self, n_jobs: int = 1, parallel: Any = None, **given: Any) -> int:
        """Starts the workers, or takes the last call's if they suit. Returns how many there are."""
        count: int = self.effective_n_jobs(n_jobs)
        if count == 1:
            sequential = _parallel_backends.SequentialBackend(nesting_level=self.nesting_level)
            raise _parallel_backends.FallbackToBackend(sequential)
        options = {**self.backend_kwargs, **given}
        initializer = options.get("initializer"), options.get("initargs", ())
        self._setting = (count, self._prepare_worker_env(count), *initializer)
        self._idle_seconds = options.get("idle_worker_timeout") or 300
        self.parallel = parallel
        if self._pool is not None and not self._pool.suits(*self._setting):
            self._pool = None
        self._get_pool()
        return count

    def _get_pool(self) -> _Workers:
        if self._pool is None:
            workers = _idle.take()
            self._pool = workers if workers and workers.suits(*self._setting) else None
            del workers
            self._pool = self._pool or _Workers(*self._setting)
        return self._pool

    def start_call(self) -> None:
        """Forgets the arguments of earlier calls, which may have changed since."""
        self._get_pool().dialect.met.clear()

    def submit(self, func: Any, callback: Any = None) -> Any:
        """Sends a batch of calls to the workers. `callback` gets its outcome, or the error."""
        # The first call comes again, where the packer looks for what tasks have in common.
        arguments = (_utils._TracebackCapturingWrapper(func), *getattr(func, "items", ())[:1])
        on_error = callback and (lambda error: callback(_as_lokys(error)))
        workers = self._get_pool()
        try:
            return workers.apply_async(_run, arguments, {}, callback, on_error)
        finally:
            # joblib reads several batches at once, and reads on when it has sent the last of them.
            tasks, unsent = self.parallel._original_iterator, self.parallel._ready_batches
            if unsent.empty() and not isinstance(tasks, _RUNS_NO_CODE):
                workers.dialect.met.clear()

    def retrieve_result_callback(self, out: Any) -> Any:
        """A batch's results. It raises what a call raised, with the worker's traceback."""
        return _utils._retrieve_traceback_capturing_wrapped_call(out)

    def terminate(self) -> None:
        """Keeps the workers for the next call, until `idle_worker_timeout` has passed."""
        workers, self._pool = self._pool, None
        if workers is not None:
            _idle.keep(workers, self._idle_seconds)
        self.reset_batch_stats()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        """Ends the workers in mid-task. With `ensure_ready`, it starts others."""
        workers, self._pool = self._pool, None
        if workers is not None:
            workers.terminate()
        if ensure_ready:
            self._get_pool()


def _run(batch: Callable[[], object], *_: object) -> object:
    return batch()


def _as_lokys(error: BaseException) -> BaseException:
    """A task's own exceptions come back as results, so this is a failure of the transport."""
    if isinstance(error, ClosedError):
        return error
    converted: BaseException
    if isinstance(error, PeerLostError):
        converted = process_executor.TerminatedWorkerError(str(error))
    else:
        converted = pickle.PicklingError(
            f"cannot pickle the task to send it, or its result: {error!r}"
        )
    converted.__cause__ = error
    return converted


joblib.register_parallel_backend("tensorhop", TensorhopBackend)
