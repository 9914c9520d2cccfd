"""The code that the guide quotes for calls and services. Each server is a thread of this process,
to keep it short; it behaves the same in a worker. examples/guide/services.cpp is its twin."""

import threading
from collections.abc import Iterator

import tensorhop as hop


def calls(pool: hop.Pool) -> None:
    server = hop.Server(pool, "greet", request=object, reply=object)
    threading.Thread(target=server.serve, args=[lambda name: f"hello {name}"]).start()

    client = hop.Client(pool, "greet", request=object, reply=object)
    print(client.call("cat", timeout=30))
    future = client.submit("dog")
    print(future.get())
    server.close()


def count_up(end: int) -> Iterator[int]:
    yield from range(end)


def streams(pool: hop.Pool) -> None:
    with hop.Server(pool, "count", request=object, reply=object) as server:
        threading.Thread(target=server.serve, args=[count_up]).start()
        client = hop.Client(pool, "count", request=object, reply=object)
        for number in client.stream(3):
            print(number)


def batches(pool: hop.Pool) -> None:
    def work() -> None:
        def shout(texts: list[str]) -> list[str]:
            return [f"{text}{hop.current_call().parameters['mark']}" for text in texts]

        server.serve_batches(shout, max_size=16)

    with hop.Server(pool, "shout", request=object, reply=object) as server:
        threading.Thread(target=work).start()
        client = hop.Client(pool, "shout", request=object, reply=object)
        print(client.call("hello", parameters={"mark": "!"}, trace="request 7"))


def signature(pool: hop.Pool) -> None:
    server = hop.Server(pool, "model", max_queue=100, inputs={"x": ("float32", (-1, 4))})
    print(*hop.Client(pool, "model").inputs())
    server.close()


with hop.Pool.create() as pool:
    calls(pool)
    streams(pool)
    batches(pool)
    signature(pool)
