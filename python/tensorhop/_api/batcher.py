from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .. import _core
from .._base.errors import TimeoutError
from .cache import CacheStats
from .pool import Pool
from .workers import Host


class BatchStats(NamedTuple):
    """A Batcher's figures, with times in seconds. Counts and means run from its start."""

    requests: int
    """Requests taken from the service, whatever became of them."""
    batches: int
    """Calls to the model, repeated ones too."""
    queued_rows: int
    """Rows not yet sent to the model."""
    queue_fraction: float
    """`queued_rows` as a share of `max_queue`."""
    workers: int
    """The model's servers."""
    batches_in_flight: int
    """Batches that are running, or ready to."""
    rows: int
    """The rows in all batches."""
    batch_sizes: dict[int, int]
    """How many batches had each number of rows."""
    mean_batch_rows: float
    """The mean rows in a batch."""
    padding_waste: float
    """The share of rows times padded length that was padding."""
    mean_wait: float
    """The mean time from a request's arrival until its batch leaves."""
    longest_wait: float
    """The longest such wait."""
    mean_model_time: float
    """The mean time of the batches that succeeded."""
    delay: float
    """How long it would now wait for more rows."""
    errors: int
    """Requests that failed, apart from the next two."""
    overloaded: int
    """Requests that found the queue full."""
    cancelled: int
    """Requests dropped as cancelled, late, or from a dead client."""
    failed_batches: int
    """Calls to the model that failed."""


class Batcher(Host):
    """Serves `service` by grouping its requests, along axis 0, into calls to `model_service`.

    Both take and give dicts, and the model's servers may come later. It runs no Python, so it never
    waits for the GIL. Leaving a `with` block stops it, and so does dropping it.

    - `max_rows`: the most rows in one batch. A larger request is split.
    - `max_elements`: the most rows times padded length in one batch; 0 is no limit. A longer row
      raises LimitExceededError.
    - `max_delay`: the longest that a request waits for company while a worker is free.
    - `max_queue`: how many rows may wait. A request that would pass this raises OverloadedError,
      but a map waits.
    - `pad`: the inputs that may be padded on axis 1, and with what.
    - `trim`: the outputs that are cut back on axis 1 to the request's own length.
    - `model_timeout`: the time limit of each call to the model.
    - `model_retries`: how often a request that was alone when its worker died is sent again.
    - `stop_timeout`: how long stop() goes on answering.
    - `cache_bytes`: if not 0, it keeps this many bytes of rows and their outputs, and answers a row
      that it has seen without the model.
    - `length_of`: a string input whose bytes count as a row's length.
    """

    def __init__(
        self,
        pool: Pool,
        service: str,
        model_service: str,
        *,
        max_rows: int = 32,
        max_elements: int = 0,
        max_delay: float = 0.005,
        max_queue: int = 32_000,
        pad: Mapping[str, float] | None = None,
        trim: Iterable[str] = (),
        model_timeout: float | None = None,
        model_retries: int = 0,
        stop_timeout: float | None = 5.0,
        cache_bytes: int = 0,
        length_of: str | None = None,
    ) -> None:
        self._text = f"{service!r} -> {model_service!r}"
        padding = {name: float(value) for name, value in (pad or {}).items()}
        trimmed = [trim] if isinstance(trim, str) else list(trim)
        self._native = _core.Batcher(pool, service, model_service, padding, trimmed, locals())
        self._own(self._native)

    def stats(self) -> BatchStats:
        """Its figures so far."""
        return BatchStats(*self._native.stats())

    def cache_stats(self) -> CacheStats:
        """The figures of its cache, which count rows. All is 0 without `cache_bytes`."""
        return CacheStats(*self._native.cache_stats())

    def clear_cache(self) -> None:
        """Forgets the cached rows, for when the model's servers stay and their answers change."""
        self._native.clear_cache()

    def wait(self, timeout: float | None = None) -> None:
        """Waits until it has stopped: by stop() or, in a worker, because Workers asked."""
        if not self._native.wait(timeout):
            raise TimeoutError(f"the batcher {self._text} is still running after {timeout} s.")

    def stop(self) -> None:
        """Answers what it has accepted, and after `stop_timeout` fails the rest."""
        self._stop_now()

    def __repr__(self) -> str:
        return f"<tensorhop.Batcher {self._text}>"
