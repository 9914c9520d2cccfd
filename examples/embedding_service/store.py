"""Keeps rows on disk between runs."""

import contextlib
import hashlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import diskcache
import numpy as np
from model import Problem
from numpy.typing import NDArray


class Store:
    """A row's key is a digest of the model's bytes and of the text's tokens. So a model that was
    replaced in its folder, another tokenizer or a lower --max-tokens never finds a stale row."""

    def __init__(self, folder: Path, onnx: Path) -> None:
        self.folder = folder
        self.hits = 0
        self.model = hashlib.sha256()
        for path in sorted(onnx.parent.glob(f"{onnx.name}*")):  # large weights lie beside the graph
            with path.open("rb") as file:
                while piece := file.read(1 << 20):
                    self.model.update(piece)
        with self.explained():
            self.rows = diskcache.Cache(str(folder), eviction_policy="none")

    def find(self, tokens: bytes) -> NDArray[np.float32] | None:
        with self.explained():
            row = self.rows.get(self.key(tokens), retry=True)
        if row is None:
            return None
        self.hits += 1
        return np.frombuffer(row, np.float32)

    def put(self, tokens: bytes, row: NDArray[np.float32]) -> None:
        with self.explained():
            self.rows.set(self.key(tokens), row.tobytes(), retry=True)

    def close(self) -> None:
        self.rows.close()

    def key(self, tokens: bytes) -> bytes:
        digest = self.model.copy()
        digest.update(tokens)
        return digest.digest()

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise Problem(
                f"cannot use the cache in {self.folder}: {error}. Give --cache a folder that can "
                "be written, or delete this one if it is damaged."
            ) from error
