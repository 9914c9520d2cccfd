"""Zero-copy, crash-safe tensor transport between the processes of one machine."""

from . import this_worker
from ._api.batcher import Batcher, BatchStats
from ._api.broadcast import Broadcaster, Subscriber
from ._api.cache import Cache, CacheStats
from ._api.call import Call, CallContext, current_call
from ._api.channel import Consumer, Producer, lookup, publish
from ._api.client import Client
from ._api.future import Future
from ._api.headers import get_include
from ._api.messages import Bundle, move
from ._api.pool import Pool, PoolStats
from ._api.replies import Replies
from ._api.server import Server
from ._api.service import Histogram, Priority, ServiceStats, affinity_key
from ._api.stream import Stream
from ._api.waiting import WaitSet, wait
from ._api.workers import Workers, WorkerStatus
from ._base.errors import (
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
from ._core import Tensor, __version__, remove_cache, remove_channel, remove_service, unpublish
from ._install import install
from ._process_pool.pool import ProcessPool

__all__ = [
    "AlreadyExistsError",
    "BatchStats",
    "Batcher",
    "Broadcaster",
    "Bundle",
    "Cache",
    "CacheStats",
    "Call",
    "CallContext",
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
    "affinity_key",
    "current_call",
    "get_include",
    "install",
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
