"""A pool that comes late or restarts, and what goes to the log."""

import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import eventually, inputs, read_line, refusal, request, strings, tensor


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder, "pool")


def test_gateways_wait_for_their_pool_and_follow_its_host(path, world):
    far = world.export(world.machine("who", name="far"), "who")
    pool, ports = SimpleNamespace(pool=path), [world.reserve_address() for _ in range(2)]
    options = "--listen", ports[0], "--http", ports[1], "who", "whom"
    exporter = world.gateway("export", pool, *options, stderr=subprocess.PIPE)
    exporter.address, exporter.http_address = ports
    world.gateway("import", pool, "--from", far.address, "who=whom")
    assert "waiting for pool" in read_line(exporter, exporter.stderr)
    for name in "first", "second", "third":
        host = world.machine("who", name=name, pool=path)
        lines = [read_line(exporter) for _ in ports]
        assert lines == [f"listening on {ports[0]}", f"listening on http://{ports[1]}"]
        for way in "grpc", "http":
            client = world.client_by(way, exporter)
            machines = [client.infer(model, []).as_numpy("machine")[0] for model in ("who", "whom")]
            assert machines == [name.encode(), b"far"]
        if name == "first":
            host.process.kill()
        else:
            path.unlink()  # Its host lives on, but the name is free for another.
        eventually(lambda: not path.exists())


@pytest.mark.parametrize("way", ["grpc", "http", "stream"])
def test_a_traceback_goes_to_the_log_and_not_to_the_client(world, way):
    gateway = world.export(world.machine("fail"), "fail", stderr=subprocess.PIPE)
    why = b'ValueError: no\nluck\n\nIn process 7:\n  File "model.py"\ntensorhop-gateway: \x1b[2J'
    sent = inputs(code=15, why=strings(why))
    if way == "stream":
        message = request("fail", [tensor("BYTES", [1], "why", bytes_contents=[why])])
        message.inputs.add(**tensor("INT64", [1], "code", int64_contents=[15]))
        message.id = "r1"
        (response,) = world.stub(gateway.address).ModelStreamInfer(iter([message]))
        text = response.error_message
    else:
        text = refusal(world.client_by(way, gateway).infer, "fail", sent, request_id="r1")
    assert "ValueError: no" in text and text.endswith("\nluck")
    log = [read_line(gateway, gateway.stderr) for _ in range(6)]
    assert log[0].startswith('tensorhop-gateway: model "fail" failed on request "r1"')
    assert log[4] == '    File "model.py"' and log[5].startswith(r"  tensorhop-gateway: \x1b[2J")
