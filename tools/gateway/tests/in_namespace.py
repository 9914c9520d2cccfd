"""test_security.py runs this inside a network namespace of its own."""

import socket
import subprocess
import sys
from pathlib import Path

from harness import World, read_line
from test_security import identity, run, secure_client

assert [name for _, name in socket.if_nameindex()] == ["lo"], "this is not a fresh namespace"
subprocess.run(["ip", "address", "add", "192.0.2.1/32", "dev", "lo"], check=True)
pem, world = Path(sys.argv[1]), World()
try:
    far, near = world.machine("who", name="far"), world.machine()
    for address in "0.0.0.0:0", "[::]:0", "192.0.2.1:0":
        for flag in "--listen", "--http":
            status, text = run("export", "--pool", far.pool, flag, address, "who")
            assert status == 2 and "--cert" in text and "--insecure" in text, text

    assert read_line(world.gateway("export", far, "who")) == "listening on 127.0.0.1:8001"
    listeners = subprocess.check_output(["ss", "-Hltn"], text=True).splitlines()
    assert len(listeners) == 1 and "127.0.0.1" in listeners[0], listeners

    outward = world.export(far, "--insecure", "who", listen="192.0.2.1:0", http="192.0.2.1:0")
    for service, address in {"grpc": outward.address, "http": outward.url}.items():
        status, text = run("import", "--pool", near.pool, "--from", address, "who")
        assert status == 2 and "--insecure" in text, text
        world.import_(near, address, f"who={service}", options=["--insecure"])
        assert near.do("call", service, -1, 0) == "far -1"

    address = world.export(far, *identity(pem, "server"), "who", listen="0.0.0.0:0").address
    assert secure_client(world, address.replace("0.0.0.0", "127.0.0.1"), pem).is_server_live()
finally:
    world.close()
