"""Zero-copy, crash-safe tensor transport between the processes of one machine."""

from . import this_worker
from ._broadcast import Broadcaster, Subscriber
from ._cache import Cache, CacheStats
from ._call import Call
from ._channel import Consumer, Producer, lookup, publish
from ._client import Client
from ._core import Tensor, __version__, remove_cache, remove_channel, remove_service, unpublish
from ._errors import (
    AlreadyExistsError,
    CancelledError,
    ClosedError,
    CorruptError,
    Errc,
    Error,
    ForkedError,
    IncompatibleError,
    InvalidArgumentError,
    LimitExceededError,
    NotFoundError,
    OutOfMemoryError,
    OverloadedError,
    PeerLostError,
    RemoteError,
    StaleHandleError,
    TimeoutError,
    TypeMismatchError,
)
from ._future import Future
from ._host import Batcher, BatchStats, Workers, WorkerStatus
from ._map import Replies
from ._messages import Bundle
from ._moving import move
from ._pool import Pool, PoolStats
from ._process_pool import ProcessPool
from ._server import Server
from ._service import Histogram, Priority, ServiceStats
from ._stream import Stream
from ._waiting import WaitSet, wait

__all__ = [
    "AlreadyExistsError",
    "BatchStats",
    "Batcher",
    "Broadcaster",
    "Bundle",
    "Cache",
    "CacheStats",
    "Call",
    "CancelledError",
    "Client",
    "ClosedError",
    "Consumer",
    "CorruptError",
    "Errc",
    "Error",
    "ForkedError",
    "Future",
    "Histogram",
    "IncompatibleError",
    "InvalidArgumentError",
    "LimitExceededError",
    "NotFoundError",
    "OutOfMemoryError",
    "OverloadedError",
    "PeerLostError",
    "Pool",
    "PoolStats",
    "Priority",
    "ProcessPool",
    "Producer",
    "RemoteError",
    "Replies",
    "Server",
    "ServiceStats",
    "StaleHandleError",
    "Stream",
    "Subscriber",
    "Tensor",
    "TimeoutError",
    "TypeMismatchError",
    "WaitSet",
    "WorkerStatus",
    "Workers",
    "__version__",
    "lookup",
    "move",
    "publish",
    "remove_cache",
    "remove_channel",
    "remove_service",
    "this_worker",
    "unpublish",
    "wait",
]
