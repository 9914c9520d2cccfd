"""Starts machines and gateways, on loopback, and builds messages for them."""

import io
import json
import os
import select
import signal
import socket
import subprocess
import time
from http.client import HTTPResponse
from pathlib import Path
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.http as triton_http
from google.protobuf.json_format import MessageToDict
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

BUILD = Path(os.environ["GATEWAY_BUILD"])
GATEWAY = str(BUILD / "tensorhop-gateway")
MIB = 1 << 20
PATIENCE = 60
INFER = "/inference.GRPCInferenceService/ModelInfer"
CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # so that each channel is a connection of its own
    ("grpc.max_receive_message_length", -1),
]

# What `refusal` starts with, over gRPC or HTTP.
INVALID = "INVALID_ARGUMENT", "400"
UNIMPLEMENTED = "UNIMPLEMENTED", "501"
UNAVAILABLE = "UNAVAILABLE", "503"
TIMED_OUT = "DEADLINE_EXCEEDED", "504"


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


def read_line(process, stream=None):
    """It reads no further than the line, so that `select` sees the next."""
    descriptor, line = (stream or process.stdout).fileno(), b""
    while not line.endswith(b"\n"):
        assert select.select([descriptor], [], [], PATIENCE)[0], "the process says nothing"
        line += (byte := os.read(descriptor, 1))
        assert byte, f"the process has ended with {process.wait()}"
    return line.decode().rstrip()


def read_response(stream):
    """From a binary file. It passes over a "100 Continue"."""
    response = HTTPResponse(SimpleNamespace(makefile=lambda _: stream))
    response.begin()
    return response


def curl(url, *options, body=None):
    """The response, with the verbs that tritonclient.http expects of one."""
    command = ["curl", "-q", "-sSi", "--noproxy", "*", "-m", str(PATIENCE), url, *map(str, options)]
    command += [] if body is None else ["--data-binary", "@-"]
    sent = body.encode() if isinstance(body, str) else body
    output = subprocess.run(command, input=sent, stdout=subprocess.PIPE, check=True).stdout
    response = read_response(io.BytesIO(output))
    return SimpleNamespace(
        status_code=response.status,
        get=response.getheader,
        read=lambda length=None: response.read(length),
        json=lambda: json.load(response),
    )


class HttpClient(triton_http.InferenceServerClient):
    """tritonclient.http, for the inputs and outputs that the tests make for gRPC."""

    def infer(self, model, given, outputs=(), **options):
        arrays = [
            triton_http.InferInput(one.name(), one.array.shape, one.datatype()) for one in given
        ]
        for made, one in zip(arrays, given, strict=True):
            made.set_data_from_numpy(one.array)
        wanted = [triton_http.InferRequestedOutput(one.name()) for one in outputs]
        return super().infer(model, arrays, outputs=wanted, **options)


class CurlClient(HttpClient):
    """The same requests, which curl sends."""

    def __init__(self, address):
        super().__init__(address)
        self.url = f"http://{address}/"

    def _post(self, request_uri, request_body, headers, query_params):
        fields = [f"-H{name}: {value}" for name, value in (headers or {}).items()]
        return curl(self.url + request_uri, *fields, body=request_body)

    def _get(self, request_uri, headers, query_params):
        return self._post(request_uri, None, headers, query_params)


class Machine:
    """machine.cpp has the commands and the models."""

    def __init__(self, process):
        self.process = process
        self.pool = read_line(process)

    def do(self, *words):
        print(*words, file=self.process.stdin, flush=True)
        return read_line(self.process)

    def count(self, name):
        return int(self.do("add", name, 0))

    def used(self):
        return int(self.do("used"))

    def stats(self, service):
        words = self.do("stats", service).split()
        return dict(zip(words[::2], map(int, words[1::2]), strict=True))


class World:
    """Owns all that a test starts. A gateway that the test has not ended must stop cleanly."""

    def __init__(self):
        self.machines, self.gateways, self.closers = [], [], []
        self.servers = []  # what stops each server of another kind, after its importers

    def machine(self, *models, name="a", capacity=256 * MIB, pool=None):
        command = [BUILD / "gateway_test_machine", name, str(capacity), *[pool] * bool(pool)]
        pipe = subprocess.PIPE
        machine = Machine(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
        self.machines.append(machine)
        for model in models:
            machine.do("serve", model)
        return machine

    def gateway(self, verb, machine, *arguments, **popen):
        command = [GATEWAY, verb, "--pool", machine.pool, *map(str, arguments)]
        self.gateways.append(subprocess.Popen(command, stdout=subprocess.PIPE, **popen))
        return self.gateways[-1]

    def export(self, machine, *arguments, listen="127.0.0.1:0", http="127.0.0.1:0", **popen):
        """The gateway gets `address` for gRPC, and `url` and `http_address`."""
        options = "--listen", listen, "--http", http
        gateway = self.gateway("export", machine, *options, *arguments, **popen)
        lines = [read_line(gateway) for _ in range(2)]
        assert all(line.startswith("listening on ") for line in lines)
        gateway.address, gateway.url = (line.split()[-1] for line in lines)
        gateway.http_address = gateway.url.split("://")[1]
        return gateway

    def import_(self, machine, sources, *models, options=()):
        services = [model.split("=")[-1] for model in models]
        before = machine.stats(services[-1])["servers"]
        gateway = self.gateway("import", machine, "--from", sources, *options, *models)
        eventually(lambda: gateway.poll() or machine.stats(services[-1])["servers"] > before)
        assert gateway.poll() is None
        return gateway

    def reserve_address(self):
        """A free port that stays ours while no gateway listens on it."""
        holder = socket.socket()
        self.closers.append(holder.close)
        holder.bind(("127.0.0.1", 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        return f"127.0.0.1:{holder.getsockname()[1]}"

    def client(self, address, **tls):
        client = triton.InferenceServerClient(address, channel_args=CHANNEL_OPTIONS, **tls)
        self.closers.append(lambda: (client.stop_stream(cancel_requests=True), client.close()))
        return client

    def client_by(self, way, gateway):
        if way == "grpc":
            return self.client(gateway.address)
        client = (CurlClient if way == "curl" else HttpClient)(gateway.http_address)
        self.closers.append(client.close)
        return client

    def connect(self, gateway):
        """A socket to its port for HTTP."""
        host, port = gateway.http_address.rsplit(":", 1)
        connection = socket.create_connection((host, int(port)), PATIENCE)
        self.closers.append(connection.close)
        return connection

    def channel(self, address, *options):
        channel = grpc.insecure_channel(address, [*CHANNEL_OPTIONS, *options])
        self.closers.append(channel.close)
        return channel

    def stub(self, address, *options):
        return service_pb2_grpc.GRPCInferenceServiceStub(self.channel(address, *options))

    def close(self):
        try:
            for close in reversed(self.closers):
                close()
            for gateway in reversed(self.gateways):  # An importer goes before its exporters.
                if gateway.returncode is None:
                    gateway.send_signal(signal.SIGTERM)
                    assert gateway.wait(PATIENCE) == 0
        finally:
            for process in [*self.gateways, *(machine.process for machine in self.machines)]:
                process.kill()
                process.communicate()
            for stop in self.servers:
                stop()


def inputs(**arrays):
    """For tritonclient. An int stands for an array of one."""
    made = []
    for name, value in arrays.items():
        array = np.array([value], np.int64) if isinstance(value, int) else value
        made.append(triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
        made[-1].set_data_from_numpy(array)
        made[-1].array = array
    return made


def as_dict(answer):
    """A result, or an answer from a client of either protocol."""
    answer = answer.get_response() if hasattr(answer, "get_response") else answer
    return answer if isinstance(answer, dict) else MessageToDict(answer, True, True)


def parameters_of(result):
    """A response's own, from a client of either protocol."""
    response = result.get_response()
    if isinstance(response, dict):
        return response.get("parameters", {})
    found = {key: value.ListFields()[0][1] for key, value in response.parameters.items()}
    found.pop("triton_final_response", None)
    return found


def strings(*texts):
    return np.array(texts, dtype=object)


def request(model, tensors=(), raw=(), **numbers):
    """A message as given, right or wrong. Each tensor is a dict of its fields."""
    message = service_pb2.ModelInferRequest(model_name=model, inputs=tensors)
    message.raw_input_contents.extend(raw)
    for name, value in numbers.items():
        message.inputs.add(name=name, datatype="INT64", shape=[1])
        message.raw_input_contents.append(np.int64(value).tobytes())
    return message


def tensor(datatype, shape, name="x", **contents):
    return {"name": name, "datatype": datatype, "shape": shape, "contents": contents or None}


def blob(model, size):
    return request(model, [tensor("UINT8", [size])], [bytes(size)])


def refusal(call, *arguments, **keywords):
    """The name of the status with which a call fails, and its text."""
    with pytest.raises((grpc.RpcError, InferenceServerException)) as caught:
        call(*arguments, **keywords)
    error = caught.value
    if isinstance(error, grpc.RpcError):
        return f"{error.code().name}: {error.details()}"
    return f"{error.status().removeprefix('StatusCode.')}: {error.message()}"
