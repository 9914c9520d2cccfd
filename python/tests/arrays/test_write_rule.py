"""Who may write to an array once it has been sent."""

import asyncio
import collections
import hashlib
import io
from typing import Any

import numpy as np
import pytest
from support import PATIENCE, address, hop_once, need, numpy_dtype

import tensorhop as hop

LARGE = 1 << 18  # elements; enough for private pages to be mapped, not copied


@pytest.fixture
def torch() -> Any:
    return need("torch", "python/test --torch installs it")


def test_a_share_makes_the_array_and_its_base_read_only_for_good(pool):
    whole = pool.zeros((2, 3), "int32")
    row = whole[1]
    got = hop_once(pool, row)
    assert (got.raw, got.writable, got.tolist()) == (address(row), False, [0, 0, 0])
    for array in whole, row, whole.T, got.numpy():
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True
    assert hop_once(pool, whole).raw == address(whole)


@pytest.mark.parametrize("kind", [hop.Tensor, object])
def test_a_move_hands_over_and_takes_the_array_from_its_sender(pool, kind):
    tensor = hop_once(pool, np.arange(4))
    array = tensor.numpy()
    got = hop_once(pool, hop.move(array), kind)
    got = got if kind is object else got.numpy()
    assert (address(got), got.flags.writeable) == (address(array), True)
    with pytest.raises(ValueError, match="read-only"):
        array[0] = 1
    for use in tensor.numpy, lambda: hop_once(pool, array, kind), lambda: pool.tensor(array[1:]):
        with pytest.raises(hop.InvalidArgumentError, match=r"handed over by tensorhop\.move"):
            use()


def test_a_move_works_at_any_depth(pool):
    arrays = [pool.zeros((2, 3)) for _ in range(3)]
    tensor = pool.tensor([1, 2])
    places = [*map(address, arrays), tensor.raw]
    message = [{"a": (hop.move(arrays[0]),)}, hop.move({"b": [arrays[1], tensor]}), arrays[2].T]
    first, second, shared = hop_once(pool, message, object)
    got = [first["a"][0], second["b"][0], shared, second["b"][1].numpy()]
    assert [address(each) for each in got] == places
    assert [each.flags.writeable for each in got] == [True, True, False, True]


def test_a_move_of_rows_whose_array_is_kept_is_a_share(pool):
    whole = pool.zeros((2, 3))
    rows = [hop_once(pool, hop.move(whole[index])) for index in range(2)]
    assert [(row.raw, row.writable) for row in rows] == [(address(each), False) for each in whole]
    assert hop_once(pool, hop.move(pool.zeros((2, 3))[1])).writable


def test_an_array_with_other_writable_views_is_copied(pool):
    whole = pool.zeros(4)
    for other in lambda: whole[1:], lambda: memoryview(pool.tensor(whole))[1:]:
        view = other()
        got = hop_once(pool, whole)
        view[0] = 7.0
        assert (got.tolist(), got.writable, whole[1]) == ([0, 0, 0, 0], False, 7)
        whole[1] = 0


def test_a_narrow_float_is_shared_like_any_other(pool):
    whole = pool.zeros((2, 4), numpy_dtype("bfloat16"))
    assert hop_once(pool, whole[0]).raw == address(whole)
    assert not whole.flags.writeable


def test_a_move_reaches_into_any_dict_or_tuple_and_a_stand_in_sends_its_value(pool):
    pair = collections.namedtuple("Pair", "first second")(pool.zeros(2), pool.zeros(2))
    assert hop_once(pool, hop.move(list(pair))).tolist() == [[0, 0], [0, 0]]
    moved = hop.move(collections.OrderedDict(pair=pair))["pair"]
    assert hop_once(pool, moved.first).writable
    with hop.ProcessPool(1, context="fork", pool=pool) as workers:
        workers.apply(np.ndarray.fill, (moved.second, 1))
    assert pair.second.tolist() == [0, 0]


def test_an_array_that_has_gone_does_not_make_a_copy_needed(pool):
    tensor = hop_once(pool, pool.zeros(2))
    assert np.asarray(tensor).sum() == 0
    place = tensor.raw
    assert tensor.make_writable().raw == place


def test_a_send_that_fails_takes_nothing(pool):
    out = hop.Producer(pool, "narrow", depth=1)
    out.send([0])
    array = pool.zeros(2)
    for message in array, hop.move(array):
        with pytest.raises(hop.TimeoutError):
            out.send(message, timeout=0)
    server = hop.Server(pool, "busy", max_queue=1)
    client = hop.Client(pool, "busy")
    waiting = client.submit({})
    with pytest.raises(hop.OverloadedError):
        client.call({"x": hop.move(array)})
    waiting.cancel()
    server.close()
    array[:] = 1
    assert hop_once(pool, hop.move(array)).writable


def test_share_writable_and_make_writable(pool):
    mine = pool.zeros(2)
    hop_once(pool, pool.tensor(mine).share_writable()).numpy()[0] = 1
    mine[1] = 2
    assert hop_once(pool, mine).make_writable().raw == address(mine)
    assert mine.tolist() == [1, 2]

    kept = pool.zeros(2)
    first, second = hop_once(pool, kept), hop_once(pool, kept)
    with pytest.raises(hop.InvalidArgumentError, match="read-only"):
        first.share_writable()
    first.make_writable().numpy()[0] = 1
    assert kept.tolist() == [0, 0]
    place = address(kept)
    del kept
    assert (second.make_writable() is second, second.raw, second.writable) == (True, place, True)


@pytest.mark.parametrize("kind", [dict, object])
@pytest.mark.parametrize("in_loop", [False, True])
def test_what_a_handler_gives_is_handed_over_unless_it_is_kept(pool, serve, kind, in_loop):
    kept = pool.zeros(2)

    def reply(request):
        return {"same": np.asarray(request["x"]), "kept": kept}

    def items(request):
        yield reply({"x": request.pop("x")})

    async def ask_in_loop(handler):
        with hop.Server(pool, handler.__name__, kind, kind) as server:
            serving = asyncio.create_task(server.serve_async(handler))
            stream = hop.Client(pool, handler.__name__, kind, kind).stream({"x": hop.move(array)})
            got = await stream.receive_async(PATIENCE)
            serving.cancel()
            return got

    for handler in reply, items:
        array = pool.zeros(2)
        if in_loop:
            got = asyncio.run(ask_in_loop(handler))
        else:
            client = serve(handler, kind, kind, name=handler.__name__)
            got = client.stream({"x": hop.move(array)}).receive(PATIENCE)
        same, shared = np.asarray(got["same"]), np.asarray(got["kept"])
        assert (address(same), same.flags.writeable) == (address(array), True)
        assert (address(shared), shared.flags.writeable) == (address(kept), False)
        assert not kept.flags.writeable


def test_a_moved_request_is_the_handlers_although_its_sender_has_not_yet_returned(pool, serve):
    client = serve(lambda request: {"same": np.asarray(request["x"])})
    for _ in range(500):
        array = pool.zeros(2)
        assert address(client.call({"x": hop.move(array)})["same"].numpy()) == address(array)


def test_a_handler_that_writes_to_a_request_that_may_be_retried_is_told_the_way_out(serve):
    client = serve(lambda request: request["x"].numpy().fill(1))
    with pytest.raises(hop.RemoteError, match=r"read-only.*make_writable"):
        client.call({"x": [0]}, retries=1)


def test_a_request_that_waits_for_room_is_taken_when_it_is_submitted():
    pool = hop.Pool.create(capacity=1 << 20)

    async def main():
        server, client = hop.Server(pool, "s"), hop.Client(pool, "s")
        shared, moved = pool.zeros(32), pool.zeros(32)
        rest = pool.empty((1 << 20) - 512, "uint8")
        future = client.submit({"shared": shared, "moved": hop.move(moved), "copied": [1]})
        assert not (shared.flags.writeable or moved.flags.writeable)
        del rest
        request = (await server.accept_async(PATIENCE)).request
        assert [each.writable for each in request.values()] == [False, True, True]
        assert (request["shared"].raw, request["moved"].raw) == (address(shared), address(moved))
        future.cancel()

    asyncio.run(main())


def test_a_batcher_refuses_objects(pool):
    with hop.Batcher(pool, "front", "model"), pytest.raises(hop.TypeMismatchError, match="pickled"):
        hop.Client(pool, "front", object, object).call({"text": "a dog"}, PATIENCE)


@pytest.mark.parametrize("size", [5, LARGE])
def test_pytorch_gets_private_pages_of_a_read_only_tensor(pool, torch, size):
    hop.publish(pool, "x", np.full(size, 255, np.float32))
    for as_torch in hop.Tensor.torch, torch.from_dlpack:
        tensor = hop.lookup(pool, "x").slice(0, 1, size)
        as_torch(tensor).div_(255)
        sent = hop_once(pool, tensor)
        for seen in tensor, tensor.slice(0, 1, 3), tensor.clone(), sent:
            assert set(seen.tolist()) == set(np.from_dlpack(seen)) == set(memoryview(seen)) == {1}
        assert not sent.writable
        assert set(hop.lookup(pool, "x").tolist()) == {255}
    hop.publish(pool, "object", torch.full((size,), 255.0), kind=object)
    hop.lookup(pool, "object", object).div_(255)
    assert hop.lookup(pool, "object", object).min() == 255
    shared = hop.lookup(pool, "x")
    assert address(np.from_dlpack(shared)) == hop.lookup(pool, "x").raw


@pytest.mark.parametrize("kind", [hop.Tensor, object])
def test_a_pytorch_tensor_in_the_pool_is_copied_unless_it_is_moved(pool, torch, kind):
    def as_torch(got):
        return got if kind is object else got.torch()

    for mine in pool.tensor(np.zeros(4)).torch(), torch.from_numpy(pool.zeros(4)):
        copy = as_torch(hop_once(pool, mine, kind))
        mine += 1
        assert copy.tolist() == [0] * 4
        place = mine.data_ptr()
        assert as_torch(hop_once(pool, hop.move(mine), kind)).data_ptr() == place
        for use in mine.zero_, lambda mine=mine: hop_once(pool, mine, kind):
            with pytest.raises(hop.InvalidArgumentError, match="handed over"):
                use()

    whole = pool.tensor(np.zeros(4)).torch()
    as_torch(hop_once(pool, hop.move(whole[:2]), kind)).fill_(1)
    assert whole.tolist() == [0] * 4


def test_torch_asarray_never_reads_raw_bytes_and_files_still_do(pool, torch):
    tensor = pool.tensor(np.array([[1, 2], [3, 4]], np.int32))
    with pytest.raises((BufferError, RuntimeError, ValueError)):
        torch.asarray(tensor)
    assert io.BytesIO().write(tensor) == 16
    assert hashlib.sha256(tensor).digest() == hashlib.sha256(tensor.numpy()).digest()


def test_the_only_array_on_a_buffer_is_shared_only_by_a_send_that_goes(pool):
    out, into = hop.Producer(pool, "full", depth=1), hop.Consumer(pool, "full")
    out.send(np.zeros(1))
    array = pool.zeros(3)
    with pytest.raises(hop.TimeoutError):
        out.send(array, 0)
    array[0] = 1
    into.receive(0)
    out.send(array, 0)
    got = into.receive(0)
    assert (got.raw, got.writable, got.tolist()) == (address(array), False, [1, 0, 0])
    assert not (array.flags.writeable or array.base.flags.writeable or pool.tensor(array).writable)


def test_a_moved_array_that_was_copied_stays_moved_once_it_is_alone(pool):
    array = pool.zeros(3)
    other = array[1:]
    assert hop_once(pool, hop.move(array)).raw != address(array)
    del other
    with pytest.raises(hop.InvalidArgumentError, match="handed over"):
        hop_once(pool, array)
