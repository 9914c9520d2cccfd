"""tritonclient's calls, straight to an exporter, and again through an importer behind another."""

import asyncio
import queue
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from harness import (
    CHANNEL_OPTIONS,
    MIB,
    PATIENCE,
    World,
    eventually,
    inputs,
    refusal,
    request,
    strings,
    tensor,
)

MODELS = ["echo", "who", "who", "hold", "count", "fail", "die", "views", "complex", "declared"]


@pytest.fixture(scope="module", params=["exported", "imported"])
def route(request):
    world, names = World(), sorted(set(MODELS))
    try:
        machine = world.machine(*MODELS)
        address = world.export(machine, "--threads", 2, *names).address
        if request.param == "imported":
            middle = world.machine()
            world.import_(middle, address, *names)
            address = world.export(middle, *names).address
        yield SimpleNamespace(machine=machine, address=address, machines=world.machines)
    finally:
        world.close()


@pytest.fixture(autouse=True)
def leaves_nothing_in_any_pool(route):
    yield
    eventually(lambda: all(machine.used() == 0 for machine in route.machines))


@pytest.fixture
def client(route, world):
    return world.client(route.address)


def start_stream(client, **options):
    """Returns a function that gives the next result or error."""
    got = queue.Queue()
    client.start_stream(lambda result, error: got.put(error or result), **options)
    return lambda: got.get(timeout=PATIENCE)


def is_final(result):
    return result.get_response().parameters["triton_final_response"].bool_param


def test_every_dtype_comes_back_as_it_went(client):
    noise = np.random.default_rng(1).bytes(6 * 8)
    dtypes = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", ml_dtypes.bfloat16]
    sent = {np.dtype(kind).name: np.frombuffer(noise, kind, 6).reshape(2, 3) for kind in dtypes}
    sent |= {
        "bool": np.array([True, False]),
        "scalar": np.array(2.5),
        "empty": np.zeros((0, 3), np.float32),
        "large": np.arange(3 * MIB, dtype=np.int64),
        "naïve name": np.ones((1,) * 8, np.uint8),
    }
    result = client.infer("echo", inputs(**sent), request_id="first")
    assert [output.name for output in result.get_response().outputs] == list(sent)
    assert result.get_response().id == "first"
    for name, array in sent.items():
        got = result.as_numpy(name)
        assert (got.dtype, got.shape, got.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_strings_keep_any_bytes(client):
    texts = strings(b"", b"\xff\x00", "é".encode(), b"x" * MIB).reshape(2, 2)
    result = client.infer("echo", inputs(texts=texts, none=strings()))
    assert result.as_numpy("texts").tolist() == texts.tolist()
    assert result.as_numpy("none").shape == (0,)


def test_a_request_may_have_no_tensors_or_the_most(client):
    assert not client.infer("echo", []).get_response().outputs
    result = client.infer("echo", inputs(**{f"x{index}": index for index in range(1024)}))
    assert result.as_numpy("x1023") == [1023]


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
    response = world.stub(route.address).ModelInfer(
        request("echo", [*tensors, tensor("FP16", [0])])
    )
    for kind, _, values in cases:
        assert triton.InferResult(response).as_numpy(kind).tolist() == values


def test_views_leave_in_row_major_order(client):
    for x in np.arange(64 * 100, dtype=np.int32).reshape(64, 100), strings(*b"a b c".split() * 2):
        x = x.reshape(2, 3) if x.dtype == object else x
        result = client.infer("views", inputs(x=x))
        for name, view in {"turned": x.T, "columns": x[:, 1:3], "rows": x[1:]}.items():
            assert result.as_numpy(name).tolist() == view.tolist()


def test_only_the_requested_outputs_come(client):
    sent = inputs(a=1, b=2, c=3)
    result = client.infer("echo", sent, outputs=[*map(triton.InferRequestedOutput, "ca")])
    assert [output.name for output in result.get_response().outputs] == ["c", "a"]
    text = refusal(client.infer, "echo", sent, outputs=[triton.InferRequestedOutput("d")])
    assert text.startswith("INVALID_ARGUMENT") and '"d"' in text and '"a", "b", "c"' in text


def test_a_signature_is_shown_and_enforced(client):
    metadata, config = client.get_model_metadata("declared"), client.get_model_config("declared")
    for spec in (*metadata.inputs, *metadata.outputs):
        assert (spec.name, spec.datatype, spec.shape) == ("x", "FP32", [-1, 4])
    assert len(metadata.inputs) == len(metadata.outputs) == 1
    assert config.config.input[0].data_type == triton.model_config_pb2.TYPE_FP32
    assert config.config.output[0].dims == [-1, 4]
    assert client.get_model_config("who").config.instance_group[0].count == 2
    client.infer("declared", inputs(x=np.ones((3, 4), np.float32)))
    text = refusal(client.infer, "declared", inputs(x=np.ones((3, 5), np.float32)))
    assert text.startswith("INVALID_ARGUMENT") and '"x"' in text


def test_options_reach_the_handler(client):
    def seen(name, **options):
        return client.infer("who", [], **options).as_numpy(name)[0]

    assert [seen("priority", priority=level) for level in (0, 1, 2, 3, 9)] == [1, 2, 1, 0, 0]
    assert [seen("key", sequence_id=key) for key in (0, 42, "0", 2**63 - 1)] == [
        -1,
        42,
        0,
        2**63 - 1,
    ]
    assert seen("key", sequence_id="ann") == seen("key", sequence_id="ann")
    assert seen("key", sequence_id="ann") != seen("key", sequence_id="bob")
    assert seen("seconds") == -1
    assert 900 < seen("seconds", client_timeout=1000) < 1100
    assert 400 < seen("seconds", client_timeout=1000, timeout=500_000_000) < 550


@pytest.mark.parametrize(
    ("code", "status"),
    [
        (1, "INVALID_ARGUMENT"),
        (3, "NOT_FOUND"),
        (4, "ALREADY_EXISTS"),
        (7, "RESOURCE_EXHAUSTED"),
        (9, "DATA_LOSS"),
        (11, "UNAVAILABLE"),
        (12, "DEADLINE_EXCEEDED"),
        (13, "CANCELLED"),
        (14, "RESOURCE_EXHAUSTED"),
        (15, "INTERNAL"),
    ],
)
def test_a_handlers_error_has_its_natural_status(client, code, status):
    text = refusal(client.infer, "fail", inputs(code=code, why=strings("no café\n100%".encode())))
    assert text.startswith(status) and text.endswith("no café\n100%")


def test_a_long_or_binary_error_text_still_arrives(client):
    sent = inputs(code=1, why=strings(b"head\xff" + "é".encode() * 50_000 + b"tail"))
    text = refusal(client.infer, "fail", sent)
    assert text.startswith("INVALID_ARGUMENT") and "headé" in text and text.endswith("étail")
    receive = start_stream(client)
    client.async_stream_infer("fail", sent)
    assert receive().message().endswith("étail")


def test_a_lost_server_and_a_foreign_dtype_are_told(client):
    assert refusal(client.infer, "die", []).startswith("UNAVAILABLE")
    text = refusal(client.infer, "complex", [])
    assert text.startswith("UNIMPLEMENTED") and '"z" is complex64' in text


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
        async with triton_aio.InferenceServerClient(route.address, **options) as client:
            return await asyncio.gather(*(client.infer("echo", inputs(x=x)) for x in range(20)))

    assert [result.as_numpy("x")[0] for result in asyncio.run(main())] == list(range(20))


@pytest.mark.parametrize("limit", [{"client_timeout": 0.2}, {"timeout": 200_000}])
def test_a_timeout_ends_the_call_and_its_handler(client, route, limit):
    assert refusal(client.infer, "hold", inputs(x=1), **limit).startswith("DEADLINE_EXCEEDED")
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
    results = sorted((receive() for _ in range(400)), key=lambda one: one.as_numpy("turn")[0])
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
