"""worker.py MODEL VERSION: serves "generate", and switches streams after each token."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from typing import Any

import torch
from model import Model

import tensorhop as hop

torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // hop.this_worker.count()))
model = Model(sys.argv[1])


async def generate(request: dict[str, Any]) -> AsyncIterator[object]:
    """The first item says who answers. Each of the others is a piece of text."""
    conversation, max_tokens = request["conversation"], request["max_tokens"]
    try:
        tokens = model.encode(request["prompt"], max_tokens)
    except ValueError as error:
        raise hop.InvalidArgumentError(str(error)) from None
    cache = model.recall(conversation, tokens)
    yield {"Worker": os.getpid(), "Version": sys.argv[2], "Reused-Tokens": cache.get_seq_length()}
    for text in model.generate(tokens, max_tokens, cache, conversation):
        yield text
        await asyncio.sleep(0)


# Opening the server tells the host that this worker is ready, so it comes after the model.
server = hop.Server(hop.Pool.inherit(), "generate", request=object, reply=object)
asyncio.run(server.serve_async(generate))
