from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex, TypeAlias

from numpy.typing import NDArray

__version__: str

_Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

class Pool:
    def __init__(self, other: Pool, /) -> None: ...
    @property
    def address(self) -> str:
        """What Pool.open() takes. An unnamed pool's is good while this attachment lives."""

    @property
    def closed(self) -> bool: ...
    def empty(
        self, shape: _Shape, dtype: object = "float64", *, alignment: int = 256
    ) -> NDArray[Any]:
        """An uninitialised NumPy array in the pool. Sending it, or a view of it, copies nothing."""

    def tensor(self, array: object, name: str = "") -> Tensor:
        """A view of an array that lies in the pool, and a copy of any other."""

    def trim(self) -> int:
        """Gives free pages back to the system, and returns their bytes."""

    def close(self) -> None: ...
    @staticmethod
    def _create(name: str | None, capacity: int, timeout: float | None, mode: int, /) -> Pool: ...
    @staticmethod
    def _open_or_create(name: str, capacity: int, timeout: float | None, mode: int, /) -> Pool: ...
    @staticmethod
    def _open(address: str, timeout: float | None, /) -> Pool: ...
    @staticmethod
    def _inherit() -> Pool: ...
    def _stats(self) -> tuple[int, int, int, int, int]: ...

class Tensor:
    """A name, a dtype and a shape over bytes in a pool, which it keeps alive."""

    def __init__(self, pool: Pool, name: str, dtype: object, shape: _Shape) -> None:
        """Allocates. The elements are row-major and uninitialised."""

    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str:
        """Such as "float32", "bfloat16", "bool" or "string"."""

    @property
    def device(self) -> str:
        """Such as "cpu" or "cuda:0"."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""

    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def is_contiguous(self) -> bool: ...
    @property
    def writable(self) -> bool: ...
    @property
    def raw(self) -> int:
        """The address of the first element."""

    def numpy(self) -> NDArray[Any]:
        """A view. Strings are copied, into an array of str."""

    def torch(self) -> Any:
        """A view, unless a stride is negative. PyTorch does not protect a read-only tensor."""

    def tolist(self) -> Any: ...
    def slice(self, axis: int, begin: int, end: int) -> Tensor: ...
    def reshape(self, shape: _Shape) -> Tensor: ...
    def transpose(self, first: int, second: int) -> Tensor: ...
    def renamed(self, name: str) -> Tensor: ...
    def read_only(self) -> Tensor: ...
    def contiguous(self) -> Tensor:
        """Copies only if it must."""

    def clone(self) -> Tensor:
        """A writable, row-major copy in the same pool."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def _strings(self) -> list[str]: ...
    def _bits(self) -> Tensor: ...
    def _capsule(self) -> Any: ...

class Source:
    @property
    def key(self) -> int: ...
    @property
    def pool_id(self) -> int: ...
    def is_ready(self) -> bool: ...

class WaitSet:
    def __init__(self, pool: Pool | Source, /) -> None: ...
    @property
    def closed(self) -> bool: ...
    def __contains__(self, key: int, /) -> bool: ...
    def remove(self, key: int) -> None:
        """Does nothing if there is no such key."""

    def wait(self, timeout: float | None = None) -> list[int]:
        """The keys of the sources that are ready. It is empty if the time runs out."""

    def fileno(self) -> int:
        """Readable while a key may be ready. Answer it with wait(0). It starts one thread."""

    def close(self) -> None: ...
    def _add(self, source: Source, key: int, /) -> None: ...

def allocate_timeout(pool: Pool, /) -> float: ...

class _End:
    def __init__(
        self,
        pool: Pool,
        name: str,
        is_dict: bool,
        depth: int | None,
        producers: int | None,
        spin: float | None,
        /,
    ) -> None: ...
    @property
    def closed(self) -> bool: ...
    def size(self) -> int:
        """How many messages are queued."""

    def _detach(self) -> None: ...
    def _source(self) -> Source: ...

class Producer(_End):
    def send(self, message: object, timeout: float | None = None) -> None:
        """Waits for room. An array in the pool is shared, not copied: write before you send."""

    def _close(self) -> None: ...

class Consumer(_End):
    def done(self) -> bool:
        """Whether the stream has ended cleanly, and is drained."""

    def _receive(self, timeout: float | None, /) -> Any: ...

def remove_channel(pool: Pool, name: str) -> None:
    """Frees the name and its queued messages. Its endpoints raise ClosedError."""

def unpublish(pool: Pool, name: str) -> None:
    """Frees the name. Those who looked it up keep their tensors."""

def publish(pool: Pool, name: str, message: object, is_dict: bool) -> None: ...
def lookup(pool: Pool, name: str, is_dict: bool, /) -> Any: ...

class Inbox:
    def fileno(self) -> int: ...
    def take(self) -> list[int]: ...

class Future:
    def wait(self, timeout: float | None, /) -> bool: ...
    def get(self, timeout: float | None, /) -> Any: ...
    def cancel(self) -> None: ...
    def post_when_done(self, inbox: Inbox, ticket: int, /) -> None: ...

class Client:
    def __init__(self, pool: Pool, service: str, takes_dict: bool, gives_dict: bool, /) -> None: ...
    @property
    def closed(self) -> bool: ...
    def close(self) -> None:
        """Calls in flight go on."""

    def _submit(self, request: object, timeout: float | None, retries: int) -> Future: ...
    def _appetite(self) -> int: ...

class Call:
    def request(self) -> Any: ...
    def run(self, handler: Callable[[Any], object], /) -> None: ...
    def reply(self, reply: object) -> None: ...
    def fail(self, code: int, why: str, /) -> None: ...
    def cancelled(self) -> bool: ...
    def deadline(self) -> float | None: ...

class Server:
    def __init__(self, pool: Pool, service: str, takes_dict: bool, gives_dict: bool, /) -> None: ...
    @property
    def closed(self) -> bool: ...
    def close(self) -> None:
        """Makes serve() return on every thread. Accepted calls can still be answered."""

    def done(self) -> bool:
        """Whether it is closed, or Workers has asked this worker to stop."""

    def _accept(self, timeout: float | None, /) -> Call | None: ...

class Workers:
    def __init__(
        self,
        environment: Callable[[int], dict[bytes, bytes] | str] | None,
        on_exit: Callable[[int, tuple[Any, ...]], None] | None,
    ) -> None: ...
    def start(
        self,
        pool: Pool,
        command: list[bytes],
        count: int,
        max_restarts: int,
        start_timeout: float | None,
        stop_timeout: float | None,
        call_timeout: float | None,
        /,
    ) -> None: ...
    def cancel_start(self) -> None: ...
    def status(self) -> list[tuple[int, bool, int, int | None, int | None]]: ...
    def wait(self, timeout: float | None, /) -> bool: ...
    def stop(self) -> None: ...

def worker_index() -> int: ...
def worker_count() -> int: ...
def worker_ready() -> None: ...

class Batcher:
    def __init__(
        self,
        pool: Pool,
        service: str,
        model_service: str,
        max_rows: int,
        max_elements: int,
        max_delay: float,
        max_queue: int,
        pad: dict[str, float],
        trim: list[str],
        model_timeout: float | None,
        model_retries: int,
        stop_timeout: float | None,
        /,
    ) -> None: ...
    def stats(self) -> tuple[Any, ...]: ...
    def wait(self, timeout: float | None, /) -> bool: ...
    def stop(self) -> None: ...
