"""A remote response's parameters, in the pool and through a further exporter."""

import json
import subprocess

import numpy as np
import pytest
import tritonclient.grpc as triton
from harness import MIB, as_dict, eventually, inputs, parameters_of, read_line, refusal, strings
from harness import tensor as described
from test_foreign import Mock, both_ways, imported
from test_grpc import is_final, start_stream
from tritonclient.grpc import service_pb2

NAME = "tensorhop.parameters"
OWN = {"why": 'é "stop"\n' * 40, "done": True, "less": -7, "most": 2**64 - 1, "score": 2.0}
TRITONS = {"sequence_id": 0, "sequence_start": False, "sequence_end": False}


def typed(parameters):
    def field(value):
        if type(value) is int:
            return "int64_param" if value < 2**63 else "uint64_param"
        return {bool: "bool_param", float: "double_param", str: "string_param"}[type(value)]

    return {key: {field(value): value} for key, value in parameters.items()}


class Remarking(Mock):
    """It echoes x, and gives its parameters unless x starts with 0."""

    def __init__(self, world, way, own, of_output=None):
        super().__init__(world, way)
        self.own, self.of_output = own, of_output or {}

    def ModelInfer(self, request, context):
        x = np.frombuffer(request.raw_input_contents[0], np.float32)
        output = described("FP32", request.inputs[0].shape, fp32_contents=x)
        return service_pb2.ModelInferResponse(
            outputs=[output | {"parameters": typed(self.of_output)}],
            parameters=typed(TRITONS | (self.own if x[0] else {})),
        )

    def ModelStreamInfer(self, requests, context):
        first = self.ModelInfer(next(requests), context)
        last = {"parameters": typed({"triton_final_response": True, "tokens": 1})}
        return (service_pb2.ModelStreamInferResponse(infer_response=one) for one in (first, last))

    def post(self, model, body):
        x = body["inputs"][0]
        parameters = TRITONS | (self.own if x["data"][0] else {})
        return 200, {"outputs": [x | {"parameters": self.of_output}], "parameters": parameters}


def rows(*firsts):
    return inputs(x=np.array([[first] * 4 for first in firsts], np.float32))


def names_in(result):
    return [output["name"] for output in as_dict(result)["outputs"]]


def in_pool(client, model, given):
    """Each row's object, as a caller in the pool gets it."""
    result = client.infer(model, given, outputs=[triton.InferRequestedOutput(NAME)])
    return [json.loads(row) for row in result.as_numpy(NAME)]


def same(found, expected):
    """It tells 1 from 1.0 and from True."""
    return json.dumps(found, sort_keys=True) == json.dumps(expected, sort_keys=True)


@both_ways
def test_they_reach_the_caller_and_an_exporter_passes_them_on(world, way):
    mock = Remarking(world, way, OWN, {"unit": "m", "content_type": "np"})
    client = imported(world, mock.source, "m")
    expected = OWN | {"outputs/x/unit": "m"}
    assert same(in_pool(client, "m", rows(1, 2)), [expected])
    for one in client, world.client_by("http", world.gateways[-1]):
        for wanted in [], [triton.InferRequestedOutput("x")]:
            result = one.infer("m", rows(1, 2), outputs=wanted)
            assert same(parameters_of(result), expected) and names_in(result) == ["x"]
    eventually(lambda: world.near.used() == 0)


@both_ways
def test_bookkeeping_adds_no_tensor(world, way):
    mock = Remarking(world, way, {"content_type": "pd"}, {"content_type": "np"})
    client = imported(world, mock.source, "m")
    assert "did not give" in refusal(in_pool, client, "m", rows(1))
    mock.of_output = {"content_type": "base64"}
    assert in_pool(client, "m", rows(1)) == [{"outputs/x/content_type": "base64"}]


@both_ways
def test_each_item_of_a_stream_has_its_own(world, way):
    client = imported(world, Remarking(world, way, OWN).source, "m")
    receive = start_stream(client)
    client.async_stream_infer("m", rows(1))
    first = receive()
    assert same(parameters_of(first), OWN) and names_in(first) == ["x"]
    if way == "grpc":
        last = receive()
        assert parameters_of(last) == {"tokens": 1} and is_final(last) and not names_in(last)


@both_ways
def test_odd_values_become_text_and_too_many_are_refused(world, way):
    mock = Remarking(world, way, {"a": float("nan"), "b": float("-inf"), "long": "x" * 100_000})
    client = imported(world, mock.source, "m")
    assert in_pool(client, "m", rows(1)) == [mock.own | {"a": "NaN", "b": "-Infinity"}]
    if way == "http":
        mock.own = {"usage": {"a": [1, {}]}, "list": [], "huge": 10**30, "none": None, "z": 1}
        texts = {"usage": '{"a": [1, {}]}', "list": "[]", "huge": str(10**30), "z": 1}
        assert in_pool(client, "m", rows(1)) == [texts]
    mock.own = dict.fromkeys("ab", "x" * (MIB // 2))
    assert "as tensors" in refusal(client.infer, "m", rows(1))


@both_ways
@pytest.mark.parametrize("cache_bytes", [0, MIB])
def test_a_batcher_gives_each_row_those_of_its_batch(world, way, cache_bytes):
    near, own = world.machine(), {"why": "stop"}
    world.import_(near, Remarking(world, way, own).source, "m")
    near.do("batch", "m", 2, cache_bytes)
    client = world.client(world.export(near, "batched").address)
    assert in_pool(client, "batched", rows(1, 2)) == [own] * 2
    assert parameters_of(client.infer("batched", rows(3, 4, 5))) == own
    assert names_in(client.infer("batched", rows(0, 6))) == ["x"]
    mixed = client.infer("batched", rows(0, 7, 1, 2))
    assert mixed.as_numpy("x")[:, 0].tolist() == [0, 7, 1, 2] and parameters_of(mixed) == {}
    assert [json.loads(row) for row in mixed.as_numpy(NAME)] == [{}, {}, own, own]


@both_ways
def test_declared_outputs_hold_and_the_importer_says_what_it_leaves_out(world, way):
    near = world.machine("declared", "remarks")
    arguments = "--from", Remarking(world, way, OWN).source, "declared", "remarks"
    importer = world.gateway("import", near, *arguments, stderr=subprocess.PIPE)
    eventually(lambda: all(near.stats(one)["servers"] == 2 for one in arguments[2:]))
    client = world.client(world.export(near, *arguments[2:]).address)
    for key in range(1, 17):  # Some keys go to the local server, and some to the importer.
        result = client.infer("declared", rows(1), sequence_id=key)
        assert names_in(result) == ["x"] and parameters_of(result) == {}
    while "declare the optional output" not in (line := read_line(importer, importer.stderr)):
        pass
    assert 'service "declared"' in line
    results = [client.infer("remarks", rows(1), sequence_id=key) for key in range(1, 17)]
    assert any(same(parameters_of(result), OWN) for result in results)


@both_ways
def test_a_handlers_own_cross_two_gateways(world, way):
    far = world.export(world.machine("remarks"), "remarks")
    client = imported(world, far.url if way == "http" else far.address, "remarks")

    def echoed(text):
        return client.infer("remarks", rows(1) + inputs(**{NAME: strings(text)}))

    assert same(parameters_of(echoed(json.dumps(OWN))), OWN)
    assert names_in(client.infer("remarks", rows(1))) == ["x"]
    for text in b"{", b"[]", b'{"a": [1]}', b'{"triton_final_response": true}':
        result = echoed(text)
        assert result.as_numpy(NAME).tolist() == [text] and parameters_of(result) == {}
