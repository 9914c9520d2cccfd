"""Parameters, traces, serve_batches and the metrics."""

import asyncio
import contextlib
import re
import subprocess
import sys
import threading

import numpy as np
import pytest
from support import PATIENCE, address, python, run, run_async, serving

import tensorhop as hop

OBJECTS = (object, object)
PARAMETERS = {"k": 5, "heat": 0.5, "greedy": True, "stop": "é\udcff"}


@contextlib.contextmanager
def serving_batches(pool, handler, *kinds, **options):
    with hop.Server(pool, "s", *kinds) as server:
        thread = threading.Thread(target=server.serve_batches, args=(handler,), kwargs=options)
        thread.start()
        yield
    thread.join()


def describe_call(_):
    call = hop.current_call()
    return [(name, type(value), value) for name, value in call.parameters.items()], call.trace


def test_every_verb_carries_parameters_and_a_trace(serve):
    client = serve(describe_call, *OBJECTS)
    given = {"parameters": {**PARAMETERS, "k": np.int8(5), "greedy": np.True_}, "trace": "t"}
    replies = [
        client.call(0, **given),
        client.submit(0, **given).get(),
        *client.stream(0, **given),
        client.submit_to_all(0, **given)[0].get(),
        *client.map([0], **given),
        next(client.map_unordered([0], **given))[1],
    ]
    expected = [(name, type(value), value) for name, value in sorted(PARAMETERS.items())]
    assert replies == [(expected, "t")] * 6
    assert client.call(0) == ([], "")
    with pytest.raises(hop.NotFoundError, match="no handler"):
        hop.current_call()


@pytest.mark.parametrize(
    "given",
    [{"parameters": each} for each in ([1], {1: 1}, {"k": [1]}, {"k": None}, {"k": 2**63})]
    + [{"trace": 7}, {"stop": threading.Event()}],
)
def test_what_a_call_cannot_carry_is_refused(pool, given):
    with pytest.raises(hop.TypeMismatchError, match=f"`{next(iter(given))}`.*Give"):
        hop.Client(pool, "s").submit({}, **given)


def test_each_async_handler_has_its_own_current_call(pool):
    async def handle(request):
        await asyncio.sleep(0)
        return hop.current_call().trace

    async def main():
        async with serving(pool, handle, *OBJECTS) as client:
            assert await asyncio.gather(*(client.submit(0, trace=t) for t in "abc")) == list("abc")

    run_async(main())


def test_a_nested_call_follows_its_outer_one(pool, serve):
    inner, inner_server = hop.Client(pool, "inner"), hop.Server(pool, "inner")
    outer = serve(lambda request: inner.call(request, **hop.current_call().options()))
    future = outer.submit({}, 100, priority="high", trace="chain")
    call = inner_server.accept(PATIENCE)
    assert (call.priority, call.trace, call.deadline is not None) == ("high", "chain", True)
    future.cancel()
    assert call.wait_cancelled(PATIENCE)
    future = outer.submit({}, trace="chain")
    inner_server.accept(PATIENCE).fail(hop.Errc.not_found, "gone")
    with pytest.raises(hop.NotFoundError) as raised:
        future.get()
    assert str(raised.value).splitlines()[0].count('(trace "chain")') == 1


def test_optional_inputs_bytes_and_affinity_keys(pool):
    inputs = {"x": ("string", (-1,)), "mask": ("int64", (1,), "optional")}
    server, client = hop.Server(pool, "s", inputs=inputs), hop.Client(pool, "s")
    assert client.inputs() == inputs
    future = client.submit({"x": [b"\xff\0"]}, affinity="Tensor")
    call = server.accept(PATIENCE)
    assert call.request["x"].tolist(bytes=True) == [b"\xff\0"]
    assert call.affinity == hop.affinity_key("Tensor") == 0xCB42B9CDC2AD49E4
    future.cancel()


def test_batches_take_any_objects_and_blame_only_the_request_that_fails_alone(pool):
    seen = []

    def handle(requests):
        seen.append((len(requests), hop.current_call().parameters))
        return [1 / request.pop() for request in requests]  # A second run gets whole lists again.

    client = hop.Client(pool, "s", *OBJECTS)
    futures = [client.submit([number]) for number in (1, 2, 0, 4)]
    other = client.submit([8], parameters={"k": 1})
    with serving_batches(pool, handle, *OBJECTS):
        with pytest.raises(hop.RemoteError, match="ZeroDivisionError"):
            futures.pop(2).get()
        assert [future.get() for future in [*futures, other]] == [1, 0.5, 0.25, 0.125]
    assert seen == [(size, {}) for size in (4, 2, 2, 1, 1)] + [(1, {"k": 1})]


def test_a_batch_has_its_requests_read_only_and_in_place(pool):
    def handle(requests):
        arrays = [request["x"].numpy() for request in requests]
        return [{"facts": [address(each), each.flags.writeable]} for each in arrays]

    array = pool.zeros(4)
    with serving_batches(pool, handle):
        reply = hop.Client(pool, "s").call({"x": hop.move(array)}, PATIENCE)
    assert reply["facts"].tolist() == [address(array), False]


@pytest.mark.parametrize(("reply", "fault"), [([], "0 replies to 1"), ({"y": 1}, "gave a dict")])
def test_a_handler_of_batches_must_give_a_reply_for_each(pool, reply, fault):
    with serving_batches(pool, lambda _: reply), pytest.raises(hop.Error, match=fault):
        hop.Client(pool, "s").call({}, PATIENCE)


def samples_of(text):
    return {
        re.sub(r'pool="[^"]*",?|^tensorhop_', "", name): float(value)
        for name, value in re.findall(r"^([^#].*) (\S+)$", text, re.MULTILINE)
    }


def test_the_metrics_count_what_callers_saw_behind_a_batcher_too(pool):
    model, client = hop.Server(pool, "model"), hop.Client(pool, "front")
    with hop.Batcher(pool, "front", "model", pad={"x": 0}, cache_bytes=1 << 20) as batcher:
        futures = [client.submit({"x": [[9]]}, trace="first")]
        call = model.accept(PATIENCE)
        futures += [client.submit({"x": [row]}) for row in ([1, 2, 3], [1, 2, 3, 4])]
        while batcher.stats().requests < 3:
            assert not futures[0].done()
        shown = run([sys.executable, "-m", "tensorhop", "show", pool.address])
        assert re.search(r"^model .* first$", shown, re.MULTILINE)
        assert samples_of(pool.metrics())['service_queued{service="front"}'] == 2
        call.reply(call.request)
        call = model.accept(PATIENCE)
        call.reply(call.request)
        assert len([future.get() for future in futures]) == 3
        client.call({"x": [[9]]}, PATIENCE)
        del call
        model.close()
        samples = samples_of(pool.metrics())
    assert samples['service_calls_total{service="front",outcome="completed"}'] == 4
    assert samples['service_batch_size_bucket{service="front",le="1"}'] == 1
    assert samples['service_batch_size_count{service="front"}'] == 2
    assert samples['service_batch_size_sum{service="front"}'] == 3
    assert samples['service_batch_elements_total{service="front"}'] == 9
    assert samples['service_batch_padding_total{service="front"}'] == 1
    assert samples['cache_hits_total{cache="batcher front"}'] == 1
    assert samples['service_servers{service="front",state="open"}'] == 0
    assert samples['service_servers{service="front",state="no_model"}'] == 1


def test_the_exits_of_workers_are_counted_by_reason(pool, capfd):
    ends = {"finished": "pass", "status": "sys.exit(3)", "signal": "os.kill(os.getpid(), 15)"}
    start = "pool = hop.Pool.inherit(); hop.Consumer(pool, 'go').receive()\n"
    with hop.Producer(pool, "go") as go:
        for end in ends.values():
            workers = hop.Workers(pool, python(start + end), label="w")
            go.expect_replacement()
            go.send([0])
            with contextlib.suppress(hop.PeerLostError):
                workers.wait(PATIENCE)
        hop.Workers(pool, python(start)).stop()
    samples = samples_of(pool.metrics())
    for reason in *ends, "stopped":
        assert samples[f'worker_exits_total{{reason="{reason}"}}'] == 1
    lines = [re.sub(r" \(.*?, pid \d+\)", "", each) for each in capfd.readouterr().err.splitlines()]
    assert lines == [
        'tensorhop: worker 0 of "w" exited with status 3, and is not restarted.',
        'tensorhop: worker 0 of "w" was killed by signal 15 (Terminated), and is not restarted.',
    ]


def test_the_command_has_its_exit_statuses():
    for words, status in (["--version"], 0), (["show", "no such pool"], 1), (["nonsense"], 2):
        command = [sys.executable, "-m", "tensorhop", *words]
        done = subprocess.run(command, capture_output=True, timeout=PATIENCE, check=False)
        assert (done.returncode, bool(done.stderr)) == (status, status != 0)


def test_a_batchs_requests_make_room_for_its_replies():
    pool, array = hop.Pool.create(capacity=4 << 20, allocate_timeout=1), np.ones(3 << 20, np.uint8)
    with serving_batches(pool, lambda requests: [{"y": array}]):
        assert hop.Client(pool, "s").call({"x": array})["y"].size == array.size


def test_a_batch_is_wanted_while_any_of_its_calls_is(pool):
    client = hop.Client(pool, "s", *OBJECTS)
    first, second = client.submit(0, 100), client.submit(0)

    def handle(requests):
        first.cancel()
        call = hop.current_call()
        options = call.options()
        return [(call.cancelled(), call.wait_cancelled(0), options["timeout"], options["stop"])] * 2

    with serving_batches(pool, handle, *OBJECTS):
        assert second.get(PATIENCE) == (False, False, None, None)


def test_a_daemon_thread_may_be_reading_the_metrics_at_exit():
    code = """
        pool, started = hop.Pool.create(), threading.Event()
        def scrape():
            while pool.metrics():
                started.set()
        threading.Thread(target=scrape, daemon=True).start()
        print(started.wait())
        """
    assert run(python(code)) == "True\n"
