"""Python and C++ in one pool."""

import sys
from typing import Any

import numpy as np
import pytest
from support import (
    NARROW_FLOATS,
    NUMPY_DTYPES,
    ROOT,
    address,
    cpp_name,
    numpy_dtype,
    peer,
    run,
    sample_values,
)
from test_arrays import VIEWS, numbered

import tensorhop as hop


@pytest.mark.parametrize("dtype", NUMPY_DTYPES + NARROW_FLOATS)
def test_cpp_workers_change_a_python_hosts_array_in_place(pool: hop.Pool, dtype: str) -> None:
    values = sample_values(dtype)
    array = pool.empty(3, numpy_dtype(dtype))
    array[:] = values
    with hop.Workers(pool, [peer(), "channel"]) as workers:
        with hop.Producer(pool, "down") as down:
            down.send(pool.tensor(array, cpp_name(dtype)).share_writable())
        (back,) = hop.Consumer(pool, "up")
        workers.wait()
    assert (back.dtype, address(back.numpy())) == (dtype, address(array))
    assert array.tolist() == values[::-1]

    array[:] = values
    with hop.Workers(pool, [peer(), "service"]):
        (back,) = hop.Client(pool, "reverse").call({cpp_name(dtype): array}).values()
    assert (back.dtype, back.raw, array.tolist()) == (dtype, address(array), values[::-1])


def test_a_cpp_worker_reads_strings_and_reports_errors(pool: hop.Pool) -> None:
    strings = pool.tensor(sample_values("string"))
    client = hop.Client(pool, "reverse")
    with hop.Workers(pool, [peer(), "service"]):
        back = client.call({"string": strings})["string"]
        assert (back.raw, back.tolist()) == (strings.raw, sample_values("string"))
        with pytest.raises(hop.RemoteError, match=r"int64\[3\] has the wrong elements"):
            client.call({"int64": [1, 2, 3]})


def test_python_workers_change_a_cpp_hosts_tensors_in_place() -> None:
    numpy_dtype("bfloat16")
    worker = [sys.executable, str(ROOT / "python/tests/reversing_worker.py"), "numpy"]
    output = run([peer(), "host", *worker])
    assert output.startswith("18 dtypes\nremote: LookupError: no tensors\n")
    assert ", in handle\n" in output


def test_cpp_reads_awkward_arrays_rightly(pool: hop.Pool) -> None:
    client = hop.Client(pool, "inspect")
    wholes: list[Any] = [numbered(pool, "int32"), numbered(None, "int32"), numbered(None, ">i4")]
    with hop.Workers(pool, [peer(), "inspect"]):
        for sent in (view(whole) for whole in wholes for view in VIEWS.values()):
            reply = client.call({"x": sent})
            assert reply["text"].tolist() == [f"x int32{list(sent.shape)}"]
            assert reply["x"].tolist() == sent.tolist()


def test_a_gpu_tensor_is_forwarded_and_never_read(pool: hop.Pool) -> None:
    with hop.Workers(pool, [peer(), "gpu"]) as workers:
        tensor: Any = next(hop.Consumer(pool, "up"))
        assert repr(tensor) == "<tensorhop.Tensor 'frame' int32[4, 6] on cuda:3, read-only>"
        assert tensor.__dlpack_device__() == (2, 3)
        readers = (np.asarray, memoryview, hop.Tensor.__dlpack__, hop.Tensor.clone)
        for read in (*readers, hop.Tensor.tolist, hop.Pool.create().tensor):
            with pytest.raises((ValueError, BufferError), match="GPU"):
                read(tensor)
        with hop.Producer(pool, "down") as down:
            down.send(tensor.slice(0, 1, 3))
        workers.wait()
