"""One job on the stand-ins or on what they replace, as bench/cases/stand_ins.cpp drives it.

Usage: stand_ins.py CONTENDER

Each line of input is a command, and gets one line of output:

    0 JOB   starts the job's processes, and runs it once
    1       runs it again, checks the results, and prints the wall time and the CPU time of all
            its processes, in seconds for each item
    2       ends its processes
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import io
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from token_streams import token_streams

START, RUN, STOP = range(3)
WORKERS = 2
LENGTH = (6 << 20) // 4

libc = ctypes.CDLL(None)

Round = Callable[[], int]
"""Does the job once, and returns how many items that was."""


def multiprocessing_of(contender: str) -> Any:
    name = "tensorhop.multiprocessing" if contender == "tensorhop" else "multiprocessing"
    return importlib.import_module(name).get_context("fork")


def check(good: object) -> None:
    if not good:
        sys.exit("stand_ins.py: a result is wrong")


def items_for(arrays: bool, integers: int) -> list[Any]:
    if arrays:
        return [np.full(LENGTH, number, np.float32) for number in range(12)]
    return list(range(integers))


def ends(item: Any) -> Any:
    return item if isinstance(item, int) else (item[0] + item[-1]) / 2


@contextlib.contextmanager
def pool_map(contender: str, arrays: bool) -> Iterator[Round]:
    items = items_for(arrays, 100_000)
    expected = [-ends(item) for item in items]

    def run() -> int:
        results = workers.map(np.negative if arrays else int.__neg__, items)
        check((list(map(ends, results)) if arrays else results) == expected)
        return len(items)

    with multiprocessing_of(contender).Pool(WORKERS) as workers:
        yield run


def produce(orders: Any, box: Any, items: list[Any]) -> None:
    while orders.recv():
        for item in items:
            box.put(item)


@contextlib.contextmanager
def queue(contender: str, arrays: bool) -> Iterator[Round]:
    context, items = multiprocessing_of(contender), items_for(arrays, 5000)
    box, (orders, theirs) = context.Queue(), context.Pipe()
    producer = context.Process(target=produce, args=(theirs, box, items), daemon=True)
    producer.start()

    def run() -> int:
        orders.send(True)
        for number in range(len(items)):
            item = box.get()
            check((item.min() if arrays else item) == number)  # It reads the whole array.
        return len(items)

    yield run
    orders.send(False)
    producer.join()


class Samples:
    """Tensors that are ready, so that the loader is all that is measured."""

    def __init__(self, shape: tuple[int, ...], dtype: str, count: int) -> None:
        torch = importlib.import_module("torch")
        self.tensors = [torch.full(shape, n, dtype=getattr(torch, dtype)) for n in range(64)]
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.tensors[index % 64], index % 64


def loader_of(contender: str, samples: object, batch: int) -> Any:
    module = "tensorhop.torch" if contender == "tensorhop" else "torch.utils.data"
    return importlib.import_module(module).DataLoader(
        samples, batch_size=batch, num_workers=WORKERS, persistent_workers=True
    )


@contextlib.contextmanager
def loader(
    contender: str, shape: tuple[int, ...], dtype: str, batch: int, batches: int
) -> Iterator[Round]:
    batches_of = loader_of(contender, Samples(shape, dtype, batch * batches), batch)

    def run() -> int:
        for inputs, labels in batches_of:
            check((inputs.flatten(1)[:, -1] == labels).all())
        return batches

    yield run


class Photos:
    """JPEG files in memory. A sample is one of them decoded, cropped and scaled to floats."""

    def __init__(self, count: int) -> None:
        self.images = importlib.import_module("PIL.Image")
        self.torch = importlib.import_module("torch")
        self.files = [self.encode(np.random.default_rng(seed)) for seed in range(16)]
        self.count = count

    def encode(self, random: np.random.Generator) -> bytes:
        """Smooth shapes under fine grain, so that it compresses about as a photograph does."""
        shapes = self.images.fromarray(random.integers(32, 224, (24, 32, 3), np.uint8))
        pixels = np.asarray(shapes.resize((500, 375))) + random.normal(0, 8, (375, 500, 1))
        file = io.BytesIO()
        self.images.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=90)
        return file.getvalue()

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Any, int]:
        label = index % len(self.files)
        image = self.images.open(io.BytesIO(self.files[label])).crop((138, 75, 362, 299))
        pixels = self.torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous()
        return pixels.float().div_(255), label


@contextlib.contextmanager
def jpeg_loader(contender: str) -> Iterator[Round]:
    photos = Photos(32 * 12)
    torch, batches_of = photos.torch, loader_of(contender, photos, 32)
    means = torch.stack([photos[label][0].mean() for label in range(len(photos.files))])

    def run() -> int:
        for inputs, labels in batches_of:  # The step reads the batch once, as a copy to a GPU does.
            check(torch.allclose(inputs.mean((1, 2, 3)), means[labels], rtol=1e-4))
        return len(batches_of)

    yield run


def centre(item: Any) -> Any:
    """It suits both NumPy's arrays and PyTorch's tensors."""
    return item - item.mean()


@contextlib.contextmanager
def mapper_of(contender: str) -> Iterator[Callable[[list[Any]], list[Any]]]:
    if contender == "joblib":
        joblib = importlib.import_module("joblib")
        with joblib.Parallel(WORKERS) as parallel:
            yield lambda items: parallel(joblib.delayed(centre)(item) for item in items)
    elif contender == "torch":
        torch = importlib.import_module("torch")
        with torch.multiprocessing.get_context("fork").Pool(WORKERS) as workers:
            yield lambda items: workers.map(centre, map(torch.from_numpy, items))
    else:
        with multiprocessing_of(contender).Pool(WORKERS) as workers:
            yield lambda items: workers.map(centre, items)


@contextlib.contextmanager
def array_map(contender: str) -> Iterator[Round]:
    arrays = [np.tile(np.array([0, 2 * number], np.float32), LENGTH // 2) for number in range(12)]

    def run() -> int:
        # New views, since joblib and PyTorch would each share an object that they know only once.
        results = mapper([array[:] for array in arrays])
        check([np.asarray(result).max() for result in results] == list(range(len(arrays))))
        return len(arrays)

    with mapper_of(contender) as mapper:
        yield run


# In the order of stand_ins.cpp.
JOBS: list[Callable[[str], contextlib.AbstractContextManager[Round]]] = [
    lambda contender: pool_map(contender, True),
    lambda contender: pool_map(contender, False),
    lambda contender: queue(contender, True),
    lambda contender: queue(contender, False),
    lambda contender: loader(contender, (3, 224, 224), "float32", 32, 16),
    lambda contender: loader(contender, (3, 32, 32), "float32", 128, 64),
    lambda contender: loader(contender, (1024,), "int64", 8, 256),
    jpeg_loader,
    array_map,
    token_streams,
]


def clocks() -> Any:
    """The wall time, and the CPU time of this process and its workers."""
    cpu = time.process_time()
    for worker in multiprocessing.active_children():
        clock = ctypes.c_int()
        check(libc.clock_getcpuclockid(worker.pid, ctypes.byref(clock)) == 0)
        cpu += time.clock_gettime(clock.value)
    return np.array([time.perf_counter(), cpu])


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with contextlib.ExitStack() as job:
        run: Round = int
        for line in sys.stdin:
            command, *numbers = map(int, line.split())
            seconds = np.zeros(2)
            if command == START:
                run = job.enter_context(JOBS[numbers[0]](sys.argv[1]))
                run()
                gc.freeze()  # so that no contender's collections have to walk its imports
            elif command == RUN:
                started = clocks()
                items = run()
                seconds = (clocks() - started) / items
            else:
                run = int
                job.close()
                gc.unfreeze()
                gc.collect()
            print(*seconds, flush=True)


if __name__ == "__main__":
    main()
