"""Streams the partial sums of an array. stream_host.py starts it."""

from collections.abc import Iterator

import tensorhop as hop


def partial_sums(request: hop.Bundle) -> Iterator[dict[str, float]]:
    total = 0.0
    for value in request["x"].numpy():
        total += float(value)
        yield {"sum": total}


pool = hop.Pool.inherit()
server = hop.Server(pool, "sums", max_queue=100, inputs={"x": ("float32", (-1,))})
server.serve(partial_sums)
