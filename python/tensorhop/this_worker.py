"""For a process that Workers started. Elsewhere these raise NotFoundError."""

from . import _core
from ._core import StopToken

__all__ = ["StopToken", "count", "index", "ready", "stop_token"]


def index() -> int:
    """This worker's number, from 0. A restart keeps it."""
    return _core.worker_index()


def count() -> int:
    """How many workers there were when this process started."""
    return _core.worker_count()


def ready() -> None:
    """Tells the host that this worker has started, as its first use of an endpoint does."""
    _core.worker_ready()


def stop_token() -> StopToken:
    """A token that stops when the host asks this worker to.

    A worker that has taken it gets no SIGTERM, and has `stop_timeout` to end by itself.
    """
    return _core.worker_stop_token()
