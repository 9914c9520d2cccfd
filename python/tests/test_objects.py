"""Any Python value as a message."""

import numpy as np
from support import address, hop_once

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
