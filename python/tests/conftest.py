import os
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

import tensorhop as hop

# Spares each of the many child processes a pool of threads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# A shell's background job starts with SIGINT ignored, and so would its children.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def no_files_of_openmp() -> Iterator[None]:
    """LLVM's OpenMP, which PyTorch may bring, leaves one for each forked or killed process."""

    def files() -> set[Path]:
        return set(Path("/dev/shm").glob(f"__KMP_REGISTERED_LIB_*_{os.getuid()}"))

    before = files()
    yield
    for file in files() - before:
        if not Path("/proc", file.name.split("_")[-2]).exists():
            file.unlink(missing_ok=True)


@pytest.fixture
def pool() -> Iterator[hop.Pool]:
    with hop.Pool.create(capacity=64 << 20) as created:
        yield created


@pytest.fixture
def serve(pool: hop.Pool) -> Iterator[Callable[..., hop.Client[Any]]]:
    """Serves a handler on a thread until the test ends, and returns a client of it."""
    running = []

    def start(handler: Any, *kinds: Any, name: str = "service") -> hop.Client[Any]:
        server = hop.Server(pool, name, *kinds)
        thread = threading.Thread(target=server.serve, args=(handler,), daemon=True)
        thread.start()
        running.append((server, thread))
        return hop.Client(pool, name, *kinds)

    yield start
    for server, thread in running:
        server.close()
        thread.join()
