"""A client in one pool, with models on other machines."""

import signal

import grpc
import pytest
from harness import MIB, PATIENCE, blob, eventually, request


@pytest.fixture(params=["address", "url"])
def source(request):
    """Gives what `--from` takes for an exporter, over gRPC or over HTTP."""
    return lambda exporter: getattr(exporter, request.param)


@pytest.fixture
def cluster(world, source):
    """Machines a and b, each with two servers of "who", under one importer."""
    world.far = {name: world.machine("who", "who", name=name) for name in "ab"}
    world.exporters = {
        name: world.export(
            machine, "who", listen=world.reserve_address(), http=world.reserve_address()
        )
        for name, machine in world.far.items()
    }
    world.near = world.machine(name="near")
    world.import_(world.near, ",".join(map(source, world.exporters.values())), "who")
    eventually(lambda: world.near.stats("who")["servers"] == 4)
    return world


def kill(gateway):
    gateway.kill()
    gateway.wait()


def revive(world, name):
    old = world.exporters[name]
    world.exporters[name] = world.export(
        world.far[name], "who", listen=old.address, http=old.http_address
    )
    eventually(lambda: who(world, retries=9) == name)


def who(world, key=-1, retries=0):
    return world.near.do("call", "who", key, retries).split()[0]


def test_a_map_gives_every_reply_once_and_in_order_while_a_gateway_dies_and_returns(cluster):
    near, victim = cluster.near, cluster.exporters["b"]

    def advance(to):
        near.do("add", "allowed", to - near.count("allowed"))
        eventually(lambda: near.count("mapped") == to or near.count("ended"))

    def is_held_up():
        """The map's window of 16 is full, behind a call that is out."""
        stats = near.stats("who")
        return stats["running"] > 0 and stats["attempts"] >= near.count("mapped") + 16

    near.do("map", "who", 2000)
    advance(600)
    assert min(near.count("by_a"), near.count("by_b")) > 100
    # It is stopped first, so that it surely dies with calls of the map.
    victim.send_signal(signal.SIGSTOP)
    near.do("add", "allowed", 100)
    eventually(is_held_up)
    kill(victim)
    advance(1200)
    assert near.stats("who")["attempts"] > 1200
    before = near.count("by_b")
    revive(cluster, "b")
    advance(2000)
    eventually(lambda: near.count("ended"))
    assert near.count("mapped") == near.count("by_a") + near.count("by_b") == 2000
    assert near.count("by_b") > before + 100
    eventually(lambda: all(machine.used() == 0 for machine in cluster.machines))


def test_with_no_machine_in_reach_a_call_is_peer_lost_until_one_returns(cluster):
    for gateway in cluster.exporters.values():
        kill(gateway)
    assert cluster.near.do("call", "who", -1, 2) == "peer_lost local"
    assert cluster.near.do("call", "who", 5, 0) == "peer_lost local"
    revive(cluster, "a")


def test_a_key_stays_with_one_machine_while_that_answers(cluster):
    homes = [who(cluster, key) for key in range(40)]
    assert set(homes) == {"a", "b"}
    assert [cluster.near.do("call", "who", key, 0) for key in range(40)] == [
        f"{home} {key}" for key, home in enumerate(homes)
    ]
    kill(cluster.exporters["b"])
    assert {who(cluster, key, retries=1) for key in range(40)} == {"a"}
    revive(cluster, "b")
    fresh = iter(range(100, 10**9))
    eventually(lambda: who(cluster, next(fresh)) == "b")
    assert {who(cluster, key) for key in range(40)} == {"a"}


@pytest.mark.parametrize(("scheme", "option"), [("", "listen"), ("http://", "http")])
def test_an_importer_may_start_first_and_rename_its_model(world, scheme, option):
    address, near = world.reserve_address(), world.machine()
    world.import_(near, scheme + address, "who/versions/1=whom", "who/versions/2=absent")
    assert near.do("call", "whom", -1, 0) == "peer_lost local"
    world.export(world.machine("who", name="far"), "who", **{option: address})
    eventually(lambda: near.do("call", "whom", -1, 0) == "far -1")
    eventually(lambda: near.do("call", "absent", -1, 0) == "not_found remote")
    assert near.do("call", "whom", -2, 0) == "incompatible remote"


def test_a_name_stands_for_its_addresses(world, source):
    far = world.machine("who", name="far")
    address = source(world.export(far, "who", listen="localhost:0", http="localhost:0"))
    near = world.machine()
    world.import_(near, address, "who", "absent")
    assert "localhost:" in address and near.do("call", "who", -1, 0) == "far -1"
    assert near.do("call", "absent", -1, 0) == "not_found remote"


def test_a_machine_whose_model_has_no_server_gets_no_calls(world, source):
    machines = world.machine("who", name="a"), world.machine(name="b")
    world.near = world.machine()
    world.import_(world.near, ",".join(source(world.export(m, "who")) for m in machines), "who")
    assert {who(world, key) for key in [-1] * 10 + [*range(10)]} == {"a"}
    machines[1].do("serve", "who")
    eventually(lambda: who(world) == "b")


def test_beside_local_servers_it_leaves_calls_in_the_queue(world):
    far, near = world.machine("hold"), world.machine("hold")
    world.import_(near, world.export(far, "hold").address, "hold")
    stub = world.stub(world.export(near, "hold").address)
    calls = [stub.ModelInfer.future(request("hold")) for _ in range(20)]
    eventually(lambda: [*near.stats("hold").values()][1:3] == [17, 3])
    near.do("add", "release", 1)
    eventually(lambda: sum(call.done() for call in calls) == 18)


def test_a_lost_remote_server_is_retried_and_a_handlers_error_is_not(world, source):
    far, near = world.machine("die", "fail"), world.machine()
    world.import_(near, source(world.export(far, "die", "fail")), "die", "fail")
    assert (near.do("call", "die", -1, 2), far.count("begun")) == ("peer_lost local", 3)
    assert (near.do("call", "fail", -1, 2), far.count("begun")) == ("not_found remote", 4)


def test_a_reply_waits_for_room_in_the_pool(world, source):
    far, near = world.machine("hold"), world.machine(capacity=16 * MIB)
    world.import_(near, source(world.export(far, "hold")), "hold")
    call = world.stub(world.export(near, "hold").address).ModelInfer.future(blob("hold", 100))
    eventually(lambda: far.count("begun") == 1)
    near.do("fill")
    far.do("add", "release", 1)
    eventually(lambda: far.used() == 0)
    near.do("free")
    assert call.result().raw_output_contents == [bytes(100)]


@pytest.mark.parametrize("patient", [True, False])
def test_a_stop_lets_calls_finish_or_gives_them_back(world, source, patient):
    far, near = world.machine("hold"), world.machine()
    options = "--stop-timeout", 600 * patient
    importer = world.import_(near, source(world.export(far, "hold")), "hold", options=options)
    call = world.stub(world.export(near, "hold").address).ModelInfer.future(request("hold", x=1))
    eventually(lambda: far.count("begun") == 1)
    importer.send_signal(signal.SIGTERM)
    far.do("add", "release", int(patient))
    assert call.code() == (grpc.StatusCode.OK if patient else grpc.StatusCode.UNAVAILABLE)
    assert importer.wait(PATIENCE) == 0
