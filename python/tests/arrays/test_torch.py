import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from support import NARROW_FLOATS, NUMPY_DTYPES, ROOT, hop_once, need, peer, run

import tensorhop as hop


@pytest.fixture
def torch() -> Any:
    return need("torch", "python/test --torch installs it")


@pytest.mark.parametrize("dtype", NUMPY_DTYPES + NARROW_FLOATS)
def test_copies_once_and_then_never(pool: hop.Pool, torch: Any, dtype: str) -> None:
    sent = torch.arange(6).reshape(2, 3).to(getattr(torch, dtype)).T
    tensor = hop_once(pool, sent).share_writable()
    for got in torch.from_dlpack(tensor), tensor.torch():
        assert (got.dtype, got.tolist(), got.data_ptr()) == (sent.dtype, sent.tolist(), tensor.raw)
        view = got[1:].T
        again = hop_once(pool, view)
        assert (again.dtype, again.raw, again.strides) == (dtype, view.data_ptr(), view.stride())
    assert pool.stats().buffers == 1


def test_awkward_tensors_keep_their_values(pool: hop.Pool, torch: Any) -> None:
    conjugate = torch.tensor([1 + 2j]).conj()
    learning = torch.nn.Parameter(torch.ones(2)) * 2
    shapes = torch.tensor(3), torch.empty(0, 384), torch.arange(2).expand(3, 2)
    for sent in conjugate, conjugate.imag, learning, *shapes:
        got = hop_once(pool, sent).torch()
        assert (got.shape, got.tolist()) == (sent.shape, sent.tolist())
    with pytest.raises(TypeError, match="to_dense"):
        pool.tensor(torch.eye(2).to_sparse())
    with pytest.raises(ValueError, match="on the device meta"):
        pool.tensor(torch.empty(2, device="meta"))


def test_takes_what_pytorch_cannot_describe(pool: hop.Pool, torch: Any) -> None:
    backwards = pool.tensor(pool.tensor(np.arange(3)).numpy()[::-1])
    assert backwards.torch().tolist() == torch.from_dlpack(backwards).tolist() == [2, 1, 0]
    constant = hop.Tensor(pool, "weights", torch.bfloat16, 4).read_only()
    assert constant.torch().data_ptr() == torch.from_dlpack(constant).data_ptr() == constant.raw


def test_pytorch_holds_the_buffer_and_consumes_once(pool: hop.Pool, torch: Any) -> None:
    capsule = pool.tensor([1, 2]).__dlpack__()
    got = torch.from_dlpack(capsule)
    with pytest.raises(RuntimeError, match="consumed only once"):
        torch.from_dlpack(capsule)
    del capsule
    assert (got.tolist(), pool.stats().buffers) == ([1, 2], 1)
    del got
    assert pool.stats().buffers == 0


def test_a_cpp_hosts_tensors_pass_through_pytorch(torch: Any) -> None:
    worker = [sys.executable, str(ROOT / "python/tests/reversing_worker.py"), "torch"]
    assert run([peer(), "host", *worker]).startswith("18 dtypes\n")


def test_a_process_pool_gives_back_pytorch_tensors(torch: Any) -> None:
    with hop.ProcessPool(1, context="fork") as workers:
        sent = hop.Tensor(workers.pool, "", "bfloat16", (2, 3)).torch()
        (got,) = workers.map(torch.t, [sent])
        (pid,) = workers.starmap(os.getpid, [()])
    # LLVM's OpenMP removes this file only at a clean exit, and the worker ends by a signal.
    Path(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}").unlink(missing_ok=True)
    assert (got.dtype, got.shape, got.data_ptr()) == (torch.bfloat16, (3, 2), sent.data_ptr())
