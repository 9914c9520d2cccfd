"""Streams a language model's text over HTTP on loopback. SIGHUP rolls out a new version."""

from __future__ import annotations

import argparse
import asyncio
import itertools
import signal
import sys
from pathlib import Path
from typing import Any

from aiohttp import web

import tensorhop as hop

STATUS = {hop.Errc.invalid_argument: 400, hop.Errc.overloaded: 429, hop.Errc.timeout: 504}
FORM = 'Send JSON such as {"prompt": "Once", "max_tokens": 50, "conversation": "anna"}.\n'


async def read_request(http: web.Request) -> dict[str, Any]:
    try:
        body = await http.json()
    except ValueError as error:
        raise web.HTTPBadRequest(text=f"The body is not JSON: {error}. {FORM}") from None
    request = {"max_tokens": 50, "conversation": None, **body} if isinstance(body, dict) else {}
    match request:
        case {"prompt": str(prompt), "max_tokens": int(count), "conversation": str() | None}:
            if prompt and count > 0 and len(request) == 3:
                return request
    raise web.HTTPBadRequest(
        text=f"It needs a prompt that is not empty, and max_tokens must be positive. {FORM}"
    )


class FrontEnd:
    def __init__(self, pool: hop.Pool) -> None:
        self._client = hop.Client(pool, "generate", request=object, reply=object)

    async def generate(self, http: web.Request) -> web.StreamResponse:
        request = await read_request(http)
        response = web.StreamResponse(headers={"Content-Type": "text/plain; charset=utf-8"})
        # A client that hangs up cancels this task. Leaving the block then stops the generation.
        with self._client.stream(request, affinity=request["conversation"], retries=1) as stream:
            try:
                facts = await anext(stream)
            except hop.Error as error:
                text = str(error).partition("\n")[0]  # The rest is the worker's traceback.
                return web.Response(status=STATUS.get(error.code, 502), text=text + "\n")
            response.headers.update({f"X-{name}": str(value) for name, value in facts.items()})
            await response.prepare(http)
            # An error from here on breaks the connection, so a cut text never looks complete.
            async for text in stream:
                await response.write(text.encode())
        return response

    async def stats(self, _: web.Request) -> web.Response:
        stats = self._client.stats()
        names = ("servers", "queued", "running", "completed", "failed", "cancelled")
        return web.json_response({name: getattr(stats, name) for name in names})


async def serve(options: argparse.Namespace) -> None:
    worker = [sys.executable, str(Path(__file__).with_name("worker.py")), options.model]
    settings: dict[str, Any] = {"count": options.workers, "max_restarts": 3, "stop_timeout": 120}
    pool = hop.Pool.create()
    front_end = FrontEnd(pool)
    app = web.Application()
    app.add_routes([web.post("/generate", front_end.generate), web.get("/stats", front_end.stats)])
    runner = web.AppRunner(app, handler_cancellation=True)

    with hop.Workers(pool, [*worker, "1"], **settings) as workers:
        signals: asyncio.Queue[int] = asyncio.Queue()
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", options.port).start()
        print(f"listening on http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
        for version in itertools.count(2):
            if await signals.get() != signal.SIGHUP:
                break
            try:
                await asyncio.to_thread(workers.replace, [*worker, str(version)], **settings)
                print(f"version {version} is serving", flush=True)
            except hop.Error as error:
                print(f"version {version} did not start, so the old one stays: {error}", flush=True)
        await runner.cleanup()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="./run generate", description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--port", type=int, default=8080, help="0 takes a free one")
    try:
        asyncio.run(serve(parser.parse_args()))
    except (hop.Error, OSError, OverflowError) as error:
        sys.exit(f"generate: {error}")
