"""Calls that nobody waits for, and messages that nobody has come for."""

import asyncio
import subprocess
import threading

import pytest
from support import PATIENCE, python, run

import tensorhop as hop


def test_dropped_futures_run_and_closing_the_client_waits_for_them(pool, serve):
    gate, done = threading.Event(), []

    def work(number):
        gate.wait(PATIENCE)
        done.append(number)
        return bytes(1 << 20)

    with serve(work, object, object) as client:
        for number in range(20):
            client.submit(number)
        client.submit("polled").done()
        client.submit_to_all("to all")
        waited = client.submit("waited for")
        assert not waited.wait(0)
        del waited
        client.submit("cancelled").cancel()
        client.stream("streamed")
        gate.set()
    assert set(done) == {*range(20), "polled", "to all"}
    assert pool.stats().buffers == 0


def test_a_dropped_future_is_retried(pool):
    client, server = hop.Client(pool, "s"), hop.Server(pool, "s")
    client.submit({"x": [1]}, retries=1)
    server.accept(PATIENCE).abandon()
    assert server.accept(PATIENCE).request["x"].tolist() == [1]


def test_a_dropped_request_that_waits_for_room_still_goes():
    pool = hop.Pool.create(capacity=1 << 20)

    async def main():
        held = pool.empty(1 << 20, "uint8")
        hop.Client(pool, "s").submit({"x": [1]})
        del held
        call = await hop.Server(pool, "s").accept_async(PATIENCE)
        assert (call.request["x"].tolist(), call.cancelled()) == ([1], False)

    asyncio.run(main())


SERVE = "import tensorhop as hop; hop.Server(hop.Pool.inherit(), 's', object, object).serve(print)"


@pytest.mark.parametrize(
    "body",
    [
        "workers = start(); submit()",
        "workers = start(); futures = submit()",
        "with start(): submit()",
        "with start(): futures = submit()",
        "with start(): asyncio.run(with_callbacks())",
        "(lambda workers: len(submit()))(start())",
    ],
)
def test_the_end_of_the_program_or_of_its_workers_waits_for_them(body):
    code = f"""
        pool = hop.Pool.create()
        start = lambda: hop.Workers(pool, [sys.executable, "-c", sys.argv[1]])
        submit = lambda: [hop.Client(pool, "s", object, object).submit(n) for n in range(20)]
        import asyncio
        async def with_callbacks():
            for future in submit():
                future.add_done_callback(id)
        {body}
    """
    assert run(python(code, SERVE)).split() == [str(number) for number in range(20)]


def test_exit_gives_up_on_calls_that_never_end_and_says_so():
    code = """
        with hop.Client(hop.Pool.create(allocate_timeout=0.05), "nobody") as client:
            client.submit({})
            kept = client.submit({})
    """
    done = subprocess.run(
        python(code), capture_output=True, text=True, timeout=PATIENCE, check=True
    )
    assert done.stderr.count("\n") == 1
    assert 'service "nobody": ' in done.stderr and "cancelled at exit: 2" in done.stderr


def test_closing_a_client_on_a_loop_does_not_block_the_server_there():
    pool = hop.Pool.create(allocate_timeout=3600)

    async def main():
        with hop.Client(pool, "s") as client:
            client.submit({})
        assert not (await hop.Server(pool, "s").accept_async(PATIENCE)).cancelled()

    asyncio.run(main())


def test_a_block_that_raises_is_a_loss_whoever_opens_afterwards(pool):
    rows = hop.Consumer(pool, "rows")
    with pytest.raises(KeyError), hop.Producer(pool, "rows"):
        raise KeyError
    hop.Producer(pool, "rows").close()
    with pytest.raises(hop.PeerLostError, match="opened since"):
        rows.receive(PATIENCE)
    assert rows.receive(PATIENCE) is None
