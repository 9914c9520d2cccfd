"""FastAPI and uvicorn in front of `serve_batches`, as in examples/web_service."""

import os
import sys

import serving_job as job
import uvicorn
from fastapi import FastAPI, Request

import tensorhop as hop


def work(pool: hop.Pool) -> None:
    model = job.load_model(os.environ["MODEL"])
    server = hop.Server(pool, "predict", hop.Tensor, object)
    server.serve_batches(model, max_size=job.MAX_BATCH, max_delay=job.MAX_DELAY)


def make_app() -> FastAPI:
    client = hop.Client(hop.Pool.open(os.environ["POOL"]), "predict", hop.Tensor, object)

    async def predict(http: Request) -> object:
        return await client.submit(await http.body(), job.TIMEOUT, retries=1)

    app = FastAPI()
    app.post("/predict")(predict)
    return app


if __name__ == "__main__":
    pool = hop.Pool.create()
    os.environ.update(MODEL=sys.argv[1], POOL=pool.address)
    with hop.Workers(pool, work, count=job.MODEL_WORKERS):
        uvicorn.run(
            "__main__:make_app",
            factory=True,
            host=job.HOST,
            port=int(sys.argv[2]),
            workers=job.HTTP_WORKERS,
            log_level="warning",
            timeout_worker_healthcheck=600,  # The server is stopped between its rounds.
        )
