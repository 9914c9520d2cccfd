"""What the tests share."""

from __future__ import annotations

import asyncio
import contextlib
import ctypes
import importlib
import os
import select
import subprocess
import sys
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tensorhop as hop

ROOT = Path(__file__).parents[2]
PATIENCE = 30.0

NUMPY_DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
]
NARROW_FLOATS = ["float8_e4m3fn", "float8_e5m2", "bfloat16"]


def missing(what: str) -> None:
    if os.environ.get("CI") == "true":
        pytest.fail(f"{what}, and CI skips nothing", pytrace=False)
    pytest.skip(what, allow_module_level=True)


def need(module: str, remedy: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        missing(f"{module} is not installed ({remedy})")


def peer() -> str:
    """The program that peer.cpp builds."""
    if "TENSORHOP_PEER" not in os.environ:
        missing("the C++ peer is not built (python/test builds it)")
    return os.environ["TENSORHOP_PEER"]


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name in NARROW_FLOATS:
        return np.dtype(getattr(need("ml_dtypes", "python/test installs it"), name))
    return np.dtype(name)


def sample_values(dtype: str) -> list[Any]:
    """What peer.cpp makes and expects."""
    special = {"bool": [True, True, False], "string": ["", "a\0", "é"]}
    return special.get(dtype, [1, 2j, 4] if "complex" in dtype else [1, 2, 4])


def cpp_name(dtype: str) -> str:
    return "boolean" if dtype == "bool" else dtype


def address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def hop_once(pool: hop.Pool, message: object, kind: Any = hop.Tensor) -> Any:
    """Sends a message through a channel, and returns what arrives."""
    try:
        hop.Producer(pool, "once", kind).send(message)
        return hop.Consumer(pool, "once", kind).receive(PATIENCE)
    finally:
        hop.remove_channel(pool, "once")


def python(code: str, *arguments: str) -> list[str]:
    """The command for a script, which finds hop and np imported."""
    imports = "import os, signal, sys, threading\nimport numpy as np, tensorhop as hop\n"
    return [sys.executable, "-c", imports + textwrap.dedent(code), *arguments]


def run(command: list[str]) -> str:
    """Returns its output. It must succeed, and write no errors."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert (done.returncode, done.stderr) == (0, ""), f"status {done.returncode}: {done.stderr}"
    return done.stdout


@contextlib.contextmanager
def started(command: list[str]) -> Iterator[Any]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def mebibytes(children: Iterable[Any] = ()) -> int:
    """The memory of this process and those children, with the files in memory that it has open."""
    private = 0
    for pid in "self", *(child.pid for child in children):
        with open(f"/proc/{pid}/smaps_rollup") as lines:
            private += sum(int(line.split()[1]) for line in lines if line.startswith("Pss_Anon"))
    files = {}
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if os.readlink(link).startswith("/memfd:"):
                files[link.stat().st_ino] = link.stat().st_blocks // 2
    return (private + sum(files.values())) >> 10


def open_pidfd(pid: int) -> int:
    """conda-forge's Python has no os.pidfd_open()."""
    pidfd: int = ctypes.CDLL(None).syscall(434, pid, 0)
    assert pidfd >= 0
    return pidfd


def wait_for_exit(pidfd: int) -> None:
    try:
        assert select.select([pidfd], [], [], PATIENCE)[0]
    finally:
        os.close(pidfd)


def run_async(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE))


@contextlib.asynccontextmanager
async def serving(pool, handler, *kinds, **options):
    stop, server = asyncio.Event(), hop.Server(pool, "service", *kinds)
    task = asyncio.create_task(server.serve_async(handler, stop, **options))
    yield hop.Client(pool, "service", *kinds)
    stop.set()
    await task
