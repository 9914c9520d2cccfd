"""Any Python value as a message."""

import sys
import textwrap
import threading

import numpy as np
import pytest
from support import address, hop_once, run

import tensorhop as hop


def test_a_value_arrives_with_its_arrays_in_the_pool(pool):
    image = pool.empty((4, 6), "uint8")[::2]
    got = hop_once(pool, {"image": image, 3: ("cat", {1.5}), "mask": np.ones(3, bool)}, object)
    assert address(got["image"]) == address(image) and got["image"].strides == image.strides
    assert got[3] == ("cat", {1.5})
    assert pool.tensor(got["mask"]).raw == address(got["mask"])


def test_none_does_not_end_an_iteration(pool):
    consumer = hop.Consumer(pool, "values", object)
    with hop.Producer(pool, "values", object) as producer:
        for value in 1, None, {}:
            producer.send(value)
    assert list(consumer) == [1, None, {}]


def test_a_published_value_is_read_only(pool):
    hop.publish(pool, "model", {"layers": [np.ones(2)], "name": "tiny"}, kind=object)
    for got in hop.lookup(pool, "model", object), hop.lookup(pool, "model"):
        assert got["name"] == "tiny" and not got["layers"][0].flags.writeable


def test_an_array_keeps_its_memory_order_and_odd_dtype(pool):
    days = np.asfortranarray(np.arange(6).reshape(2, 3).astype("M8[D]"))
    got = hop_once(pool, days, object)
    assert np.array_equal(got, days) and got.flags.f_contiguous and pool.stats().buffers == 1


def test_workers_run_a_function_of_the_main_script(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        textwrap.dedent("""
            import functools, os, sys
            import tensorhop as hop

            def serve(greeting, pool):
                def answer(name):
                    return (greeting, name, sys.argv[1]) if name else os._exit(1)

                hop.Server(pool, "greet", object, object).serve(answer)

            if __name__ == "__main__":
                pool = hop.Pool.create()
                greet = functools.partial(serve, "hello")
                with hop.Workers(pool, greet, max_restarts=1, on_exit=lambda *_: None):
                    client = hop.Client(pool, "greet", object, object)
                    try:
                        client.call(None)
                    except hop.PeerLostError:
                        print(*client.call("again"))
        """)
    )
    assert run([sys.executable, str(script), "there"]) == "hello again there\n"


def test_workers_refuse_a_function_that_cannot_be_pickled(pool):
    with pytest.raises(hop.InvalidArgumentError, match="cannot be pickled"):
        hop.Workers(pool, threading.Lock().acquire)
