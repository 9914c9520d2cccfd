import threading
import types

import numpy as np
import pytest
from support import PATIENCE, address, hop_once, python, started

import tensorhop as hop


def test_iterates_in_order_until_the_producer_closes(pool: hop.Pool) -> None:
    consumer = hop.Consumer(pool, "numbers")
    with hop.Producer(pool, "numbers") as producer:
        for number in range(3):
            producer.send(number)
        assert repr(producer) == "<tensorhop.Producer 'numbers' of Tensor, 3 queued>"
    assert not consumer.done()
    assert [tensor.tolist() for tensor in consumer] == [0, 1, 2]
    assert consumer.done() and consumer.receive(0) is None
    with pytest.raises(hop.ClosedError):
        producer.send(3)


def test_an_exception_in_the_producers_block_is_a_loss(pool: hop.Pool) -> None:
    consumer = hop.Consumer(pool, "numbers")
    with pytest.raises(KeyError), hop.Producer(pool, "numbers") as producer:
        producer.send(1)
        raise KeyError
    assert next(consumer).tolist() == 1
    with pytest.raises(ConnectionError, match="without close"):
        next(consumer)


def test_a_killed_producers_message_arrives_and_then_the_loss(pool: hop.Pool) -> None:
    code = """
        producer = hop.Producer(hop.Pool.open(sys.argv[1]), "last")
        producer.send([1, 2])
        os.kill(os.getpid(), signal.SIGKILL)
    """
    consumer = hop.Consumer(pool, "last")
    with started(python(code, pool.address)):
        assert next(consumer).tolist() == [1, 2]
        with pytest.raises(hop.PeerLostError):
            consumer.receive(PATIENCE)


def test_timeouts_lose_nothing(pool: hop.Pool) -> None:
    producer, consumer = hop.Producer(pool, "one", depth=1), hop.Consumer(pool, "one")
    with pytest.raises(TimeoutError, match='channel "one": no message within 10 ms'):
        consumer.receive(timeout=0.01)
    producer.send(1, timeout=0)
    with pytest.raises(TimeoutError, match="no room for the message"):
        producer.send(2, timeout=0.01)
    assert pool.stats().buffers == 1
    assert consumer.receive(timeout=0).tolist() == 1


def test_a_dict_with_no_room_to_spill_is_out_of_memory() -> None:
    pool = hop.Pool.create(capacity=1 << 20, allocate_timeout=0.01)
    everything = pool.empty(1 << 20, "uint8")
    message = {str(index): everything for index in range(40)}
    with pytest.raises(hop.OutOfMemoryError):
        hop.Producer(pool, "dicts", dict).send(message, timeout=PATIENCE)


def test_a_dict_keeps_its_order_and_names_its_tensors(pool: hop.Pool) -> None:
    image = pool.empty((2, 2), "uint8")
    sent = {"z": image, "é\udcff": ["text"], "": pool.tensor(1, "old"), "again": image}
    got = hop_once(pool, types.MappingProxyType(sent), hop.Bundle)
    assert list(got) == [tensor.name for tensor in got.values()] == list(sent)
    assert got["z"].raw == got["again"].raw == address(image)
    assert hop_once(pool, {}, dict) == {}
    assert len(hop_once(pool, {str(index): index for index in range(1024)}, dict)) == 1024


def test_the_wrong_kind_of_message_is_a_type_error(pool: hop.Pool) -> None:
    with pytest.raises(TypeError, match="takes one array, not a dict"):
        hop_once(pool, {"x": 1})
    with pytest.raises(TypeError, match="takes a dict of arrays, not ndarray"):
        hop_once(pool, np.ones(1), dict)
    with pytest.raises(TypeError, match="the key 1 is not a str"):
        hop_once(pool, {1: 1}, dict)
    with pytest.raises(TypeError, match="Tensor or dict"):
        hop.Producer(pool, "list", list)
    with hop.Producer(pool, "tensors"), pytest.raises(TypeError, match="Bundle"):
        hop.Consumer(pool, "tensors", dict)


def test_threads_share_both_ends(pool: hop.Pool) -> None:
    producer, consumer = hop.Producer(pool, "shared", depth=2), hop.Consumer(pool, "shared")
    got: list[int] = []

    def send(first: int) -> None:
        for number in range(first, 2000, 2):
            producer.send(np.array(number))

    senders = [threading.Thread(target=send, args=(first,)) for first in range(2)]
    takers = [
        threading.Thread(target=lambda: got.extend([tensor.tolist() for tensor in consumer]))
        for _ in range(2)
    ]
    for thread in senders + takers:
        thread.start()
    for thread in senders:
        thread.join()
    producer.close()
    for thread in takers:
        thread.join()
    assert sorted(got) == list(range(2000))
    assert pool.stats().buffers == 0


def test_closing_a_consumer_ends_another_threads_wait(pool: hop.Pool) -> None:
    consumer = hop.Consumer(pool, "quiet")
    threading.Timer(0.01, consumer.close).start()
    with pytest.raises(hop.ClosedError):
        consumer.receive()


def test_published_arrays_are_shared_and_read_only(pool: hop.Pool) -> None:
    weights = pool.empty(4, "float32")
    hop.publish(pool, "one", weights)
    hop.publish(pool, "many", {"weights": weights})
    for tensor in hop.lookup(pool, "one"), hop.lookup(pool, "many")["weights"]:
        assert tensor.raw == address(weights)
        with pytest.raises(ValueError, match="read-only"):
            tensor.numpy()[0] = 1
        with pytest.raises(ValueError, match="WRITEABLE"):
            tensor.numpy().flags.writeable = True
    with pytest.raises(TypeError):
        hop.lookup(pool, "one", dict)
    hop.unpublish(pool, "one")
    with pytest.raises(LookupError, match='"one"'):
        hop.lookup(pool, "one")


def test_a_state_dict_of_thousands_of_tensors_is_published(pool):
    weights = {f"experts.{index}.weight": np.full(2, index, np.float32) for index in range(4320)}
    hop.publish(pool, "weights", weights)
    found = hop.lookup(pool, "weights")
    assert list(found) == list(weights)
    assert found["experts.4319.weight"].numpy().tolist() == [4319, 4319]
