"""programs.py LIBRARY SEED: runs a random program on `multiprocessing` or on the stand-ins.

It prints, as JSON: a checksum of each step's results; the peak and the final memory of all its
processes, in MiB above that at its start; and the most MiB of distinct values that waited at once.
"""

import concurrent.futures
import contextlib
import functools
import json
import multiprocessing
import os
import random
import sys
import threading
import zlib

import numpy as np
from support import mebibytes

import tensorhop.futures
import tensorhop.multiprocessing

MIB = 1 << 20


def checksum(value):
    if isinstance(value, list | tuple):
        return zlib.crc32(repr([checksum(each) for each in value]).encode())
    if isinstance(value, dict):
        return checksum([len(value), *list(value.values())[::50]])
    if isinstance(value, bytes | np.ndarray):
        return zlib.crc32(bytes(value[::997]))
    return zlib.crc32(repr(value).encode())


def keep(*given):
    global GATE, SHARED
    GATE, SHARED = given[0], np.frombuffer(given[1])


def score(table, row):
    GATE.wait()
    SHARED[row] += 1
    if isinstance(table, np.ndarray):
        table[::997] += row
    return checksum([table, row])


def frame(size, number):
    return np.full(size, number, np.uint8)


class Program:
    def __init__(self, is_ours, seed):
        self.random = random.Random(seed)
        self.is_ours = is_ours
        self.context = (tensorhop.multiprocessing if is_ours else multiprocessing).get_context(
            "fork"
        )
        self.start = self.peak = mebibytes()
        self.kept, self.waiting = [], 0
        self.gate, self.queue = self.context.Event(), self.context.Queue()
        if is_ours:
            with self.context.Pool(1) as first:
                self.shared = first.pool.zeros(64)
        else:
            self.shared = self.context.RawArray("d", 64)
        self.pool = self.context.Pool(2, keep, (self.gate, self.shared))
        futures = tensorhop.futures if is_ours else concurrent.futures
        self.executor = futures.ProcessPoolExecutor(1, self.context, keep, (self.gate, self.shared))
        self.executor.submit(int).result()

    def measure(self):
        used = mebibytes(multiprocessing.active_children())
        self.peak = max(self.peak, used)
        return used - self.start

    def value(self, size):
        number = self.random.randrange(200)
        return self.random.choice(
            [
                lambda: frame(size, number),
                lambda: frame(2 * size, number)[::2],
                lambda: bytes([number]) * size,
                lambda: {str(key): frame(16 << 10, key % 200) for key in range(size >> 14)},
            ]
        )()

    def size_and_count(self):
        size = self.random.choice([MIB, 2 * MIB, 4 * MIB])
        return size, self.random.randrange(40, 64) * MIB // size

    def dispose(self, results):
        self.measure()
        if self.random.random() < 0.3:
            self.kept.append(results)
        return checksum(results)

    def size_and_repeats(self):
        """A copy for each repeat would take more than all the rest of the program."""
        return self.random.choice([6 * MIB, 8 * MIB]), self.random.randrange(44, 60)

    def put_one_value(self):
        size, count = self.size_and_repeats()
        value = self.value(size)
        for number in range(count):
            self.queue.put((number, value))
        self.waiting = max(self.waiting, size)
        self.measure()
        return [checksum(self.queue.get()) for _ in range(count)]

    def put_many_values(self):
        size, count = self.size_and_count()
        for _ in range(count):
            self.queue.put(self.value(size))
        self.measure()  # A standard queue holds these itself, so they earn no allowance.
        return self.dispose([self.queue.get() for _ in range(count)])

    def map(self):
        size, count = self.size_and_count()
        chunksize = self.random.choice([1, None])
        return self.dispose(self.pool.map(functools.partial(frame, size), range(count), chunksize))

    def share_an_argument(self):
        size, count = self.size_and_repeats()
        value = self.value(size)
        self.gate.clear()
        if self.random.random() < 0.5:
            waits = [self.pool.apply_async(score, (value, row)).get for row in range(count)]
        else:
            waits = [self.executor.submit(score, value, row).result for row in range(count)]
        self.waiting = max(self.waiting, size)
        self.measure()
        self.gate.set()
        return [wait() for wait in waits], np.frombuffer(self.shared).tolist()

    def fork_and_write(self):
        arrays = [each for results in self.kept for each in results if type(each) is np.ndarray]
        if (child := os.fork()) == 0:
            for array in arrays:
                array[0] = 0
            os._exit(0)
        os.waitpid(child, 0)
        for array in arrays:
            array += 1
        return checksum(self.kept)

    def drop_and_allocate(self):
        del self.kept[: self.random.randrange(len(self.kept) + 1)]
        own = np.ones(64 * MIB, np.uint8)
        self.measure()
        return len(own)

    def run(self):
        steps = [self.put_one_value, self.put_many_values, self.map, self.share_an_argument]
        steps += [self.fork_and_write, self.drop_and_allocate] * 2
        self.random.shuffle(steps)
        results = []
        for step in steps:
            results.append([step.__name__, checksum(step())])
            self.measure()
        return results


def main(library, seed):
    program, done = Program(library == "tensorhop", int(seed)), threading.Event()

    def watch():
        while not done.wait(0.02):
            with contextlib.suppress(OSError):
                program.measure()

    threading.Thread(target=watch, daemon=True).start()
    with program.pool, program.executor:
        results = program.run()
        done.set()
        figures = {"final": program.measure(), "peak": program.peak - program.start}
    print(json.dumps({"results": results, "waiting": program.waiting / MIB, **figures}))


if __name__ == "__main__":
    main(*sys.argv[1:])
