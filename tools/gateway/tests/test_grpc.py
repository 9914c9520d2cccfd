"""What only gRPC has: typed contents, deadlines, cancels and streams. The calls go straight to an
exporter, and again through an importer behind another."""

import asyncio
import queue

import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from harness import (
    CHANNEL_OPTIONS,
    MIB,
    PATIENCE,
    TIMED_OUT,
    eventually,
    inputs,
    refusal,
    request,
    strings,
    tensor,
)

ROUTES = ["grpc", "grpc over grpc"]

pytestmark = pytest.mark.usefixtures("leaves_nothing_in_any_pool")


def start_stream(client, **options):
    """Returns a function that gives the next result or error."""
    got = queue.Queue()
    client.start_stream(lambda result, error: got.put(error or result), **options)
    return lambda: got.get(timeout=PATIENCE)


def is_final(result):
    return result.get_response().parameters["triton_final_response"].bool_param


def test_typed_contents_are_read(route, world):
    cases = [
        ("BOOL", "bool_contents", [True, False]),
        ("INT8", "int_contents", [-128, 127]),
        ("INT16", "int_contents", [-32768, 32767]),
        ("INT32", "int_contents", [-(2**31), 2**31 - 1]),
        ("INT64", "int64_contents", [-(2**63), 2**63 - 1]),
        ("UINT8", "uint_contents", [0, 255]),
        ("UINT16", "uint_contents", [0, 65535]),
        ("UINT32", "uint_contents", [0, 2**32 - 1]),
        ("UINT64", "uint64_contents", [0, 2**64 - 1]),
        ("FP32", "fp32_contents", [0.5, -2.0]),
        ("FP64", "fp64_contents", [0.1, 1e300]),
        ("BYTES", "bytes_contents", [b"", b"\xfe"]),
    ]
    tensors = [tensor(kind, [2], kind, **{field: values}) for kind, field, values in cases]
    response = world.stub(route.gateway.address).ModelInfer(
        request("echo", [*tensors, tensor("FP16", [0])])
    )
    for kind, _, values in cases:
        assert triton.InferResult(response).as_numpy(kind).tolist() == values


def test_asynchronous_calls_each_get_their_own_reply(client):
    got = queue.Queue()
    for x in range(300):
        client.async_infer("echo", inputs(x=x), lambda result, error, x=x: got.put((x, result)))
    for _ in range(300):
        x, result = got.get(timeout=PATIENCE)
        assert result.as_numpy("x") == [x]


def test_the_asyncio_client_works(route):
    async def main():
        options = {"channel_args": CHANNEL_OPTIONS}
        async with triton_aio.InferenceServerClient(route.gateway.address, **options) as client:
            return await asyncio.gather(*(client.infer("echo", inputs(x=x)) for x in range(20)))

    assert [result.as_numpy("x")[0] for result in asyncio.run(main())] == list(range(20))


def test_a_deadline_ends_the_call_and_its_handler(client, route):
    assert refusal(client.infer, "hold", inputs(x=1), client_timeout=0.2).startswith(TIMED_OUT)
    eventually(lambda: route.machine.stats("hold")["running"] == 0)


def test_a_cancel_reaches_the_handler(client, route):
    begun, cancelled = route.machine.count("begun"), route.machine.count("cancelled")
    got = queue.Queue()
    call = client.async_infer("hold", inputs(x=1), lambda result, error: got.put(error))
    eventually(lambda: route.machine.count("begun") > begun)
    call.cancel()
    assert got.get(timeout=PATIENCE).status() == "StatusCode.CANCELLED"
    eventually(lambda: route.machine.count("cancelled") > cancelled)


def test_a_stream_gives_its_items_in_order_and_then_its_end(client):
    receive = start_stream(client)
    for items in 500, 0:
        sent = inputs(items=items, size=20_000)
        client.async_stream_infer("count", sent, request_id="s", enable_empty_final_response=True)
        results = [receive()]
        while not is_final(results[-1]):
            results.append(receive())
        assert {result.get_response().id for result in results} == {"s"}
        indexes = [result.as_numpy("index") for result in results]
        assert [index[0] for index in indexes if index is not None] == list(range(items))


def test_a_plain_reply_on_a_stream_is_one_final_response(client):
    receive = start_stream(client)
    for x in range(20):
        client.async_stream_infer("echo", inputs(x=x), enable_empty_final_response=True)
        result = receive()
        assert is_final(result) and result.as_numpy("x") == [x]


def test_a_stream_outlives_its_requests_errors(client):
    receive = start_stream(client)
    client.async_stream_infer("count", inputs(items=2, code=1, why=strings(b"enough")))
    assert [receive().as_numpy("index") for _ in range(2)] == [[0], [1]]
    assert receive().message().endswith("enough")
    client.async_stream_infer("absent", [])
    assert 'no model "absent"' in receive().message()
    client.async_stream_infer("hold", [], timeout=100_000)
    assert isinstance(receive(), Exception)
    client.async_stream_infer("echo", inputs(x=5))
    client.stop_stream()
    assert receive().as_numpy("x") == [5]


def test_a_sequence_runs_in_order_on_one_server(client):
    receive = start_stream(client)
    for x in range(400):
        padding = np.zeros(MIB if x % 40 == 0 else 0, np.uint8)
        client.async_stream_infer("who", inputs(x=x, padding=padding), sequence_id=7)
    results = [receive() for _ in range(400)]
    assert (np.diff([result.as_numpy("turn")[0] for result in results]) == 1).all()
    assert [result.as_numpy("x")[0] for result in results] == list(range(400))
    assert len({result.as_numpy("server")[0] for result in results}) == 1


def test_cancelling_a_stream_stops_its_handler(client, route):
    cancelled = route.machine.count("cancelled")
    receive = start_stream(client)
    client.async_stream_infer("count", inputs(items=2**60, size=100_000))
    assert receive().as_numpy("index") == [0]
    client.stop_stream(cancel_requests=True)
    eventually(lambda: route.machine.count("cancelled") > cancelled)


def test_a_streams_timeout_ends_it_and_its_handler(client, route):
    receive = start_stream(client, stream_timeout=1)
    client.async_stream_infer("hold", inputs(x=1))
    assert isinstance(receive(), Exception)
    eventually(lambda: route.machine.stats("hold")["running"] == 0)


def test_a_long_or_binary_error_text_arrives_on_a_stream(client):
    receive = start_stream(client)
    client.async_stream_infer("fail", inputs(code=1, why=strings(b"\xff" * 50_000 + b"tail")))
    assert receive().message().endswith("tail")


def test_a_models_replies_and_errors_keep_their_order_and_hold_no_other_model_up(client, route):
    receive, gate = start_stream(client), route.machine.count("gate") + 1
    begun = route.machine.count("begun")
    client.async_stream_infer("gated", inputs(x=0, gate=gate))
    client.async_stream_infer("gated", inputs(code=1, why=strings(b"one")))
    client.async_stream_infer("gated", inputs(x=2), model_version="9")
    for x in range(3, 10):
        client.async_stream_infer("gated", inputs(x=x))
    eventually(lambda: route.machine.count("begun") == begun + 9)
    client.async_stream_infer("echo", inputs(x=-1))
    assert receive().as_numpy("x") == [-1]
    route.machine.do("add", "gate", 1)
    assert receive().as_numpy("x") == [0]
    assert receive().message().endswith("one") and "version" in receive().message()
    assert [receive().as_numpy("x")[0] for _ in range(3, 10)] == list(range(3, 10))


def test_a_streaming_handler_holds_back_nobody_but_its_sequence(client, route):
    receive, gate = start_stream(client), route.machine.count("gate") + 1
    client.async_stream_infer("gated", inputs(x=0, items=1, gate=gate), "", None, "first", 5)
    client.async_stream_infer("gated", inputs(x=1), request_id="plain")
    assert [receive().get_response().id for _ in range(2)] == ["first", "plain"]
    for name, priority in ("second", 3), ("third", 1):
        sent = inputs(x=2, items=40)
        client.async_stream_infer("gated", sent, request_id=name, sequence_id=5, priority=priority)
    client.async_stream_infer("gated", [], sequence_id=5, model_version="9")
    client.async_stream_infer("echo", [], request_id="other")
    assert receive().get_response().id == "other"
    route.machine.do("add", "gate", 1)
    ids = [receive().get_response().id for _ in range(83)]
    assert ids == ["first"] + ["second"] * 41 + ["third"] * 41
    assert "version" in receive().message()


def test_a_model_is_decoupled_once_it_has_streamed(world):
    client = world.client(world.export(world.machine("gated"), "gated").address)
    receive = start_stream(client)
    for items in 0, 1:
        client.async_stream_infer("gated", inputs(x=1, items=items))
        receive()
        assert client.get_model_config("gated").config.model_transaction_policy.decoupled == items


def test_a_tensors_parameters_become_the_calls(route, world):
    message = request("notes", x=1)
    message.inputs[0].parameters["content_type"].string_param = "np"
    message.inputs[0].parameters["binary_data_size"].int64_param = 8
    result = triton.InferResult(world.stub(route.gateway.address).ModelInfer(message))
    assert result.as_numpy("parameters").tolist() == [b"inputs/x/content_type 3 np"]
