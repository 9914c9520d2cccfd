"""A worker that answers several requests at once, and a call with a parameter."""

import tensorhop as hop


def shout(texts: list[str]) -> list[str]:
    marks = hop.current_call().parameters.get("marks", 1)
    return [text.upper() + "!" * marks for text in texts]


def work(pool: hop.Pool) -> None:
    hop.Server(pool, "shout", object, object).serve_batches(shout, max_size=16)


if __name__ == "__main__":
    with hop.Pool.create() as pool, hop.Workers(pool, work):
        client = hop.Client(pool, "shout", object, object)
        print(client.call("hello", parameters={"marks": 3}, trace="request 7"))
        print(*client.map(["a", "b", "c"]))
