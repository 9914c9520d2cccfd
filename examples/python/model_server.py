"""Serves a model on two workers, with batching, and prints its metrics."""

import numpy as np

import tensorhop as hop


def work(pool: hop.Pool) -> None:
    weights = np.ones((4, 1), np.float32)  # Load the model before serving.
    server = hop.Server(pool, "model", inputs={"x": ("float32", (-1, 4))})
    server.serve(lambda batch: {"y": batch["x"].numpy() @ weights})


if __name__ == "__main__":
    with (
        hop.Pool.create() as pool,
        hop.Workers(pool, work, count=2, max_restarts=4),
        hop.Batcher(pool, "score", "model", max_rows=32, model_retries=1),
    ):
        client = hop.Client(pool, "score")
        requests = ({"x": np.full((1, 4), number, np.float32)} for number in range(100))
        print(sum(reply["y"].numpy().item() for reply in client.map(requests)))
        print(pool.metrics())
