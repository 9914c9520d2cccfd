"""The service: an asyncio front end, a batcher, and C++ workers, all on one pool."""

import contextlib
import os
from collections.abc import Callable, Iterator

import numpy as np
from model import Model
from numpy.typing import NDArray
from store import Store
from tokenizers import Truncation

import tensorhop as hop

Row = NDArray[np.float32]
INPUTS = ("input_ids", "attention_mask", "token_type_ids")


class Embedder:
    """Any number of tasks may await `embed` at once. The batcher groups their texts by length."""

    def __init__(self, pool: hop.Pool, model: Model, max_tokens: int) -> None:
        self.pool = pool
        self.client = hop.Client(pool, "embed")
        self.tokenizer = model.tokenizer
        self.truncation = Truncation(max_tokens)
        self.at_limit = 0  # how many texts had `max_tokens` tokens or more
        self.store: Store | None = None

    def tokenize(self, text: str) -> dict[str, NDArray[np.int64]]:
        """A request of one row, in the pool."""
        tokens = self.tokenizer.encode(text, padding=None, truncation=self.truncation)
        self.at_limit += len(tokens) == self.truncation.max_length
        arrays = self.pool.empty((len(INPUTS), 1, len(tokens)), np.int64)
        arrays[:, 0] = tokens.ids, tokens.attention_mask, tokens.type_ids
        return dict(zip(INPUTS, arrays, strict=True))

    async def embed(self, text: str) -> Row:
        """The mean of the tokens' vectors, scaled to length 1."""
        request = self.tokenize(text)
        tokens = b"".join(array.tobytes() for array in request.values())
        if self.store and (kept := self.store.find(tokens)) is not None:
            return kept
        reply = await self.client.submit(request)
        row: Row = reply["hidden"].numpy()[0].mean(axis=0)
        row /= max(float(np.linalg.norm(row)), 1e-12)
        if self.store:
            self.store.put(tokens, row)
        return row


@contextlib.contextmanager
def start(
    model: Model,
    *,
    workers: int,
    threads: int = 1,
    max_tokens: int = 256,
    on_exit: Callable[[int, hop.WorkerStatus], object] | None = None,
) -> Iterator[Embedder]:
    """Runs the service until the end of the `with` block. $EMBED_WORKER is the worker's program."""
    command = [os.environ["EMBED_WORKER"], str(model.onnx), str(threads)]
    with (
        hop.Pool.create() as pool,
        hop.Workers(pool, command, count=workers, max_restarts=3, on_exit=on_exit),
        hop.Batcher(
            pool,
            "embed",
            "model",
            max_rows=32,
            max_elements=max(max_tokens, 1024),
            pad=dict.fromkeys(INPUTS, 0),
            trim=["hidden"],
            model_retries=2,
        ),
    ):
        yield Embedder(pool, model, max_tokens)
