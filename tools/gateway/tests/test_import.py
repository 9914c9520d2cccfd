"""A client in one pool, with models on other machines."""

import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from harness import MIB, PATIENCE, blob, eventually, inputs, request, tensor
from tritonclient.grpc import service_pb2, service_pb2_grpc


@pytest.fixture
def cluster(world):
    """Machines a and b, each with two servers of "who", under one importer."""
    world.far = {name: world.machine("who", "who", name=name) for name in "ab"}
    world.exporters = {
        name: world.export(machine, "who", listen=world.reserve_address())
        for name, machine in world.far.items()
    }
    world.near = world.machine(name="near")
    world.import_(world.near, ",".join(one.address for one in world.exporters.values()), "who")
    eventually(lambda: world.near.stats("who")["servers"] == 4)
    return world


def kill(gateway):
    gateway.kill()
    gateway.wait()


def revive(world, name):
    world.exporters[name] = world.export(
        world.far[name], "who", listen=world.exporters[name].address
    )
    eventually(lambda: who(world, retries=9) == name)


def who(world, key=-1, retries=0):
    return world.near.do("call", "who", key, retries).split()[0]


def test_a_map_gives_every_reply_once_and_in_order_while_a_gateway_dies_and_returns(cluster):
    near, victim = cluster.near, cluster.exporters["b"]

    def advance(to):
        near.do("add", "allowed", to - near.count("allowed"))
        eventually(lambda: near.count("mapped") == to or near.count("ended"))

    near.do("map", "who", 10_000)
    advance(3000)
    assert min(near.count("by_a"), near.count("by_b")) > 500
    # It is stopped first, so that it surely dies with calls of the map.
    victim.send_signal(signal.SIGSTOP)
    near.do("add", "allowed", 100)
    eventually(lambda: near.stats("who")["attempts"] > 3020 and near.stats("who")["running"] > 0)
    kill(victim)
    advance(6000)
    assert near.stats("who")["attempts"] > 6000
    before = near.count("by_b")
    revive(cluster, "b")
    advance(10_000)
    eventually(lambda: near.count("ended"))
    assert near.count("mapped") == near.count("by_a") + near.count("by_b") == 10_000
    assert near.count("by_b") > before + 500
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


def test_an_importer_may_start_first_and_rename_its_model(world):
    address, near = world.reserve_address(), world.machine()
    world.import_(near, address, "who=whom")
    assert near.do("call", "whom", -1, 0) == "peer_lost local"
    world.export(world.machine("who", name="far"), "who", listen=address)
    eventually(lambda: near.do("call", "whom", -1, 0) == "far -1")


def test_a_name_stands_for_its_addresses(world):
    address = world.export(world.machine("who", name="far"), "who", listen="localhost:0").address
    near = world.machine()
    world.import_(near, address, "who", "absent")
    assert address.startswith("localhost:") and near.do("call", "who", -1, 0) == "far -1"
    assert near.do("call", "absent", -1, 0) == "not_found remote"


def test_a_machine_whose_model_has_no_server_gets_no_calls(world):
    machines = world.machine("who", name="a"), world.machine(name="b")
    world.near = world.machine()
    world.import_(world.near, ",".join(world.export(m, "who").address for m in machines), "who")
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


def test_a_lost_remote_server_is_retried_and_a_handlers_error_is_not(world):
    far, near = world.machine("die", "fail"), world.machine()
    world.import_(near, world.export(far, "die", "fail").address, "die", "fail")
    assert (near.do("call", "die", -1, 2), far.count("begun")) == ("peer_lost local", 3)
    assert (near.do("call", "fail", -1, 2), far.count("begun")) == ("not_found remote", 4)


def test_a_reply_waits_for_room_in_the_pool(world):
    far, near = world.machine("hold"), world.machine(capacity=16 * MIB)
    world.import_(near, world.export(far, "hold").address, "hold")
    call = world.stub(world.export(near, "hold").address).ModelInfer.future(blob("hold", 100))
    eventually(lambda: far.count("begun") == 1)
    near.do("fill")
    far.do("add", "release", 1)
    eventually(lambda: far.used() == 0)
    near.do("free")
    assert call.result().raw_output_contents == [bytes(100)]


@pytest.mark.parametrize("patient", [True, False])
def test_a_stop_lets_calls_finish_or_gives_them_back(world, patient):
    far, near = world.machine("hold"), world.machine()
    options = "--stop-timeout", 600 * patient
    importer = world.import_(near, world.export(far, "hold").address, "hold", options=options)
    call = world.stub(world.export(near, "hold").address).ModelInfer.future(request("hold", x=1))
    eventually(lambda: far.count("begun") == 1)
    importer.send_signal(signal.SIGTERM)
    far.do("add", "release", int(patient))
    assert call.code() == (grpc.StatusCode.OK if patient else grpc.StatusCode.UNAVAILABLE)
    assert importer.wait(PATIENCE) == 0


class Foreign(service_pb2_grpc.GRPCInferenceServiceServicer):
    """Another kind of server, with only the protocol's core and typed contents."""

    def ModelInfer(self, request, context):
        if request.model_name == "busy":
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "later")
        shape = [2] if request.model_name == "good" else [2**40]
        return service_pb2.ModelInferResponse(
            outputs=[tensor("INT16", shape, int_contents=[-3, 4])]
        )


def test_another_kind_of_server_can_be_imported_and_is_not_trusted(world):
    server = grpc.server(ThreadPoolExecutor(2), options=[("grpc.so_reuseport", 0)])
    service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(Foreign(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    near = world.machine()
    importer = world.import_(near, f"127.0.0.1:{port}", "good", "bad", "busy")
    world.closers += [lambda: server.stop(0), importer.wait, importer.terminate]
    client = world.client(world.export(near, "good").address)
    assert client.infer("good", inputs(x=1)).as_numpy("x").tolist() == [-3, 4]
    assert near.do("call", "bad", -1, 0) == "invalid_argument remote"
    assert near.do("call", "busy", -1, 0) == "limit_exceeded remote"
