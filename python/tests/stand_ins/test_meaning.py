"""What is shared stays shared, wherever it is put."""

import functools
import itertools
import multiprocessing

import numpy as np
import pytest
from support import hop_once, need

import tensorhop as hop
import tensorhop.multiprocessing as mp
from tensorhop.futures import ProcessPoolExecutor

methods = pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])


def fill(out, index):
    out[index] = index + 1


def fill_all(*outs):
    for out in outs:
        (out.numpy() if isinstance(out, hop.Tensor) else out)[:] += 1


def keep(out):
    global KEPT
    KEPT = out


def kept():
    return KEPT


@pytest.fixture
def torch():
    return need("torch", "python/test --torch installs it")


@pytest.mark.parametrize("make", [mp.Pool, hop.ProcessPool])
@pytest.mark.parametrize("verb", ["map", "imap"])
def test_a_bound_argument_stays_shared(make, verb, torch):
    with make(2, context="fork") as workers:
        for out in workers.pool.zeros(4), torch.zeros(4).share_memory_():
            list(getattr(workers, verb)(functools.partial(fill, out), range(4)))
            assert out.tolist() == [1, 2, 3, 4]


@methods
def test_the_arguments_of_a_new_process_stay_shared(method, pool):
    context = mp.get_context(method, pool=pool)
    shared, private = pool.zeros((2, 3)), np.zeros(3)
    child = multiprocessing.get_context(method).Process(
        target=fill_all, args=(shared[:, 0], private)
    )
    child.start()
    child.join()
    with ProcessPoolExecutor(1, context, fill_all, (shared[:, 1],)) as executor:
        executor.submit(int).result()
    with context.Pool(1, keep, (shared[:, 2],)) as workers:
        workers.apply(kept)[:] += 1  # It is still shared when the worker sends it on.
    assert shared.tolist() == [[1, 1, 1]] * 2 and not private.any()


def test_tensors_in_the_pool_stay_shared_under_spawn(torch):
    with mp.Pool(1, context="fork") as first:
        shared = first.pool.zeros(4)
        tensor = first.pool.tensor(first.pool.zeros(2))
    outs = torch.from_numpy(shared)[2:], tensor
    with hop.ProcessPool(1, lambda: fill_all(*outs), context="spawn"):
        assert (shared.tolist(), tensor.tolist()) == ([0, 0, 1, 1], [1, 1])


@pytest.mark.parametrize("way", ["stand-in", "channel"])
def test_views_of_one_storage_still_share_it_in_any_order(way, torch, pool):
    flat, box = torch.arange(20_000.0), mp.Queue()
    weight = torch.nn.Parameter(flat[:10_000].view(100, 100).t())
    views = {"weight": weight, "overlap": flat[5000:15_000], "few": flat[-4:], "flat": flat}
    orders = list(itertools.permutations(views))
    if way == "stand-in":
        orders += itertools.permutations(["weight", "overlap", "few"])
    for order in orders:
        sent = {name: views[name] for name in order}
        got = box.put(sent) or box.get() if way == "stand-in" else hop_once(pool, sent, object)
        assert len({each.untyped_storage().data_ptr() for each in got.values()}) == 1
        for name, each in got.items():
            assert torch.equal(each, views[name]) and type(each) is type(views[name])
            assert each.storage_offset() == views[name].storage_offset()
        got["overlap"][0] = -1
        assert got["weight"][0, 50] == -1 and flat[5000] == 5000


def test_slices_of_a_large_storage_leave_the_rest_behind(torch, pool):
    rows, box = torch.zeros(1000, 10_000), mp.get_context(pool=pool).Queue()
    box.put([rows[3].fill_(3), rows[900].fill_(900)])
    assert pool.stats().used_bytes < 100_000
    assert [set(row.tolist()) for row in box.get()] == [{3}, {900}]
