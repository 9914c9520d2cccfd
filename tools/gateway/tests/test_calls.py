"""Plain calls by tritonclient.grpc, tritonclient.http and curl. They go straight to an exporter,
and again through an importer behind another."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc as triton
from harness import (
    INVALID,
    MIB,
    TIMED_OUT,
    UNAVAILABLE,
    UNIMPLEMENTED,
    World,
    as_dict,
    eventually,
    inputs,
    refusal,
    strings,
)

ROUTES = ["grpc", "http", "curl", "grpc over grpc", "http over http"]
TRACEPARENT = "00-" + "1a" * 16 + "-" + "2b" * 8 + "-01"

pytestmark = pytest.mark.usefixtures("leaves_nothing_in_any_pool")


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
    assert [output["name"] for output in as_dict(result)["outputs"]] == list(sent)
    assert as_dict(result)["id"] == "first"
    for name, array in sent.items():
        got = result.as_numpy(name)
        assert (got.dtype, got.shape, got.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_strings_keep_any_bytes(client):
    texts = strings(b"", b"\xff\x00", "é".encode(), b"x" * MIB).reshape(2, 2)
    result = client.infer("echo", inputs(texts=texts, none=strings()))
    assert result.as_numpy("texts").tolist() == texts.tolist()
    assert result.as_numpy("none").shape == (0,)


def test_a_request_may_have_no_tensors_or_the_most(client):
    assert not as_dict(client.infer("echo", []))["outputs"]
    result = client.infer("echo", inputs(**{f"x{index}": index for index in range(1024)}))
    assert result.as_numpy("x1023") == [1023]


def test_views_leave_in_row_major_order(client):
    for x in np.arange(64 * 100, dtype=np.int32).reshape(64, 100), strings(*b"a b c".split() * 2):
        x = x.reshape(2, 3) if x.dtype == object else x
        result = client.infer("views", inputs(x=x))
        for name, view in {"turned": x.T, "columns": x[:, 1:3], "rows": x[1:]}.items():
            assert result.as_numpy(name).tolist() == view.tolist()


def test_only_the_requested_outputs_come(client):
    sent = inputs(a=1, b=2, c=3)
    result = client.infer("echo", sent, outputs=[*map(triton.InferRequestedOutput, "ca")])
    assert [output["name"] for output in as_dict(result)["outputs"]] == ["c", "a"]
    text = refusal(client.infer, "echo", sent, outputs=[triton.InferRequestedOutput("d")])
    assert text.startswith(INVALID) and '"d"' in text and '"a", "b", "c"' in text


def test_the_configuration_tells_of_servers_batches_and_streams(client):
    def config(model):
        answer = as_dict(client.get_model_config(model))
        return answer.get("config", answer)

    def inputs_of(model):
        return [([*map(int, one["dims"])], one["optional"]) for one in config(model)["input"]]

    assert config("who")["instance_group"][0]["count"] == 2
    assert config("declared")["input"][0]["data_type"] == "TYPE_FP32"
    assert config("declared")["max_batch_size"] >= 8 and inputs_of("declared") == [([4], False)]
    assert config("fixed")["max_batch_size"] == config("echo")["max_batch_size"] == 0
    assert inputs_of("fixed") == [([-1, 4], False), ([1], True)]
    assert config("count")["model_transaction_policy"]["decoupled"]
    assert not config("echo")["model_transaction_policy"]["decoupled"]


def test_a_signature_is_shown_and_enforced(client):
    metadata = as_dict(client.get_model_metadata("declared"))
    for spec in (*metadata["inputs"], *metadata["outputs"]):
        assert (spec["name"], spec["datatype"], [*map(int, spec["shape"])]) == (
            "x",
            "FP32",
            [-1, 4],
        )
    assert len(metadata["inputs"]) == len(metadata["outputs"]) == 1
    client.infer("declared", inputs(x=np.ones((3, 4), np.float32)))
    text = refusal(client.infer, "declared", inputs(x=np.ones((3, 5), np.float32)))
    assert text.startswith(INVALID) and '"x"' in text


def test_an_optional_output_stays_optional(client):
    assert client.infer("sparing", inputs(x=1, y=2)).as_numpy("y").tolist() == [2]
    assert client.infer("sparing", inputs(x=1)).as_numpy("y") is None
    assert 'no tensor "x"' in refusal(client.infer, "sparing", inputs(y=2))
    config = as_dict(client.get_model_config("sparing"))
    marks = config.get("config", config)["parameters"]
    assert marks == {"outputs/y/optional": {"string_value": "true"}}


def test_options_reach_the_handler(client, route):
    def seen(name, **options):
        return client.infer("who", [], **options).as_numpy(name)[0]

    assert [seen("priority", priority=level) for level in (0, 1, 2, 3, 9)] == [1, 2, 1, 0, 0]
    numbers = [0, 42, "tensorhop-key-0", 2**63 - 1]
    assert [seen("key", sequence_id=key) for key in numbers] == [-1, 42, 0, 2**63 - 1]
    texts = [seen("key", sequence_id=key) for key in ("ann", "bob", "42", "0042", "0", "ann")]
    assert len({42, 0, *texts}) == 7 and texts[0] == texts[-1]
    assert seen("seconds") == -1
    assert 400 < seen("seconds", timeout=500_000_000) < 550
    if route.way != "grpc":
        return
    assert 900 < seen("seconds", client_timeout=1000) < 1100
    assert 400 < seen("seconds", client_timeout=1000, timeout=500_000_000) < 550


@pytest.mark.parametrize(
    ("code", "in_grpc", "in_http"),
    [
        (1, "INVALID_ARGUMENT", "400"),
        (3, "NOT_FOUND", "404"),
        (4, "ALREADY_EXISTS", "409"),
        (7, "RESOURCE_EXHAUSTED", "507"),
        (9, "DATA_LOSS", "500"),
        (11, "UNAVAILABLE", "503"),
        (12, "DEADLINE_EXCEEDED", "504"),
        (13, "CANCELLED", "499"),
        (14, "RESOURCE_EXHAUSTED", "429"),
        (15, "INTERNAL", "500"),
    ],
)
def test_a_handlers_error_has_its_natural_status(client, code, in_grpc, in_http):
    text = refusal(client.infer, "fail", inputs(code=code, why=strings("no café\n100%".encode())))
    assert text.startswith((in_grpc, in_http)) and text.endswith("no café\n100%")


def test_a_long_or_binary_error_text_still_arrives(client):
    sent = inputs(code=1, why=strings(b"head\xff" + "é".encode() * 50_000 + b"tail"))
    text = refusal(client.infer, "fail", sent)
    assert text.startswith(INVALID) and "headé" in text and text.endswith("étail")


def test_a_lost_server_and_a_foreign_dtype_are_told(client):
    assert refusal(client.infer, "die", []).startswith(UNAVAILABLE)
    text = refusal(client.infer, "complex", [])
    assert text.startswith(UNIMPLEMENTED) and '"z" is complex64' in text


def test_calls_at_the_same_time_each_get_their_own_reply(route):
    def call_many(first):
        own = World()
        try:
            client = own.client_by(route.way, route.gateway)
            return [client.infer("echo", inputs(x=first + x)).as_numpy("x")[0] for x in range(8)]
        finally:
            own.close()

    with ThreadPoolExecutor(8) as threads:
        got = [x for part in threads.map(call_many, range(0, 64, 8)) for x in part]
    assert got == list(range(64))


def test_a_timeout_ends_the_call_and_its_handler(client, route):
    assert refusal(client.infer, "hold", inputs(x=1), timeout=200_000).startswith(TIMED_OUT)
    eventually(lambda: route.machine.stats("hold")["running"] == 0)


def test_parameters_reach_the_handler_with_their_types(client):
    def seen(**options):
        return [
            line.decode() for line in client.infer("notes", [], **options).as_numpy("parameters")
        ]

    given = {"greedy": True, "scale": -5, "top_p": 0.5, "text": 'é "x"\r\n'}
    expected = ["greedy 0 1", "scale 1 -5", 'text 3 é "x"\r\n', "top_p 2 0.5"]
    assert seen(parameters=given, priority=1, timeout=10**8) == expected
    assert seen() == []
    assert seen(sequence_id=7, sequence_start=True) == ["sequence_end 0 0", "sequence_start 0 1"]
    assert "sequence_id 3 0042" in seen(sequence_id="0042")
    assert "65536" in refusal(seen, parameters={"a": "x" * 40_000, "b": "x" * 40_000})


def test_the_id_and_the_traceparent_reach_the_handler(client):
    def seen(**options):
        return client.infer("notes", [], **options).as_numpy("trace")[0].decode()

    header = {"traceparent": TRACEPARENT}
    assert seen() == ""
    assert seen(request_id="é 1\r\nX: y") == "é 1\r\nX: y"
    assert seen(headers=header.copy()) == TRACEPARENT
    assert seen(headers=header.copy(), request_id="r 1") == TRACEPARENT + " r 1"
    assert seen(request_id=TRACEPARENT + "\r\nX:y") == TRACEPARENT + "\r\nX:y"
