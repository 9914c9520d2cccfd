"""Clients that are too large, too many or too slow, a full pool, and stopping."""

import os
import queue
import re
import signal
from pathlib import Path

import grpc
import pytest
from harness import INFER, MIB, PATIENCE, blob, eventually, refusal, request, tensor

# A client with these options takes 64 KiB of a call's responses, and no more until it reads.
SLOW = ("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 65536)
# AddressSanitizer ends a process with these once it takes 250 MiB.
CAP_ON_MEMORY = {"ASAN_OPTIONS": "hard_rss_limit_mb=250:quarantine_size_mb=4"}


def peak_memory(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


@pytest.fixture
def capped(world):
    machine = world.machine("echo", "big")
    limits = "--max-message", "8MiB", "--max-memory", "32MiB"
    gateway = world.export(machine, *limits, "echo", "big", env=os.environ | CAP_ON_MEMORY)
    yield world.channel(gateway.address).unary_unary(INFER)
    assert peak_memory(gateway) < 250 * MIB
    world.stub(gateway.address).ModelInfer(blob("echo", 7 * MIB))


def test_a_message_past_the_limit_is_refused_under_a_cap_on_memory(capped):
    assert "8388608" in refusal(capped, blob("echo", 9 * MIB).SerializeToString())
    assert refusal(capped, bytes(600 * MIB)).startswith("RESOURCE_EXHAUSTED")
    assert "--max-message" in refusal(capped, request("big", size=9 * MIB).SerializeToString())


def test_a_small_message_cannot_take_much_memory(capped):
    assert "1024 tensors" in refusal(capped, b"\x3a\x00" * 4_000_000)
    vast = request("echo", [tensor("BYTES", [2**30])], [bytes(8)]).SerializeToString()
    assert refusal(capped, vast).startswith("INVALID_ARGUMENT")
    text = refusal(capped, bytes(400 * MIB), compression=grpc.Compression.Gzip)
    assert text.startswith("UNIMPLEMENTED") and "gzip" in text


def test_calls_past_the_limit_are_refused_and_a_greedy_client_first(world):
    machine = world.machine("hold")
    address = world.export(machine, "--max-calls", 16, "hold").address
    held = []
    for whose in ["this connection has 4"] * 3 + ["the gateway has 16"]:
        stub = world.stub(address)
        held += [stub.ModelInfer.future(request("hold")) for _ in range(4)]
        eventually(lambda held=held: machine.stats("hold")["queued"] == len(held) - 1)
        text = refusal(stub.ModelInfer, request("hold"))
        assert text.startswith("RESOURCE_EXHAUSTED") and whose in text and "--max-calls" in text
    machine.do("add", "release", 1)
    assert [call.code() for call in held] == [grpc.StatusCode.OK] * 16


def test_a_services_own_queue_limit_is_passed_on(world):
    machine = world.machine("narrow")
    stub = world.stub(world.export(machine, "narrow").address)
    calls = []
    for state in "running", "queued":
        calls.append(stub.ModelInfer.future(request("narrow")))
        eventually(lambda state=state: machine.stats("narrow")[state] == 1)
    assert refusal(stub.ModelInfer, request("narrow")).startswith("RESOURCE_EXHAUSTED")


def test_one_clients_requests_cannot_fill_the_pool(world):
    machine = world.machine("hold", "echo", capacity=16 * MIB)
    address = world.export(machine, "hold", "echo").address
    greedy = world.stub(address)
    held = greedy.ModelInfer.future(blob("hold", 3 * MIB))
    eventually(lambda: machine.count("begun") == 1)
    assert "this connection" in refusal(greedy.ModelInfer, blob("hold", 3 * MIB))
    world.stub(address).ModelInfer(blob("echo", 3 * MIB))
    held.cancel()
    eventually(lambda: machine.used() == 0)
    assert refusal(greedy.ModelInfer, blob("echo", 17 * MIB)).startswith("RESOURCE_EXHAUSTED")


def test_a_request_waits_for_room_and_holds_nobody_up(world):
    machine = world.machine("echo", capacity=16 * MIB)
    stub = world.stub(world.export(machine, "echo").address)
    machine.do("fill")
    waiting = stub.ModelInfer.future(blob("echo", MIB))
    assert refusal(stub.ModelInfer, blob("echo", MIB), timeout=0.3).startswith("DEADLINE")
    stub.ModelInfer(request("echo"))
    assert not waiting.done()
    machine.do("free")
    assert waiting.result().raw_output_contents == [bytes(MIB)]


def test_a_client_that_does_not_read_holds_back_only_itself(world):
    machine = world.machine("big", capacity=32 * MIB)
    address = world.export(machine, "big").address
    wanted = request("big", size=MIB)
    slow = world.channel(address, *SLOW).unary_stream(INFER)
    unread = [slow(wanted.SerializeToString()) for _ in range(100)]
    eventually(lambda: machine.count("begun") == 100 and machine.used() <= 8 * MIB)
    for _ in range(40):
        assert len(world.stub(address).ModelInfer(wanted).raw_output_contents[0]) == MIB
    assert machine.used() > 0  # The unread replies are leases, not copies.
    assert all(next(call).endswith(b"\x07" * MIB) for call in unread)
    eventually(lambda: machine.used() == 0)


def test_unread_replies_have_a_limit(world):
    machine = world.machine("big")
    address = world.export(machine, "--max-message", "2MiB", "--max-memory", "16MiB", "big").address
    wanted = request("big", size=MIB)
    slow = world.channel(address, *SLOW).unary_stream(INFER)
    unread = [slow(wanted.SerializeToString()) for _ in range(10)]
    eventually(lambda: sum(call.done() for call in unread) == 7)
    assert all("unread replies" in call.details() for call in unread if call.done())
    world.stub(address).ModelInfer(wanted)


def test_an_unread_stream_holds_its_handler_back_until_it_has_stalled(world):
    machine = world.machine("count")
    address = world.export(machine, "--stall-timeout", 1, "count").address
    endless = request("count", items=2**60, size=MIB)
    unread = world.stub(address, *SLOW).ModelStreamInfer(iter([endless]))
    eventually(lambda: machine.count("cancelled") == 1)
    assert machine.count("written") <= 20
    assert refusal(list, unread).startswith("CANCELLED")
    eventually(lambda: machine.used() == 0)


def test_a_request_that_never_comes_loses_its_place(world):
    address = world.export(world.machine(), "--stall-timeout", 1, "echo").address
    never = queue.Queue()
    world.closers.append(lambda: never.put(None))
    call = world.channel(address).stream_unary(INFER)
    assert refusal(call, iter(never.get, None)).startswith("CANCELLED")


def test_a_stop_lets_calls_finish_and_refuses_new_ones(world):
    machine = world.machine("hold", "echo")
    address = world.reserve_address()
    gateway = world.export(machine, "--stop-timeout", 600, "hold", "echo", listen=address)
    held = world.stub(address).ModelInfer.future(request("hold", x=1))
    eventually(lambda: machine.count("begun") == 1)
    gateway.send_signal(signal.SIGTERM)
    eventually(lambda: world.stub(address).ModelInfer.future(request("echo")).exception())
    machine.do("add", "release", 1)
    assert len(held.result().outputs) == 1
    assert gateway.wait(PATIENCE) == 0


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_gateways_end_cancels_what_is_left(world, how):
    machine = world.machine("hold")
    gateway = world.export(machine, "--stop-timeout", 0, "hold", listen=world.reserve_address())
    stub = world.stub(gateway.address)
    held = stub.ModelInfer.future(blob("hold", MIB))
    stream = stub.ModelStreamInfer(iter([blob("hold", MIB)]))
    eventually(lambda: [*machine.stats("hold").values()][1:3] == [1, 1])
    gateway.send_signal(how)
    assert gateway.wait(PATIENCE) == (0 if how == signal.SIGINT else -how)
    assert held.code() == stream.code() == grpc.StatusCode.UNAVAILABLE
    eventually(lambda: machine.count("cancelled") >= 1 and machine.used() == 0)
