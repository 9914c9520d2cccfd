"""Embeds each line of a file, and saves a .npy. The script `embed` runs it."""

import argparse
import asyncio
import collections
import contextlib
import os
import re
import signal
import sys
import time
from collections.abc import AsyncGenerator, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import service
import webencodings
from model import Problem, load_model
from options import parse
from store import Store
from tqdm import tqdm

import tensorhop as hop

WINDOW = 2048  # lines in flight; the more the batcher can choose from, the less it pads
LINE_END = re.compile(r"\r\n?|\n")


def say(text: str) -> None:
    tqdm.write(f"embed: {text}", file=sys.stderr)


def read_lines(path: Path, encoding: str | None) -> list[str]:
    """Without an encoding, the file is UTF-8 unless its byte-order mark says otherwise."""
    content = path.read_bytes()
    try:
        if encoding is None:
            text: str = webencodings.decode(content, "utf-8", errors="strict")[0]
        else:
            text = content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding or error.encoding, "replace")
        raise Problem(
            f"{path}, line {len(LINE_END.split(before))}: byte {error.object[error.start]:#04x} "
            f"is not {error.encoding}. Save the file as UTF-8, or name its encoding, as in "
            "--encoding cp1252 or utf-16-le."
        ) from error
    except (LookupError, UnicodeError) as error:
        raise Problem(f"{error}. Give --encoding a name such as cp1252 or utf-16-le.") from error

    lines = LINE_END.split(text)
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise Problem(
                f"{path}, line {number}: there is a NUL byte, so this may be UTF-16 without a "
                "byte-order mark, UTF-32, or not text. Save the file as UTF-8, or name its "
                "encoding, as in --encoding utf-16-le."
            )
    return lines if lines[-1] else lines[:-1]


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once it is whole."""
    path = path.resolve()
    partial = path.with_name(f".embed-{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    except hop.Error:
        raise
    except OSError as error:
        raise Problem(f"cannot write {path}: {error.strerror}. Change --output.") from error
    finally:
        partial.unlink(missing_ok=True)


async def in_order(
    embedder: service.Embedder, lines: Iterable[str]
) -> AsyncGenerator[service.Row, None]:
    tasks: collections.deque[asyncio.Task[service.Row]] = collections.deque()
    try:
        for line in lines:
            tasks.append(asyncio.create_task(embedder.embed(line)))
            if len(tasks) == WINDOW:
                yield await tasks.popleft()
        while tasks:
            yield await tasks.popleft()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def find_width(embedder: service.Embedder, max_tokens: int) -> int:
    """Tries the longest text there can be, so that a model that cannot take it fails at once."""
    if max_tokens <= len(embedder.tokenizer.encode("", padding=None)):
        raise Problem(f"--max-tokens {max_tokens} leaves no room for text. Raise it.")
    try:
        row = await embedder.embed("a " * min(max_tokens, 1 << 16))
    except hop.Error as error:
        raise Problem(
            f"the model fails on {max_tokens} tokens. Lower --max-tokens, or use a model whose "
            f"inputs are among {', '.join(service.INPUTS)}. ({str(error).strip()})"
        ) from error
    embedder.at_limit = 0
    return len(row)


async def save(
    embedder: service.Embedder, lines: list[str], store: Store | None, options: argparse.Namespace
) -> None:
    shape = (len(lines), await find_width(embedder, options.max_tokens))
    embedder.store = store
    header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": shape}
    started = time.monotonic()
    interval = 0.1 if sys.stderr.isatty() else 5
    with (
        replacing(options.output) as file,
        tqdm(total=len(lines), unit=" lines", mininterval=interval, smoothing=0) as bar,
    ):
        np.lib.format.write_array_header_1_0(file, header)
        async with contextlib.aclosing(in_order(embedder, lines)) as rows:
            async for row in rows:
                file.write(row.data)
                bar.update()
    rate = len(lines) / (time.monotonic() - started)
    if embedder.at_limit:
        say(
            f"{embedder.at_limit} of the lines reached --max-tokens {options.max_tokens}. "
            "Any text past that was left out."
        )
    if store:
        say(f"{store.hits} of the {len(lines)} lines were in the cache.")
    print(f"Saved float32{list(shape)} to {options.output}, at {rate:.0f} lines a second.")


def report_exit(index: int, status: hop.WorkerStatus) -> None:
    if status.signal not in (None, signal.SIGINT, signal.SIGTERM):
        say(f"worker {index} was killed by signal {status.signal}. Its lines will run again.")


def main() -> None:
    options = parse()
    # A shell's background job starts with SIGINT ignored, and SIGTERM would then be lost too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        lines = read_lines(options.file, options.encoding)
        model = load_model(options.model)
        with (
            contextlib.closing(Store(options.cache, model.onnx))
            if options.cache
            else contextlib.nullcontext() as store,
            service.start(
                model,
                workers=options.workers,
                threads=options.threads,
                max_tokens=options.max_tokens,
                on_exit=report_exit,
            ) as embedder,
        ):
            asyncio.run(save(embedder, lines, store, options))
    except (Problem, OSError, hop.Error) as error:
        sys.exit(f"embed: {error}")
    except KeyboardInterrupt:
        say(f"interrupted before {options.output} was written.")
        sys.exit(130)


if __name__ == "__main__":
    main()
