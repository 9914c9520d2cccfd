"""Classifies images over HTTP. It takes uvicorn's options, and SIGRTMIN rolls out model.py anew."""

import os
import signal
import sys
from threading import Thread

import uvicorn
from fastapi import FastAPI, HTTPException, Request, responses

import tensorhop as hop


def work(pool: hop.Pool) -> None:  # in each model worker
    from model import classify

    server = hop.Server(pool, "classify", hop.Tensor, object)
    server.serve_batches(lambda files: classify(files, **hop.current_call().parameters), max_size=8)


def make_app() -> FastAPI:  # in each uvicorn worker
    app, pool = FastAPI(), hop.Pool.open(os.environ["POOL"])
    client = hop.Client(pool, "classify", hop.Tensor, object)
    app.get("/metrics", response_class=responses.PlainTextResponse)(pool.metrics)

    @app.post("/classify")
    async def ask(http: Request, top_k: int = 5) -> object:
        file, id = await http.body(), http.headers.get("X-Request-ID")
        try:
            return await client.submit(file, 30, retries=1, parameters={"top_k": top_k}, trace=id)
        except hop.Error as error:
            status = 400 if isinstance(error, ValueError | TypeError) else 503
            raise HTTPException(status, str(error).splitlines()[0]) from None

    return app


if __name__ == "__main__":  # in the host, which owns the pool and all the workers
    with hop.Pool.create() as pool, hop.Workers(pool, work, count=2, max_restarts=3) as workers:
        os.environ["POOL"] = pool.address

        def roll_out() -> None:  # If the new version fails, this raises, and the old one stays.
            workers.replace(work, count=2, max_restarts=3)
            print("The new version is serving.", flush=True)

        signal.signal(signal.SIGRTMIN, lambda *_: Thread(target=roll_out).start())
        uvicorn.main(["__main__:make_app", "--factory", "--workers=2", *sys.argv[1:]])
