"""Importing from other people's servers: MLServer itself, and mocks of Triton and KServe."""

import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf.json_format import MessageToDict
from harness import World, eventually, inputs, parameters_of, refusal, tensor
from test_calls import TRACEPARENT
from test_grpc import start_stream
from tritonclient.grpc import model_config_pb2, service_pb2, service_pb2_grpc


@pytest.fixture(scope="module")
def mlserver(tmp_path_factory):
    """Its addresses, for gRPC and HTTP. It has two versions of "scale", and opens no other port."""
    world, folder = World(), tmp_path_factory.mktemp("mlserver")
    addresses = {way: world.reserve_address() for way in ("grpc", "http")}
    settings = {f"{way}_port": int(one.split(":")[1]) for way, one in addresses.items()}
    settings |= {"host": "127.0.0.1", "metrics_endpoint": None, "parallel_workers": 0}
    (folder / "settings.json").write_text(json.dumps(settings | {"debug": False}))
    for version in "12":
        (folder / version).mkdir()
        shutil.copy(Path(__file__).with_name("mlserver_model.py"), folder / version)
        model = {"name": "scale", "implementation": "mlserver_model.Scale"}
        model["parameters"] = {"version": version}
        (folder / version / "model-settings.json").write_text(json.dumps(model))
    server = subprocess.Popen(
        [Path(sys.executable).with_name("mlserver"), "start", "."], cwd=folder
    )
    try:
        stub = world.stub(addresses["grpc"], ("grpc.max_reconnect_backoff_ms", 200))
        questions = [service_pb2.ModelReadyRequest(name="scale", version=one) for one in "12"]

        def is_ready():
            assert server.poll() is None
            answers = [stub.ModelReady.future(question) for question in questions]
            return all(not one.exception() and one.result().ready for one in answers)

        eventually(is_ready)
        yield {"grpc": addresses["grpc"], "http": "http://" + addresses["http"]}
    finally:
        server.kill()
        server.wait()
        world.close()


def imported(world, source, *models):
    """A client of the imported models, by way of an exporter."""
    world.near = world.machine()
    world.import_(world.near, source, *models)
    services = [model.split("=")[-1] for model in models]
    return world.client(world.export(world.near, *services).address)


@pytest.mark.parametrize("way", ["grpc", "http"])
def test_mlserver_can_be_imported(world, mlserver, way):
    client = imported(
        world, mlserver[way], "scale/versions/1=old", "scale/versions/2=new", "absent"
    )
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    options = {"parameters": {"scale": 5}, "headers": {"traceparent": TRACEPARENT}}
    for service, version in ("old", b"1"), ("new", b"2"):
        result = client.infer(service, inputs(x=x), request_id="r1", **options)
        assert result.as_numpy("y").tolist() == (5 * x).tolist()
        assert result.as_numpy("seen").ravel().tolist() == [version, b"r1", TRACEPARENT.encode()]
        assert len(result.get_response().outputs) == 2 and parameters_of(result) == {}
    noted = client.infer("new", inputs(x=x), parameters={"note": "hi"})
    assert parameters_of(noted) == {"note": "hi"}
    text = refusal(client.infer, "new", inputs(x=x - 1))
    assert text.startswith("INVALID_ARGUMENT") and "x is negative" in text
    assert refusal(client.infer, "absent", inputs(x=x)).startswith("NOT_FOUND")


def test_mlservers_bare_stream_gives_its_items(world, mlserver):
    client = imported(world, mlserver["grpc"], "scale")
    receive = start_stream(client)
    sent = inputs(x=np.arange(3).reshape(3, 1))
    client.async_stream_infer("scale", sent, enable_empty_final_response=True)
    items = [receive() for _ in range(3)]
    assert [item.as_numpy("y").item() for item in items] == [0, 1, 2]
    assert [parameters_of(item) for item in items] == [{}, {"note": "one"}, {}]
    assert receive().get_response().parameters["triton_final_response"].bool_param


def test_a_server_without_the_model_gets_no_calls(world, mlserver):
    far, world.near = world.machine("who", name="far"), world.machine()
    world.import_(world.near, ",".join([*mlserver.values(), world.export(far, "who").url]), "who")
    assert {world.near.do("call", "who", key, 0)[:3] for key in [-1] * 9 + [*range(9)]} == {"far"}


class Mock(service_pb2_grpc.GRPCInferenceServiceServicer):
    """Without a config it has only the protocol's core. It answers over gRPC and over HTTP."""

    def __init__(self, world, way, ready=True, **config):
        self.ready, self.seen, self.sequences = ready, [], set()
        self.config = model_config_pb2.ModelConfig(**config) if config else None
        self.source = self.serve_grpc(world) if way == "grpc" else self.serve_http(world)

    def infer(self, model, parameters):
        """Returns a shape, or the statuses and the reason of a refusal."""
        self.seen.append(parameters)
        key = parameters.get("sequence_id")
        if model == "full" or parameters.get("full") or not self.ready:
            return grpc.StatusCode.UNAVAILABLE, 503, "the queue is full"
        if self.config and self.config.HasField("sequence_batching"):
            if key and parameters.get("sequence_start"):
                self.sequences.add(key)
            if key not in self.sequences:
                return grpc.StatusCode.INVALID_ARGUMENT, 400, "it must specify the START flag"
            if parameters.get("sequence_end"):
                self.sequences.remove(key)
        return [2**40] if model == "bad" else [2]

    def ModelReady(self, request, context):
        return service_pb2.ModelReadyResponse(ready=self.ready)

    def ModelConfig(self, request, context):
        if not self.config:
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "")
        return service_pb2.ModelConfigResponse(config=self.config)

    def ModelInfer(self, request, context):
        given = {key: value.ListFields()[0][1] for key, value in request.parameters.items()}
        result = self.infer(request.model_name, given)
        if isinstance(result, tuple):
            context.abort(result[0], result[2])
        return service_pb2.ModelInferResponse(
            outputs=[tensor("INT16", result, int_contents=[-3, 4])]
        )

    def post(self, model, body):
        result = self.infer(model, body.get("parameters", {}))
        if isinstance(result, tuple):
            return result[1], {"error": result[2]}
        output = {"name": "x", "datatype": "INT16", "shape": result, "data": [-3, 4]}
        return 200, {"outputs": [output], "more": [{}]}

    def serve_grpc(self, world):
        server = grpc.server(ThreadPoolExecutor(2), options=[("grpc.so_reuseport", 0)])
        service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(self, server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        world.servers.append(lambda: server.stop(0))
        return f"127.0.0.1:{port}"

    def serve_http(self, world):
        mock = self

        class Handler(BaseHTTPRequestHandler):
            """Its responses have no length, and end with their connection."""

            def reply(self, status, answer):
                self.send_response_only(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            def do_GET(self):
                if self.path.endswith("/config") and mock.config:
                    return self.reply(200, MessageToDict(mock.config, False, True))
                return self.reply(200 if self.path.endswith("/ready") and mock.ready else 404, {})

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                self.reply(*mock.post(self.path.split("/")[3], body))

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        world.servers += [server.shutdown, server.server_close]
        return f"http://127.0.0.1:{server.server_port}"


both_ways = pytest.mark.parametrize("way", ["grpc", "http"])


@both_ways
def test_a_response_is_not_trusted_and_a_refusal_is_no_death(world, way):
    mock = Mock(world, way)
    client = imported(world, mock.source, "good", "bad", "full")
    assert client.infer("good", inputs(x=1)).as_numpy("x").tolist() == [-3, 4]
    assert world.near.do("call", "bad", -1, 0) == "invalid_argument remote"
    assert world.near.do("call", "full", -1, 2) == "overloaded remote" and len(mock.seen) == 3
    assert refusal(client.infer, "full", []).endswith("the queue is full")


@both_ways
def test_calls_go_only_where_the_model_is_ready(world, way):
    ready, loading = Mock(world, way), Mock(world, way, ready=False)
    client = imported(world, f"{ready.source},{loading.source}", "m")
    for key in [0] * 10 + [*range(1, 11)]:
        client.infer("m", [], sequence_id=key)
    assert (len(ready.seen), len(loading.seen)) == (20, 0)
    loading.ready = True
    eventually(lambda: client.infer("m", []) and loading.seen)


@both_ways
def test_each_instance_on_each_gpu_counts_as_a_server(world, way):
    groups = [{"count": 1, "gpus": range(4)}, {"count": 2}, {"count": 5, "passive": True}]
    imported(world, Mock(world, way, instance_group=groups).source, "m")
    eventually(lambda: world.near.stats("m")["servers"] == 6)


@both_ways
def test_sequences_start_and_end_as_triton_requires(world, way):
    mock = Mock(world, way, sequence_batching={"max_sequence_idle_microseconds": 1})
    stub = world.stub(world.export(near := world.machine(), "m").address)
    world.import_(near, mock.source, "m")

    def starts(**parameters):
        message = service_pb2.ModelInferRequest(model_name="m", parameters=parameters)
        stub.ModelInfer(message)
        return mock.seen[-1].get("sequence_start", False)

    seven, yes = {"int64_param": 7}, {"bool_param": True}
    assert [starts(sequence_id=seven) for _ in range(3)] == [True, False, False]
    assert "is full" in refusal(starts, sequence_id=seven, sequence_end=yes, full=yes)
    assert not starts(sequence_id=seven, sequence_end=yes) and not mock.sequences
    assert starts(sequence_id=seven) and starts(sequence_id=seven, sequence_start=yes)
    mock.sequences.clear()  # Triton does so when a sequence has been idle.
    assert "START flag" in refusal(starts, sequence_id=seven)
    assert starts(sequence_id=seven) and starts(sequence_id={"string_param": "ann"})
    assert starts() and mock.sequences == {7, "ann"}
