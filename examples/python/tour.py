"""The code that the guide quotes, a function for each section. Both ends of every channel are in
this one process, to keep it short. examples/guide/tour.cpp is its twin."""

import os

import numpy as np

import tensorhop as hop


def views(pool: hop.Pool) -> None:
    grid = pool.empty((4, 6), "float32")  # a NumPy array whose bytes are in the pool
    grid[:] = np.arange(24).reshape(4, 6)

    columns = grid[1:3].T  # NumPy's views stay in the same bytes
    named = pool.tensor(columns, "grid")  # a hop.Tensor, still in the same bytes
    print(named.name, named.shape, named.numpy()[5, 0])


def bundles(pool: hop.Pool) -> None:
    batch = {"text": ["a cat", "a dog"], "ids": pool.empty((2, 128), "int64")}
    hop.publish(pool, "batch", batch)
    print(hop.lookup(pool, "batch", dict)["text"].tolist()[1])


def messages(pool: hop.Pool) -> None:
    with hop.Producer(pool, "embedded", message=object, depth=8) as out:
        out.send({"index": 42, "embedding": pool.empty(384, "float32")})

    for item in hop.Consumer(pool, "embedded", message=object):
        print(item["index"], item["embedding"].shape)


def fan_out(pool: hop.Pool) -> None:
    detector, recorder = hop.Producer(pool, "detector"), hop.Producer(pool, "recorder")
    frame = pool.empty((720, 1280, 3), "uint8")

    detector.send(frame)  # shares: `frame` is still ours, and now read-only
    recorder.send(hop.move(frame))  # so the recorder gets it read-only too

    image = hop.Consumer(pool, "detector").receive()
    assert image is not None
    print(image.writable)
    image.make_writable().numpy()[:] = 0  # a copy, since the recorder holds it too


def poll(scores: hop.Consumer[hop.Tensor]) -> None:
    try:
        score = scores.receive(timeout=0.1)
        print("the stream has ended" if score is None else f"got {score.tolist()}")
    except hop.TimeoutError:
        print("nothing yet")
    except hop.PeerLostError:
        print("the producer left without closing")


def endings(pool: hop.Pool) -> None:
    scores = hop.Consumer(pool, "scores")
    poll(scores)
    hop.Producer(pool, "scores").send(7)
    poll(scores)
    poll(scores)
    hop.Producer(pool, "scores").close()
    poll(scores)


def two_producers(pool: hop.Pool) -> None:
    for worker in range(2):
        results = hop.Producer(pool, "results", producers=2)
        results.send(worker)
        results.close()
    print([result.tolist() for result in hop.Consumer(pool, "results")])


def weights(pool: hop.Pool) -> None:
    loaded = np.full((384, 384), 0.5, np.float32)
    hop.publish(pool, "encoder", loaded)

    shared = hop.lookup(pool, "encoder").numpy()  # in any process of the pool
    print(shared[0, 0])  # a write would raise


def caching(pool: hop.Pool) -> None:
    cache = hop.Cache(pool, "embeddings", capacity=16 << 20, ttl=600)
    vector = cache.find_or_compute("a dog", lambda: np.full(384, 0.25, np.float32))
    print("cached", vector.numpy()[0])


def at_a_path(path: str) -> None:
    pool = hop.Pool.open_or_create(path, capacity=256 << 20, mode=0o660)
    print(pool.stats().participants, "at the path")


pool = hop.Pool.create(capacity=64 << 20, allocate_timeout=2)
views(pool)
bundles(pool)
messages(pool)
fan_out(pool)
endings(pool)
two_producers(pool)
weights(pool)
caching(pool)
at_a_path(f"/dev/shm/tour-{os.getpid()}")
