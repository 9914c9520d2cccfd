"""The .proto, the questions that are no inference, and requests that are wrong."""

import subprocess
from pathlib import Path

import pytest
import tritonclient.grpc as triton
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_reflection.v1alpha import reflection_pb2
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from harness import INFER, World, blob, eventually, inputs, refusal, request, tensor
from tritonclient.grpc import service_pb2


def test_each_name_and_number_is_tritonclients(tmp_path):
    folder, out = Path(__file__).parent.parent, tmp_path / "descriptors"
    subprocess.run(["protoc", f"-I{folder}", f"-o{out}", "inference.proto"], check=True)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorSet.FromString(out.read_bytes()).file[0])
    ours, theirs = pool.FindFileByName("inference.proto"), service_pb2.DESCRIPTOR.pool

    def facts(field):
        kind, choice = field.message_type or field.enum_type, field.containing_oneof
        return field.number, field.type, field.is_repeated, kind and kind.full_name, bool(choice)

    def shape(method):
        streams = method.client_streaming, method.server_streaming
        return method.input_type.full_name, method.output_type.full_name, streams

    messages = list(ours.message_types_by_name.values())
    for message in messages:
        messages += message.nested_types
        other = theirs.FindMessageTypeByName(message.full_name).fields_by_name
        assert all(facts(field) == facts(other[field.name]) for field in message.fields), (
            message.name
        )
    assert len(messages) > 35
    for value in ours.enum_types_by_name["DataType"].values:
        assert getattr(triton.model_config_pb2, value.name) == value.number
    for method in ours.services_by_name["GRPCInferenceService"].methods:
        assert shape(method) == shape(theirs.FindMethodByName(method.full_name))


def test_readiness_follows_the_servers(world):
    machine = world.machine("echo", "hidden")
    address = world.export(machine, "echo", "late").address
    client = world.client(address)
    health = world.channel(address).unary_unary("/grpc.health.v1.Health/Check")
    assert client.is_server_live() and client.is_model_ready("echo")
    assert not client.is_server_ready() and not client.is_model_ready("late")
    assert (health(b""), health(b"\x0a\x04echo")) == (b"\x08\x02", b"\x08\x01")
    index = client.get_model_repository_index().models
    assert [(one.name, one.state) for one in index] == [("echo", "READY"), ("late", "UNAVAILABLE")]
    waiting = world.stub(address).ModelInfer.future(request("late", x=3))
    eventually(lambda: machine.stats("late")["queued"] == 1)
    machine.do("serve", "late")
    assert triton.InferResult(waiting.result()).as_numpy("x") == [3]
    assert client.is_server_ready() and health(b"") == b"\x08\x01"
    assert client.get_server_metadata().name == "tensorhop-gateway"


def test_statistics_count_the_calls(world):
    client = world.client(world.export(world.machine("echo", "die"), "echo", "die").address)
    for _ in range(5):
        client.infer("echo", inputs(x=1))
    refusal(client.infer, "die", [])
    die, echo = client.get_inference_statistics().model_stats
    assert (echo.inference_count, echo.inference_stats.success.count) == (5, 5)
    assert echo.inference_stats.success.ns > echo.inference_stats.compute_infer.ns > 0
    assert (die.inference_count, die.inference_stats.fail.count) == (0, 1)
    assert [one.name for one in client.get_inference_statistics("die").model_stats] == ["die"]


@pytest.fixture(scope="module")
def address():
    world = World()
    try:
        machine = world.machine("echo", "hidden")
        yield world.export(machine, "echo").address
        assert (machine.count("begun"), machine.used()) == (0, 0)
    finally:
        world.close()


def test_only_the_named_services_are_reachable(address, world):
    client = world.client(address)
    assert not client.is_model_ready("hidden")
    for ask in client.get_model_metadata, client.get_model_config, client.get_inference_statistics:
        assert refusal(ask, "hidden").startswith("NOT_FOUND")
    assert refusal(client.infer, "hidden", []) == (
        'NOT_FOUND: the gateway has no model "hidden". It exports echo.'
    )
    assert refusal(client.infer, "echo", [], model_version="2").startswith("NOT_FOUND")
    assert refusal(client.load_model, "hidden").startswith("UNIMPLEMENTED")


def test_reflection_describes_the_services(address, world):
    channel = world.channel(address)
    database = ProtoReflectionDescriptorDatabase(channel)
    pool = descriptor_pool.DescriptorPool(database)
    health, inference = map(pool.FindServiceByName, database.get_services())
    assert health.methods[0].full_name == "grpc.health.v1.Health.Check"
    assert "raw_input_contents" in inference.methods_by_name["ModelInfer"].input_type.fields_by_name
    ask = channel.stream_stream(
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
        reflection_pb2.ServerReflectionRequest.SerializeToString,
        reflection_pb2.ServerReflectionResponse.FromString,
    )
    questions = {"file_containing_symbol": "absent"}, {"file_by_filename": "health.proto"}
    absent, present = ask(reflection_pb2.ServerReflectionRequest(**one) for one in questions)
    assert absent.error_response.error_code == 5
    assert len(present.file_descriptor_response.file_descriptor_proto) == 1


def test_tritons_shared_memory_and_classification_are_refused(address, world):
    client, (shared,), output = world.client(address), inputs(x=1), triton.InferRequestedOutput("x")
    shared.set_shared_memory("region", 8)
    output.set_shared_memory("region", 8)
    for text in (
        refusal(client.register_system_shared_memory, "region", "/key", 8),
        refusal(client.get_cuda_shared_memory_status),
        refusal(client.infer, "echo", [shared]),
        refusal(client.infer, "echo", inputs(x=1), outputs=[output]),
    ):
        assert text.startswith("UNIMPLEMENTED") and "shared-memory" in text
    ranked = [triton.InferRequestedOutput("x", class_count=3)]
    assert "classification" in refusal(client.infer, "echo", inputs(x=1), outputs=ranked)


def echo(tensors, *raw):
    return request("echo", tensors, raw).SerializeToString()


def with_parameter(key, **value):
    message = service_pb2.ModelInferRequest(model_name="echo", parameters={key: value})
    return message.SerializeToString()


INVALID, EXHAUSTED = "INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"
WRONG = {
    "too few bytes": (echo([tensor("FP32", [2, 3])], bytes(20)), INVALID, "FP32[2, 3]"),
    "too many bytes": (echo([tensor("FP32", [2])], bytes(12)), INVALID, "12 bytes"),
    "a vast shape": (echo([tensor("UINT8", [2**40])], b"x"), INVALID, "1 bytes"),
    "a shape that wraps": (echo([tensor("UINT8", [2**32, 2**32])], b""), INVALID, "0 bytes"),
    "a negative extent": (echo([tensor("UINT8", [-1, -1])], b"x"), INVALID, "negative"),
    "no datatype": (echo([tensor("float32", [1])], bytes(4)), INVALID, "FP32"),
    "no contents": (echo([tensor("FP32", [1])]), INVALID, "0 elements"),
    "too few contents": (echo([tensor("BOOL", [1]), tensor("BOOL", [1])], b"1"), INVALID, "1 raw"),
    "both contents": (echo([tensor("INT8", [1], int_contents=[1])], b"1"), INVALID, "both"),
    "the wrong field": (echo([tensor("FP32", [1], int_contents=[1])]), INVALID, "another"),
    "typed halves": (echo([tensor("FP16", [1], fp32_contents=[1])]), INVALID, "raw"),
    "out of range": (echo([tensor("INT8", [1], int_contents=[128])]), INVALID, "128"),
    "a cut string": (echo([tensor("BYTES", [1])], b"\x09\0\0\0abc"), INVALID, "length"),
    "a further string": (echo([tensor("BYTES", [1])], bytes(8)), INVALID, "length"),
    "one name twice": (echo([tensor("BOOL", [1])] * 2, b"1", b"1"), INVALID, '"x"'),
    "a cut message": (blob("echo", 100).SerializeToString()[:-1], INVALID, "protobuf"),
    "a name that is no text": (b"\x0a\x01\xff", INVALID, "UTF-8"),
    "a negative timeout": (with_parameter("timeout", int64_param=-1), INVALID, "timeout"),
    "a priority in words": (with_parameter("priority", string_param="high"), INVALID, "integer"),
    "a vast parameter": (with_parameter("seed", uint64_param=2**63), INVALID, '"seed"'),
    "an empty parameter": (with_parameter("seed"), INVALID, '"seed"'),
    "Triton's own": (with_parameter("triton_new", bool_param=True), "UNIMPLEMENTED", "triton_new"),
    "nine axes": (echo([tensor("UINT8", [1] * 9)], b"x"), EXHAUSTED, "8 axes"),
    "a long name": (echo([tensor("UINT8", [1], "n" * 256)], b"x"), EXHAUSTED, "255"),
    "1,025 tensors": (echo([tensor("BOOL", [0], str(n)) for n in range(1025)]), EXHAUSTED, "1024"),
    "many strings": (echo([tensor("BYTES", [2**20 + 1])], bytes(2**22 + 4)), EXHAUSTED, "strings"),
}


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_request_gets_a_clear_status(address, world, case):
    message, status, word = WRONG[case]
    text = refusal(world.channel(address).unary_unary(INFER), message)
    assert text.startswith(status) and word in text


def test_a_call_without_a_request_is_refused(address, world):
    assert "no request" in refusal(world.channel(address).stream_unary(INFER), iter([]))
