"""tensorhop-gateway's HTTP in front of `serve_batches`. TENSORHOP_GATEWAY is that program."""

import contextlib
import os
import signal
import sys

import serving_job as job

import tensorhop as hop


def work(pool: hop.Pool) -> None:
    model = job.load_model(os.environ["MODEL"])

    def predict(batch: list[hop.Bundle]) -> list[dict[str, int]]:
        return [{"answer": one} for one in model([request["image"].numpy() for request in batch])]

    server = hop.Server(pool, "predict")
    server.serve_batches(predict, max_size=job.MAX_BATCH, max_delay=job.MAX_DELAY)


if __name__ == "__main__":
    pool = hop.Pool.create()
    os.environ["MODEL"] = sys.argv[1]
    ports = "--listen", f"{job.HOST}:0", "--http", f"{job.HOST}:{sys.argv[2]}"
    with (
        hop.Workers(pool, work, count=job.MODEL_WORKERS),
        hop.Workers(pool, [os.environ["TENSORHOP_GATEWAY"], "export", *ports, "predict"]),
        contextlib.suppress(KeyboardInterrupt),
    ):
        while True:
            signal.pause()
