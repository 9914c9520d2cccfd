"""HTTP's own paths and framing, its limits, and stopping."""

import json
import os
import select
import signal
import socket
import subprocess

import pytest
from harness import MIB, PATIENCE, curl, eventually, inputs, read_response, refusal
from test_limits import CAP_ON_MEMORY, peak_memory

NOTHING = b'{"inputs": []}'


def head(model, length, *fields):
    size = f"Content-Length: {length}" if length is not None else "Transfer-Encoding: chunked"
    return "\r\n".join([f"POST /v2/models/{model}/infer HTTP/1.1", size, *fields, "\r\n"]).encode()


def blob(model, size, sent=None):
    """A request with one binary tensor, of which it may leave out the end."""
    tensor = {"name": "x", "datatype": "UINT8", "shape": [size]}
    tensor["parameters"] = {"binary_data_size": size}
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    start = head(model, len(text) + size, f"Inference-Header-Content-Length: {len(text)}")
    return start + text + bytes(size if sent is None else sent)


def answer(connection, message=b""):
    connection.sendall(message)
    response = read_response(connection.makefile("rb", buffering=0))
    return response.status, b"".join(iter(lambda: response.read(MIB), b""))


def is_closed(connection):
    try:
        return connection.recv(1) == b""
    except ConnectionResetError:
        return True


@pytest.mark.parametrize("way", ["http", "curl"])
def test_the_questions_have_grpcs_answers(world, way):
    machine = world.machine("echo", "hidden", "a/b%é")
    client = world.client_by(way, world.export(machine, "echo", "late", "a/b%é"))
    assert client.is_server_live() and client.is_model_ready("echo", "1")
    assert not any(map(client.is_model_ready, ["late", "hidden"])) and not client.is_server_ready()
    index = [(one["name"], one["state"]) for one in client.get_model_repository_index()]
    assert index == [("a/b%é", "READY"), ("echo", "READY"), ("late", "UNAVAILABLE")]
    machine.do("serve", "late")
    assert client.is_server_ready()
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    for _ in range(3):
        assert client.infer("a/b%é", inputs(x=4), model_version="1").as_numpy("x") == [4]
    counts = [one["inference_count"] for one in client.get_inference_statistics()["model_stats"]]
    assert counts == [3, 0, 0]
    (alone,) = client.get_inference_statistics("a/b%é")["model_stats"]
    assert alone["inference_stats"]["success"]["count"] == 3
    for ask in client.get_model_metadata, client.get_model_config, client.get_inference_statistics:
        assert refusal(ask, "hidden").startswith("404")
    assert refusal(client.infer, "hidden", []).startswith('404: the gateway has no model "hidden"')
    assert refusal(client.infer, "echo", [], model_version="2").startswith("404")
    assert refusal(client.load_model, "hidden").startswith("501")
    assert "shared-memory" in refusal(client.register_system_shared_memory, "region", "/key", 8)
    client.unregister_system_shared_memory()
    assert "compressed" in refusal(client.infer, "echo", [], request_compression_algorithm="gzip")


def test_the_metrics_count_the_calls(world):
    gateway = world.export(world.machine("echo"), "echo")
    for _ in range(3):
        assert curl(gateway.url + "/v2/models/echo/infer", body=NOTHING).status_code == 200
    response = curl(gateway.url + "/metrics")
    assert response.get("Content-Type").startswith("text/plain; version=0.0.4")
    lines = response.read().decode().splitlines()
    (line,) = [one for one in lines if 'service="echo"' in one and 'outcome="completed"' in one]
    assert line.endswith(" 3")


def test_wrong_paths_methods_origins_and_framing_are_refused(world):
    machine = world.machine("echo")
    gateway = world.export(machine, "echo")
    infer = gateway.url + "/v2/models/echo/infer"
    assert "/v2/models/MODEL/infer" in curl(gateway.url + "/predict", body="").json()["error"]
    for url, body, right in (infer, None, "POST"), (gateway.url + "/metrics", "", "GET"):
        response = curl(url, body=body)
        assert (response.status_code, response.get("Allow")) == (405, right)
    for origin in "https://site.invalid", "null", "http://localhost.invalid:1":
        assert curl(infer, "-H", f"Origin: {origin}", body=NOTHING).status_code == 403
    for message, status in [
        (b"\x16\x03\x01\x02\x00", 400),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
        (b"GET /v2 HTTP/1.1\n\n", 400),
        (head("echo", 14, "Content-Length: 15") + NOTHING, 400),
        (head("echo", 14, "Transfer-Encoding: chunked") + NOTHING, 400),
        (head("echo", None).replace(b"chunked", b"gzip, chunked") + b"0\r\n\r\n", 415),
        (head("echo", None).replace(b"chunked", b"gzip") + head("echo", 14) + NOTHING, 415),
        (head("echo", None) + b"xyz\r\n\r\n", 400),
        (head("absent", 10**6) + head("echo", 14) + NOTHING, 404),
    ]:
        connection = world.connect(gateway)
        assert answer(connection, message)[0] == status and is_closed(connection)
    assert machine.count("begun") == 0
    for origin in "http://localhost:5173", "http://[::1]":
        assert curl(infer, "-H", f"Origin: {origin}", body=NOTHING).status_code == 200


def test_one_connection_carries_requests_however_they_are_cut(world):
    connection = world.connect(world.export(world.machine("echo"), "echo"))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    chunked = head("echo", None) + b'3\r\n{"i\r\nb\r\nnputs": []}\r\n0\r\nA: b\r\n\r\n'
    for byte in chunked + b"\r\n" + blob("echo", 5):
        connection.send(bytes([byte]))
    connection.sendall(head("echo", 2) + b"{}" + blob("echo", 9))
    answers = [answer(connection) for _ in range(4)]
    assert [status for status, _ in answers] == [200, 200, 400, 200]
    assert answers[1][1].endswith(b"}" + bytes(5)) and answers[3][1].endswith(b"}" + bytes(9))
    connection.sendall(head("echo", 14, "Expect: 100-continue"))
    assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    assert answer(connection, NOTHING)[0] == 200
    connection.sendall(b"HEAD /v2 HTTP/1.0\r\n\r\n")
    assert connection.makefile("rb").read().endswith(b"\r\n\r\n")


def test_a_client_that_leaves_cancels_its_call(world):
    machine = world.machine("hold")
    connection = world.connect(world.export(machine, "hold"))
    connection.sendall(blob("hold", MIB))
    eventually(lambda: machine.count("begun") == 1)
    connection.close()
    eventually(lambda: machine.count("cancelled") == 1 and machine.used() == 0)


def test_a_request_past_each_limit_is_refused_under_a_cap_on_memory(world):
    machine = world.machine("echo", "big", capacity=16 * MIB)
    limits = "--max-message", "24MiB", "--max-memory", "48MiB"
    gateway = world.export(machine, *limits, "echo", "big", env=os.environ | CAP_ON_MEMORY)

    def whole(body, model="echo"):
        return head(model, len(body)) + body

    def tensors(*each):
        return whole(b'{"inputs": [%s]}' % b",".join(each))

    empty = b'{"name": "", "datatype": "BOOL", "shape": [0], "data": []}'
    size = b'{"inputs": [{"name": "size", "datatype": "INT64", "shape": [1], "data": [14000000]}]}'
    strings = b'{"name": "", "datatype": "BYTES", "shape": [%d], "parameters": %s}'
    parameters = b",".join(b'"%d": 1' % number for number in range(300_000))
    # Most of these stop short of their end, so only a gateway that answers early passes.
    for message, status, words in [
        (head("echo", 2**40), 413, "--max-message"),
        (head("echo", None) + b"ffffffff\r\n", 413, "--max-message"),
        (head("echo", 14, "A: " + "a" * MIB), 431, "16384"),
        (b"GET /v2 HTTP/1.1\r\n" + b"A: b\r\n" * 3000, 431, "16384"),
        (head("echo", None) + b"1;" + b"a" * MIB, 431, "16384"),
        (head("echo", 20 * MIB) + b" " * (12 * MIB), 413, "--max-memory"),
        (blob("echo", 20 * MIB, 0), 507, "capacity"),
        (blob("echo", 10, 0).replace(b"10}", b"99}"), 400, "99 bytes"),
        (tensors(empty.replace(b"[]", b"[" * 5_000_000)), 413, "8 deep"),
        (tensors(*[empty] * 50_000), 413, "1024 tensors"),
        (tensors(strings % (2**21, b'{"binary_data_size": %d}' % 2**23)), 413, "strings"),
        (whole(b'{"parameters": {%s}}' % parameters), 413, "65536"),
        (whole(size, "big"), 413, "--max-message"),
        (b"GET /v2 HTTP/1.1\r\nContent-Length: 99999\r\n\r\n" + bytes(5000), 413, "4096"),
    ]:
        connection = world.connect(gateway)
        got, body = answer(connection, message)
        connection.close()
        assert got == status and words in json.loads(body)["error"]
    assert peak_memory(gateway) < 250 * MIB
    assert answer(world.connect(gateway), blob("echo", 7 * MIB))[0] == 200


def test_requests_that_arrive_together_share_the_memory(world):
    limits = "--max-message", "8MiB", "--max-memory", "16MiB"
    gateway = world.export(world.machine("echo"), *limits, "echo")
    padded = NOTHING + b" " * 2_000_000
    first = world.connect(gateway)
    first.sendall(head("echo", len(padded)) + padded[:-1])
    second = head("echo", MIB) + padded[:MIB]
    # Either may be the one that finds the memory taken.
    eventually(lambda: answer(world.connect(gateway), second)[0] == 429 or is_answered(first))
    first.close()
    eventually(lambda: answer(world.connect(gateway), second)[0] == 200)


def is_answered(connection):
    return bool(select.select([connection], [], [], 0)[0])


def test_calls_and_the_pools_room_are_shared_with_grpc(world):
    machine = world.machine("hold", "echo", capacity=16 * MIB)
    gateway = world.export(machine, "--max-calls", 3, "hold", "echo")
    held = [world.connect(gateway) for _ in range(3)]
    held[0].sendall(blob("hold", 7 * MIB))
    eventually(lambda: machine.count("begun") == 1)
    status, body = answer(world.connect(gateway), blob("echo", 2 * MIB, 0))
    assert status == 429 and b"in the pool" in body
    for connection in held[1:]:
        connection.sendall(blob("hold", 1))
    eventually(lambda: machine.stats("hold")["queued"] == 2)
    assert b"--max-calls" in answer(world.connect(gateway), blob("echo", 1))[1]
    assert "--max-calls" in refusal(world.client(gateway.address).infer, "echo", [])
    machine.do("add", "release", 1)
    assert [answer(connection)[0] for connection in held] == [200] * 3


def test_connections_have_a_limit(world):
    gateway = world.export(world.machine("echo"), "--max-connections", 2, "echo")
    first, second, third = (world.connect(gateway) for _ in range(3))
    status, body = answer(third)
    assert status == 503 and b"--max-connections" in body
    assert answer(second, blob("echo", 1))[0] == 200
    first.shutdown(socket.SHUT_WR)
    assert is_closed(first)
    assert answer(world.connect(gateway), blob("echo", 1))[0] == 200


def test_slow_clients_lose_their_places_and_their_buffers(world):
    machine = world.machine("echo")
    gateway = world.export(machine, "--stall-timeout", 2, "echo")
    silent, in_header, in_body, unread = (world.connect(gateway) for _ in range(4))
    in_header.sendall(b"GET /v2 HT")
    in_body.sendall(blob("echo", MIB, 10))
    unread.sendall(blob("echo", 30 * MIB))
    assert is_closed(silent) and answer(in_header)[0] == answer(in_body)[0] == 408
    eventually(lambda: machine.used() == 0)
    assert len(unread.makefile("rb").read()) < 30 * MIB


def test_a_request_waits_for_room_and_holds_nobody_up(world):
    machine = world.machine("echo", capacity=16 * MIB)
    gateway = world.export(machine, "echo")
    machine.do("fill")
    waiting = world.connect(gateway)
    waiting.sendall(blob("echo", 1000))
    assert answer(world.connect(gateway), head("echo", 14) + NOTHING)[0] == 200
    assert not is_answered(waiting)
    machine.do("free")
    assert answer(waiting)[1].endswith(bytes(1000))


@pytest.mark.parametrize("patient", [True, False])
def test_a_stop_closes_idle_connections_and_lets_calls_finish(world, patient):
    machine = world.machine("hold", "echo")
    options = "--stop-timeout", 600 * patient, "hold", "echo"
    gateway = world.export(machine, *options, http=world.reserve_address())
    idle, busy = world.connect(gateway), world.connect(gateway)
    assert answer(idle, blob("echo", 1))[0] == 200
    busy.sendall(blob("hold", 1))
    eventually(lambda: machine.count("begun") == 2)
    gateway.send_signal(signal.SIGTERM)
    assert is_closed(idle)
    with pytest.raises(subprocess.CalledProcessError):
        curl(gateway.url + "/v2")
    if patient:
        machine.do("add", "release", 1)
        assert answer(busy)[0] == 200
    assert is_closed(busy) and gateway.wait(PATIENCE) == 0
    eventually(lambda: machine.count("cancelled") == (not patient))
