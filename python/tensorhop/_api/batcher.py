from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .. import _core
from .._base.errors import TimeoutError
from .cache import CacheStats
from .pool import Pool
from .workers import Host


class BatchStats(NamedTuple):
    """As in C++, with times in seconds."""

    requests: int
    batches: int
    queued_rows: int
    queue_fraction: float
    workers: int
    batches_in_flight: int
    rows: int
    batch_sizes: dict[int, int]
    mean_batch_rows: float
    padding_waste: float
    mean_wait: float
    longest_wait: float
    mean_model_time: float
    delay: float
    errors: int
    overloaded: int
    cancelled: int
    failed_batches: int


class Batcher(Host):
    """Serves `service` by grouping its requests, along axis 0, into calls to `model_service`.

    Both take and give dicts. `pad` names the inputs that may be padded on axis 1, and with what;
    `trim` names the outputs to cut back. With `cache_bytes` it answers a row that it has seen
    without the model. `length_of` names a string input whose bytes count as a row's length. It
    runs no Python, so it never waits for the GIL.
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
        return BatchStats(*self._native.stats())

    def cache_stats(self) -> CacheStats:
        """Its entries, hits and misses are rows. All is 0 without `cache_bytes`."""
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
