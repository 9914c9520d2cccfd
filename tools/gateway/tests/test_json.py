"""Requests in JSON, as people type them and curl sends them."""

import json

import ml_dtypes
import numpy as np
import pytest
import tritonclient.http as triton_http
from harness import curl

ROUTES = ["http"]

pytestmark = pytest.mark.usefixtures("leaves_nothing_in_any_pool")


def one(datatype, shape, data, more=""):
    tensor = f'{{"name": "x", "datatype": "{datatype}", "shape": {shape}, "data": {data}}}'
    return f'{{{more}"inputs": [{tensor}]}}'


def post(route, body, *options, model="echo"):
    return curl(f"{route.gateway.url}/v2/models/{model}/infer", *options, body=body)


TYPED = {
    "flat": (one("INT32", [2, 2], "[1, 2, 3, 4]"), [2, 2], [1, 2, 3, 4]),
    "nested": (one("INT32", [2, 2], "[[1, 2], [3, 4]]"), [2, 2], [1, 2, 3, 4]),
    "without its batch": (one("INT8", [1, 2, 2], "[[1, 2], [3, 4]]"), [1, 2, 2], [1, 2, 3, 4]),
    "a scalar": (one("FP64", [], "0.1"), [], [0.1]),
    "nothing": (one("FP32", [2, 0], "[[], []]"), [2, 0], []),
    "whole reals": (one("INT64", "[4.0]", "[1.0, -2.00, 1e3, -0]"), [4], [1, -2, 1000, 0]),
    "all 64 bits": (
        one("UINT64", [2], f"[{2**64 - 1}, {2**53 + 1}.0]"),
        [2],
        [2**64 - 1, 2**53 + 1],
    ),
    "the least": (one("INT64", [1], [-(2**63)]), [1], [-(2**63)]),
    "whole numbers": (one("FP32", [3], "[1, -3, 1e-60]"), [3], [1.0, -3.0, 0.0]),
    "few digits": (one("FP32", [2], "[0.1, 3.4028235e38]"), [2], [0.1, 3.4028235e38]),
    "infinities": (one("FP16", [2], "[Infinity, -Infinity]"), [2], [np.inf, -np.inf]),
    "bools": (one("BOOL", [4], "[true, false, 1, 0.0]"), [4], [True, False, True, False]),
    "texts": (
        one("BYTES", [3], r'["", "é\u00e9\ud83d\ude00", "\"\n\u0000"]'),
        [3],
        ["", "éé😀", '"\n\0'],
    ),
    "from Windows": ("\ufeff" + one("INT8", [1], "[\r\n\t7\r\n]") + "\r\n", [1], [7]),
    "nulls": (one("INT8", [1], [7], '"id": null, "outputs": null, "parameters": null, '), [1], [7]),
    "its model": (one("INT8", [1], [7], '"model_name": "echo", "outputs": [], '), [1], [7]),
    "data first": ('{"inputs":[{"data":[7],"shape":[1],"datatype":"INT8","name":"x"}]}', [1], [7]),
}

REFUSED = {
    "too large": (one("INT8", [2], "[1, 128]"), 400, "element 1: 128"),
    "negative": (one("UINT64", [1], "[-1]"), 400, "-1"),
    "past 64 bits": (one("UINT64", [1], [2**64]), 400, str(2**64)),
    "past 63 bits": (one("INT64", [1], f"[{2**63}.0]"), 400, str(2**63)),
    "a fraction": (one("INT32", [1], "[1.5]"), 400, "1.5"),
    "no integer": (one("INT32", [1], "[NaN]"), 400, "NaN"),
    "past FP32": (one("FP32", [1], "[1e39]"), 400, "1e39"),
    "past FP16": (one("FP16", [1], "[65520]"), 400, "65520"),
    "past FP64": (one("FP64", [1], "[1e999]"), 400, "1e999"),
    "no bool": (one("BOOL", [1], "[2]"), 400, "cannot hold"),
    "a bool": (one("INT8", [1], "[true]"), 400, "true"),
    "a null": (one("FP32", [1], "[null]"), 400, "null"),
    "a quoted number": (one("FP32", [1], '["1"]'), 400, "unquoted"),
    "an unquoted text": (one("BYTES", [1], "[1]"), 400, "Quote"),
    "too few": (one("FP32", [2, 3], "[1]"), 400, "1 elements"),
    "a vast shape": (one("FP32", [2**40, 2**40], "[1]"), 400, "1 elements"),
    "any extent": (one("FP32", [-1], "[1]"), 400, "negative"),
    "transposed": (one("INT8", [3, 2], "[[1, 2, 3], [4, 5, 6]]"), 400, "[2, 3]"),
    "ragged": (one("INT8", [2, 2], "[[1], [2, 3, 4]]"), 400, "differ"),
    "uneven": (one("INT8", [2], "[1, [2]]"), 400, "differ"),
    "an object": (one("INT8", [1], '[{"a": 1}]'), 400, "must be a list"),
    "a last comma": (one("INT8", [1], "[1,]"), 400, "comma"),
    "no comma": (one("INT8", [2], "[1 2]"), 400, "not valid JSON"),
    "NumPy's name": (one("float32", [1], "[1]"), 400, "FP32"),
    "no shape": (one("INT8", "null", "[1]"), 400, '"shape"'),
    "no data": (one("INT8", [1], "null"), 400, '"data"'),
    "a misspelt field": (one("INT8", [1], [1], '"params": {}, '), 400, '"params"'),
    "a field twice": (one("INT8", [1], [1], '"inputs": [], '), 400, "twice"),
    "a nested parameter": (one("INT8", [1], [1], '"parameters": {"a": [1]}, '), 400, '"a"'),
    "a vast parameter": (one("INT8", [1], [1], f'"parameters": {{"a": {2**70}}}, '), 400, '"a"'),
    "a number for an id": (one("INT8", [1], [1], '"id": 1, '), 400, "string"),
    "another model": (one("INT8", [1], [1], '"model_name": "who", '), 400, '"who"'),
    "another version": (one("INT8", [1], [1], '"model_version": "2", '), 404, "version"),
    "no inputs": ("{}", 400, '"inputs"'),
    "no body": ("", 400, "JSON object"),
    "a form": ("x=1", 400, "JSON object"),
    "single quotes": ("{'inputs': []}", 400, "not valid JSON"),
    "two requests": ('{"inputs": []}{"inputs": []}', 400, "one object"),
    "cut off": (one("INT8", [1], [1])[:-2], 400, "not valid JSON"),
    "nine deep": (one("INT8", [1], "[" * 9 + "1" + "]" * 9), 413, "8 deep"),
    "nine axes": (one("INT8", [1] * 9, [1]), 413, "8 axes"),
    "a long id": (one("INT8", [1], [1], f'"id": "{"i" * 4097}", '), 413, "4096"),
}


@pytest.mark.parametrize("case", TYPED)
def test_json_is_taken_as_people_type_it(route, case):
    body, shape, data = TYPED[case]
    (output,) = post(route, body).json()["outputs"]
    assert (output["shape"], output["data"]) == (shape, data)
    assert [*map(type, output["data"])] == [*map(type, data)]


@pytest.mark.parametrize("case", REFUSED)
def test_wrong_json_is_refused_with_its_cause(route, case):
    body, status, words = REFUSED[case]
    begun, response = route.machine.count("begun"), post(route, body)
    assert response.status_code == status and words in response.json()["error"]
    assert route.machine.count("begun") == begun


@pytest.mark.parametrize(
    ("datatype", "dtype"), [("FP16", np.float16), ("BF16", ml_dtypes.bfloat16), ("FP32", "f4")]
)
def test_reals_are_rounded_and_written_as_numpy_does(route, datatype, dtype):
    """Every value of 16 bits goes there and back, and so does a point between each two."""
    size = np.dtype(dtype).itemsize
    bits = np.arange(2**16, dtype=f"u{size}") * (1 if size == 2 else 65_537)
    with np.errstate(invalid="ignore"):
        exact = bits.view(dtype).astype(np.float64)
    exact = exact[np.isfinite(exact)]
    values = np.concatenate([exact, (exact[1::3] + exact[:-1:3]) / 2, [np.nan]])
    got = post(route, one(datatype, [len(values)], json.dumps(values.tolist()))).json()
    assert (
        np.array(got["outputs"][0]["data"]).astype(dtype).tobytes()
        == values.astype(dtype).tobytes()
    )


def test_tritonclient_may_mix_json_and_binary_tensors(route):
    arrays = {"a": np.arange(6).reshape(2, 3), "b": np.ones(2, "f4"), "c": np.array(["é"], object)}
    datatypes = {"a": "INT64", "b": "FP32", "c": "BYTES"}
    with triton_http.InferenceServerClient(route.gateway.http_address) as client:
        for binary in "a", "b", "bc", "":
            sent = [triton_http.InferInput(k, v.shape, datatypes[k]) for k, v in arrays.items()]
            for tensor in sent:
                tensor.set_data_from_numpy(arrays[tensor.name()], tensor.name() in binary)
            wanted = [triton_http.InferRequestedOutput(k, k not in binary) for k in arrays]
            result = client.infer("echo", sent, outputs=wanted)
            assert {k for k in arrays if "data" in result.get_output(k)} == set(binary)
            assert all((result.as_numpy(k) == arrays[k]).all() for k in "ab")
            assert result.as_numpy("c").tolist() == ["é" if "c" in binary else "é".encode()]


def test_views_leave_as_json_in_row_major_order(route):
    outputs = post(route, one("INT8", [2, 3], [*range(6)]), model="views").json()["outputs"]
    assert [output["data"] for output in outputs] == [[0, 3, 1, 4, 2, 5], [1, 2, 4, 5], [3, 4, 5]]


@pytest.mark.parametrize("framing", ["Accept: */*", "Transfer-Encoding: chunked"])
def test_binary_tensors_must_have_the_sizes_that_they_declare(route, framing):
    def send(datatype, size, tail, json_size=None):
        head = one(datatype, [1], f'null, "parameters": {{"binary_data_size": {size}}}').encode()
        length = f"Inference-Header-Content-Length: {len(head) if json_size is None else json_size}"
        return post(route, head + tail, "-H", framing, "-H", length).json()

    assert send("INT16", 2, b"\1\1")["outputs"][0]["data"] == [257]
    assert send("BOOL", 1, b"\7")["outputs"][0]["data"] == [True]
    for tail in b"\1", b"\1\1\1":
        assert "binary_data_size" in send("INT16", 2, tail)["error"]
    assert "3 bytes" in send("INT16", 3, b"\1\1\1")["error"]
    assert "length" in send("BYTES", 5, b"\2\0\0\0a")["error"]
    assert "binary tensors" in send("BYTES", 5, b"\1\0\0\0\xff")["error"]
    for json_size in 0, "ten", -1:
        assert "Inference-Header" in send("INT16", 2, b"\1\1", json_size)["error"]
