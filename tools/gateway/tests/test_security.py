"""TLS, the command line, and where the gateway agrees to listen."""

import subprocess
import sys
from pathlib import Path

import pytest
from harness import GATEWAY, PATIENCE, curl, inputs, refusal


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """The authority "ours" signs "server" and "client", and "theirs" signs "stranger"."""
    folder = tmp_path_factory.mktemp("pem")

    def make(name, *more):
        command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
            -subj /CN={name} -keyout {name}.key -out {name}.pem".split()
        subprocess.run([*command, *more], cwd=folder, check=True, capture_output=True)

    make("ours")
    make("theirs")
    leaf = "-addext subjectAltName=IP:127.0.0.1,DNS:localhost -addext basicConstraints=CA:FALSE"
    for name, signer in {"server": "ours", "client": "ours", "stranger": "theirs"}.items():
        make(name, "-CA", f"{signer}.pem", "-CAkey", f"{signer}.key", *leaf.split())
    return folder


def identity(pem, name):
    return "--cert", pem / f"{name}.pem", "--key", pem / f"{name}.key"


def secure_client(world, address, pem, name=None):
    own = {"certificate_chain": pem / f"{name}.pem", "private_key": pem / f"{name}.key"}
    return world.client(
        address, ssl=True, root_certificates=pem / "ours.pem", **own if name else {}
    )


def run(*arguments, before=()):
    command = [*before, GATEWAY, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    return done.returncode, done.stderr


def test_only_a_client_with_the_right_certificate_is_admitted(world, pem):
    machine = world.machine("echo")
    address = world.export(
        machine, *identity(pem, "server"), "--ca", pem / "ours.pem", "echo"
    ).address
    for client in (
        world.client(address),
        secure_client(world, address, pem),
        secure_client(world, address, pem, "stranger"),
    ):
        assert refusal(client.infer, "echo", inputs(x=1)).startswith("UNAVAILABLE")
    assert machine.count("begun") == 0
    assert (
        secure_client(world, address, pem, "client").infer("echo", inputs(x=4)).as_numpy("x") == 4
    )


def test_https_admits_the_same_clients(world, pem):
    machine, ours = world.machine("echo"), ("--cacert", pem / "ours.pem")
    gateway = world.export(machine, *identity(pem, "server"), "--ca", pem / "ours.pem", "echo")
    url = f"{gateway.url}/v2/models/echo/infer"
    body = '{"inputs": [{"name": "x", "datatype": "BYTES", "shape": [1], "data": ["%s"]}]}'
    for wrong in (
        [url.replace("https:", "http:")],
        [url, *ours],
        [url, *ours, *identity(pem, "stranger")],
    ):
        with pytest.raises(subprocess.CalledProcessError):
            curl(*wrong, body=body)
    assert machine.count("begun") == 0
    response = curl(url, *ours, *identity(pem, "client"), body=body % ("x" * 3_000_000))
    assert response.json()["outputs"][0]["data"] == ["x" * 3_000_000]


@pytest.mark.parametrize("source", ["address", "url"])
def test_an_importer_checks_its_servers_and_shows_its_own_certificate(world, pem, source):
    far, near = world.machine("who", name="far"), world.machine()
    exporter = world.export(far, *identity(pem, "server"), "--ca", pem / "ours.pem", "who")
    address = getattr(exporter, source)
    ours, own = ("--ca", pem / "ours.pem"), identity(pem, "client")
    cases = {
        "right": (*ours, *own),
        "named": (*ours, *own, "--server-name", "localhost"),
        "misnamed": (*ours, *own, "--server-name", "127.0.0.2"),
        "renamed": (*ours, *own, "--server-name", "other.invalid"),
        "distrustful": ("--ca", pem / "theirs.pem", *own),
        "anonymous": ours,
    }
    for service, options in cases.items():
        world.import_(near, address, f"who={service}", options=options)
        expected = "far -1" if service in ("right", "named") else "peer_lost local"
        assert near.do("call", service, -1, 0) == expected


@pytest.mark.parametrize("before", [b"\xef\xbb\xbf", b"Bag Attributes\n    name: server\n\n"])
def test_pem_files_work_as_other_programs_save_them(world, pem, tmp_path, before):
    for name in "server.pem", "server.key", "ours.pem":
        saved = (before + (pem / name).read_bytes().strip()).replace(b"\n", b"\r\n")
        (tmp_path / name).write_bytes(saved)
    options = *identity(tmp_path, "server"), "--ca", tmp_path / "ours.pem"
    gateway = world.export(world.machine(), *options, "echo")
    assert secure_client(world, gateway.address, pem, "client").is_server_live()
    own = "--cacert", pem / "ours.pem", *identity(pem, "client")
    assert curl(gateway.url + "/v2/health/live", *own).status_code == 200


def test_a_bad_pem_file_is_named(world, pem, tmp_path):
    (tmp_path / "empty").touch()
    command = ["openssl", "pkey", "-in", pem / "server.key", "-aes128", "-passout", "pass:word"]
    subprocess.run([*command, "-out", tmp_path / "locked"], check=True)
    start = "export", "--pool", world.machine().pool, "--listen", "127.0.0.1:0", "echo"
    for flag, path, words in [
        ("--ca", tmp_path / "empty", "no PEM certificate"),
        ("--cert", tmp_path / "absent", "No such file"),
        ("--cert", pem / "server.key", "no PEM certificate"),
        ("--key", tmp_path / "locked", "password"),
        ("--key", pem / "client.key", "is not the key"),
    ]:
        status, text = run(*start, *identity(pem, "server"), flag, path)
        assert status == 1 and f"{flag} {path}" in text and words in text


def test_a_port_in_use_is_an_error(world):
    machine = world.machine()
    first = world.export(machine, "echo")
    for flag, address in ("--listen", first.address), ("--http", first.http_address):
        ports = "--listen", "127.0.0.1:0", flag, address
        status, text = run("export", "--pool", machine.pool, *ports, "echo")
        assert status == 1 and f"cannot listen on {address}" in text and flag in text


# These name no pool, so none could get as far as the network.
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "export or import"),
        ("export", "name the services"),
        ("export echo", "--pool"),
        ("export echo --listen 8001", "HOST:PORT"),
        ("export echo --listen ::1:8001", "[::1]:8001"),
        ("export echo --listen localhost:65536", "65535"),
        ("export echo --max-message 4GiB", "2047MiB"),
        ("export echo --max-memory 1MiB", "twice"),
        ("export echo --cert a", "--key"),
        ("export echo --ca a", "--cert"),
        ("export echo --ca=", "needs a value"),
        ("export --ca= echo", "needs a value"),
        ("export echo --insecure=no", "insecure was given"),
        ("export echo --from localhost:1", "not expected"),
        ("export echo --http 8000", "HOST:PORT"),
        ("import echo --from http://localhost:1 --tls", "https://"),
        ("import echo --from http://localhost:1/v2", "a port"),
        ("import echo/versions/ --from localhost:1", "MODEL/versions/N"),
        ("import a=c b=c --from localhost:1", "two models"),
        ("import echo", "--from"),
        ("import echo --from localhost:1,127.0.0.1:1 --tls", "--server-name"),
    ],
)
def test_a_wrong_command_line_is_explained(line, words):
    status, text = run(*line.split())
    assert status == 2 and words in text


def test_addresses_other_than_loopback_need_tls_or_a_word(pem):
    """The checks run in a network namespace that has nothing but its own loopback."""
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "-"]
    if subprocess.run([*isolated, "true"], check=False).returncode != 0:
        pytest.skip("this system allows no network namespace")
    script = Path(__file__).with_name("in_namespace.py")
    subprocess.run([*isolated, sys.executable, script, pem], check=True, timeout=2 * PATIENCE)
