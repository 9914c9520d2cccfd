"""One process puts values in an unbounded queue, and another gets and reads them.

No two values of a pass are equal, since the stand-in would copy equal ones only once.
"""

from __future__ import annotations

import contextlib
import importlib
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from . import Pass, check, multiprocessing_of

KIB, MIB = 1 << 10, 1 << 20


class Kind(NamedTuple):
    items: int
    make: Callable[[Generator], Any]
    read: Callable[[Any], object]
    """A cheap summary. It reads all of a large payload, so that mapping one lazily is not free."""
    equal: Callable[[Any, Any], object] = operator.eq
    large: bool = False
    """Whether a value has a mebibyte or more."""


def whole(value: object) -> object:
    return value


def greatest(buffer: Any) -> object:
    return np.frombuffer(buffer, np.int32, len(buffer) // 4).max()


def record(random: Generator) -> dict[str, object]:
    number = int(random.integers(1 << 30))
    return {"id": number, "name": f"frame{number}", "score": random.random(), "box": (4, 8, 64, 96)}


def arrays(items: int, size: int) -> Kind:
    def make(random: Generator) -> Any:
        return random.random(size // 4, np.float32)

    return Kind(items, make, np.ndarray.max, np.array_equal, large=size >= MIB)


def strings_of_bytes(items: int, size: int) -> Kind:
    return Kind(items, lambda random: random.bytes(size), greatest, large=size >= MIB)


def jpegs(random: Generator) -> list[bytes]:
    """A queue cannot tell a JPEG file from random bytes of its length."""
    return [random.bytes(length) for length in random.integers(30 * KIB, 110 * KIB, 32)]


def tables(module: str, constructor: str) -> Kind:
    """Four columns of floats, 6 MiB in all."""

    def make(random: Generator) -> Any:
        columns = {name: random.random(6 * MIB // 32) for name in "wxyz"}
        return getattr(importlib.import_module(module), constructor)(columns)

    def read(table: Any) -> object:
        return [table[name].to_numpy().max() for name in "wxyz"]

    return Kind(12, make, read, equals, large=True)


def frame_with_strings(random: Generator) -> Any:
    numbers = random.integers(1 << 40, size=10_000)
    text = [f"review {number}" for number in numbers.tolist()]
    return importlib.import_module("pandas").DataFrame({"id": numbers, "text": text})


def image(random: Generator) -> Any:
    pixels = random.integers(256, size=(375, 500, 3), dtype=np.uint8)
    return importlib.import_module("PIL.Image").fromarray(pixels)


def equals(one: Any, other: Any) -> object:
    return one.equals(other)


KINDS = {
    "integer": Kind(2000, lambda random: int(random.integers(1 << 30)), whole),
    "dict": Kind(2000, record, whole),
    "4KiB": arrays(1000, 4 * KIB),
    "16KiB": arrays(500, 16 * KIB),
    "64KiB": arrays(300, 64 * KIB),
    "6MiB": arrays(12, 6 * MIB),
    "100_arrays": Kind(
        60,
        lambda random: [random.random(KIB // 4, np.float32) for _ in range(100)],
        lambda value: [array.item(-1) for array in value],
        np.array_equal,
    ),
    "100KiB_bytes": strings_of_bytes(200, 100 * KIB),
    "6MiB_bytes": strings_of_bytes(12, 6 * MIB),
    "jpegs": Kind(16, jpegs, lambda files: list(map(greatest, files)), large=True),
    "arrow": tables("pyarrow", "table"),
    "pandas": Kind(
        32,
        frame_with_strings,
        lambda frame: (frame["id"].to_numpy().sum(), frame["text"].iat[-1]),
        equals,
    ),
    "polars": tables("polars", "DataFrame"),
    "image": Kind(32, image, lambda picture: picture.getpixel((499, 374))),
}


def values(kind: Kind) -> Iterator[Any]:
    random = np.random.default_rng(1)
    return (kind.make(random) for _ in range(kind.items))


def produce(orders: Any, box: Any, kind: Kind) -> None:
    items = list(values(kind))
    while orders.recv():
        for item in items:
            box.put(item)


@contextlib.contextmanager
def queue(entry: str, kind: Kind) -> Iterator[Pass]:
    context = multiprocessing_of(entry)
    if entry == "faster_fifo":
        # Its ring is fastest when small, so it is the default, or else just holds a value. With one
        # producer, `get_many` gains it nothing.
        fifo = importlib.import_module("faster_fifo")
        box = fifo.Queue(8 * MIB) if kind.large else fifo.Queue()
    else:
        box = context.Queue()
    orders, theirs = context.Pipe()
    # The fork comes before any value is made, since polars does not work in a child of its user.
    producer = context.Process(target=produce, args=(theirs, box, kind), daemon=True)
    producer.start()

    orders.send(True)
    summaries = []
    for value in values(kind):
        check(kind.equal(box.get(), value))
        summaries.append(kind.read(value))

    def run() -> int:
        orders.send(True)
        get, read = box.get, kind.read
        check([read(get()) for _ in summaries] == summaries)
        return kind.items

    yield run
    orders.send(False)
    producer.join()
