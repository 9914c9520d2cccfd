"""tensorhop.torch.DataLoader, and PyTorch's tensors in the stand-ins."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import PATIENCE, ROOT, missing, need, python, run

import tensorhop.multiprocessing as mp

torch = need("torch", "python/test --torch installs it")
DataLoader = need("tensorhop.torch", "it needs PyTorch").DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 22

    def __getitem__(self, index):
        image = (torch.rand(3, 40, 40) + index)[None].contiguous(memory_format=torch.channels_last)
        mask = np.random.rand(60, 40).T
        return {"image": image[0], "mask": mask, "label": index, "name": str(index)}


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return (torch.rand(9000) for _ in range(5))


class Deadly(Noisy):
    def __getitem__(self, index):
        os.kill(os.getpid(), signal.SIGKILL)


def reuse(samples, kept=[]):  # noqa: B006
    for earlier in kept:
        earlier.zero_()
    kept.append(torch.utils.data.default_collate(samples))
    return kept[-1]


def facts(batch):
    items = batch.items() if isinstance(batch, dict) else [("", batch)]
    return [
        (key, each.dtype, each.stride(), each.tolist()) if torch.is_tensor(each) else (key, each)
        for key, each in items
    ]


@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        (Noisy(), {"num_workers": 2, "shuffle": True}),
        (Noisy(), {"num_workers": 2, "persistent_workers": True, "drop_last": True}),
        (Noisy(), {"num_workers": 1, "batch_size": None}),
        (Noisy(), {"num_workers": 0}),
        (Stream(), {"num_workers": 2}),
    ],
)
def test_equal_seeds_give_pytorchs_batches(dataset, options):
    def epochs(kind):
        torch.manual_seed(1)
        np.random.seed(1)
        loader = kind(dataset, **{"batch_size": 4, **options})
        kept = [batch for _ in range(2) for batch in loader]
        return [facts(batch) for batch in kept]

    assert epochs(DataLoader) == epochs(torch.utils.data.DataLoader)


def test_the_example_runs():
    output = run([sys.executable, str(ROOT / "examples/python/loader.py")])
    assert output == "(32, 3, 224, 224) 0\n(32, 3, 224, 224) 32\n"


def test_it_works_under_spawn_with_a_given_pool(pool):
    context = mp.get_context("spawn", pool=pool)
    samples = [torch.full((20_000,), number) for number in range(4)]
    batches = list(DataLoader(samples, 2, num_workers=1, multiprocessing_context=context))
    assert torch.equal(torch.cat(batches), torch.stack(samples))
    assert pool.stats().buffers == 2 and not batches[0].is_shared()


def test_a_batch_that_the_worker_keeps_is_copied():
    samples = [torch.ones(40_000)] * 8
    assert all(
        batch.all() for batch in list(DataLoader(samples, 2, num_workers=1, collate_fn=reuse))
    )


def test_a_killed_worker_is_pytorchs_error():
    with pytest.raises(RuntimeError, match=r"DataLoader worker \(pid.* (is killed|exited)"):
        list(DataLoader(Deadly(), num_workers=1))


def test_large_batches_need_no_room_in_dev_shm():
    private = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c"]
    private += ['mount -t tmpfs -o size=1m none /dev/shm && exec "$@"', "sh"]
    if subprocess.run([*private, "true"], check=False).returncode != 0:
        missing("this system allows no private /dev/shm")
    code = """
        import torch, tensorhop.torch
        samples = [torch.ones(3 << 20)] * 24
        for collate in None, lambda batch: torch.utils.data.default_collate(batch):
            loader = tensorhop.torch.DataLoader(samples, 8, num_workers=1, collate_fn=collate)
            print([batch.nbytes >> 20 for batch in loader if batch[-1, -1] == 1])
    """
    output = subprocess.check_output([*private, *python(code)], text=True, timeout=PATIENCE)
    assert output == "[96, 96, 96]\n" * 2


def test_only_a_shared_tensor_stays_shared():
    shared, private = torch.zeros(9000).share_memory_(), torch.zeros(9000)
    with mp.Pool(1, context="fork") as workers:
        workers.starmap(torch.fill_, [(shared[1:], 1), (private, 1)])
    assert (shared.sum(), private.sum(), private.is_shared()) == (8999, 0, False)


def test_views_of_one_storage_stay_so_and_a_slice_leaves_it_behind():
    whole, box = torch.zeros(100, 100), mp.Queue()
    box.put((whole, whole.t()[3]))
    box.put(whole[5])
    base, column = box.get()
    column += 1
    assert base[:, 3].all() and box.get().untyped_storage().nbytes() == 400


def test_a_tensor_that_fills_its_storage_still_shares_that():
    whole, box = torch.arange(6).view(2, 3).clone(), mp.Queue()
    box.put((whole, whole.untyped_storage(), whole.view(torch.float64), whole.detach()))
    first, storage, *others = box.get()
    assert {each.data_ptr() for each in (storage, *others)} == {first.data_ptr()}
    assert torch.equal(first, whole) and first.is_contiguous()
