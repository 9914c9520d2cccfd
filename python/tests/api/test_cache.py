import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import PATIENCE, address, python, run, started

import tensorhop as hop


def never():
    raise AssertionError("it was computed again")


def test_finds_an_array_uncopied_and_read_only(pool):
    cache = hop.Cache(pool, "rows")
    array = pool.empty(3, np.int32)
    array[:] = 1, 2, 3
    assert cache.find("é") is None
    cache.put("é", array)
    found = cache.find("é".encode()).numpy()
    assert address(found) == address(array) and not found.flags.writeable
    assert cache.stats() == hop.CacheStats(1, 512, 1, 1, 0, 16 << 20)
    cache.erase(bytearray("é".encode()))
    assert cache.find("é") is None and found.tolist() == [1, 2, 3]
    assert repr(cache) == "<tensorhop.Cache 'rows' of Tensor>"


def test_entries_outlive_the_process_that_put_them(pool):
    code = 'hop.Cache(hop.Pool.open(sys.argv[1]), "c", dict).put(b"\\0", {"x": [4, 5]})'
    run(python(code, pool.address))
    cache = hop.Cache(pool, "c", dict)
    assert cache.find(b"\0")["x"].tolist() == [4, 5] and cache.find(b"") is None
    cache.clear()
    assert pool.stats().used_bytes == 0


def test_keeps_any_value_and_no_reader_can_change_it(pool):
    cache = hop.Cache(pool, "values", object)
    cache.put("k", {"name": "a", "small": np.arange(3), "large": np.arange(100_000)})
    for name in ("small", "large"):
        array = cache.find("k")[name]
        if array.flags.writeable:
            array[1] = 9
        assert cache.find("k")[name][1] == 1
    assert cache.find_or_compute("none", lambda: None) is None
    assert cache.find_or_compute("none", never) is None
    assert cache.find("none", default=1) is None and cache.find("other", default=1) == 1


def test_one_thread_of_many_computes(pool):
    cache = hop.Cache(pool, "rows")
    together, computed = threading.Barrier(8), []

    def compute():
        computed.append(1)
        time.sleep(0.05)  # It only gives a second computation its chance.
        return np.arange(3)

    def ask(_):
        together.wait(PATIENCE)
        return cache.find_or_compute("k", compute).tolist()

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(ask, range(8))) == [[0, 1, 2]] * 8
    assert computed == [1]


def test_takes_over_from_one_that_raises_or_dies(pool):
    cache = hop.Cache(pool, "rows")
    with pytest.raises(ZeroDivisionError):
        cache.find_or_compute("k", lambda: 1 / 0)
    code = """
        cache = hop.Cache(hop.Pool.open(sys.argv[1]), "rows")
        cache.find_or_compute("k", lambda: (print(flush=True), signal.pause()))
    """
    with started(python(code, pool.address)) as other:
        other.stdout.readline()
        with pytest.raises(hop.TimeoutError, match="another is computing"):
            cache.find_or_compute("k", never, timeout=0.05)
        other.kill()
        assert cache.find_or_compute("k", lambda: [7]).tolist() == [7]


def test_a_signal_ends_the_wait_for_another(pool):
    cache = hop.Cache(pool, "rows")
    code = """
        cache = hop.Cache(hop.Pool.open(sys.argv[1]), "rows")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            cache.find_or_compute("k", list)
        except KeyboardInterrupt:
            print(int(signal.SIGALRM))
    """
    said = cache.find_or_compute("k", lambda: int(run(python(code, pool.address))))
    assert said.tolist() == signal.SIGALRM


def test_gives_way_to_an_allocation(pool):
    cache = hop.Cache(pool, "rows", capacity=64 << 20)
    for key in "abc":
        cache.put(key, pool.empty(16 << 20, np.uint8))
    assert pool.empty(64 << 20, np.uint8).nbytes == 64 << 20
    assert cache.stats().evictions == 3


def test_mistakes_are_explained(pool):
    cache = hop.Cache(pool, "rows", capacity=4096, ttl=60)
    with pytest.raises(hop.TypeMismatchError, match="str or bytes, not int"):
        cache.find(1)
    with pytest.raises(hop.TypeMismatchError, match="not a dict"):
        cache.put("k", {"x": [1]})
    with pytest.raises(hop.TypeMismatchError):
        hop.Cache(pool, "rows", dict)
    with pytest.raises(hop.InvalidArgumentError, match="ttl"):
        hop.Cache(pool, "rows", ttl=1)
    with pytest.raises(hop.LimitExceededError, match="capacity"):
        cache.put("k", np.zeros(4096))
    hop.remove_cache(pool, "rows")
    with pytest.raises(hop.ClosedError, match="removed"):
        cache.find("k")


def test_a_batcher_answers_the_rows_that_it_has_seen(pool, serve):
    seen = []

    def model(batch):
        seen.extend(batch["x"].tolist())
        return {"y": 2 * batch["x"].numpy()}

    serve(model, name="model")
    with hop.Batcher(pool, "front", "model", cache_bytes=1 << 20) as batcher:
        client = hop.Client(pool, "front")
        assert client.call({"x": [1, 2]})["y"].tolist() == [2, 4]
        assert client.call({"x": [2, 3, 1]})["y"].tolist() == [4, 6, 2]
        stats = batcher.cache_stats()
        assert (stats.entries, stats.hits, stats.capacity) == (3, 2, 1 << 20)
        batcher.clear_cache()
        assert client.call({"x": [1]})["y"].tolist() == [2]
    assert seen == [1, 2, 3, 1]


def test_a_batcher_sorts_text_by_its_length(pool, serve):
    batches = []

    def model(batch):
        batches.append(batch["text"].tolist())
        return {"same": batch["text"]}

    serve(model, name="model")
    texts = ["long text", "a", "longer text", "bb"]
    with hop.Batcher(pool, "front", "model", max_rows=2, length_of="text"):
        assert hop.Client(pool, "front").call({"text": texts})["same"].tolist() == texts
    assert sorted(batches) == [["a", "bb"], ["long text", "longer text"]]


def test_a_batcher_tells_the_model_that_its_callers_have_gone(pool):
    server = hop.Server(pool, "model")
    with hop.Batcher(pool, "front", "model"):
        future = hop.Client(pool, "front").submit({"x": [1]}, priority="high")
        call = server.accept(PATIENCE)
        assert call.priority == "high" and not call.cancelled()
        future.cancel()
        deadline = time.monotonic() + PATIENCE
        while not call.cancelled():
            assert time.monotonic() < deadline
            time.sleep(0.005)
