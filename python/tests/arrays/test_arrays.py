"""What becomes of each kind of array."""

import array
import collections
import ctypes
import gc
import hashlib
import io
import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from support import NARROW_FLOATS, NUMPY_DTYPES, address, hop_once, numpy_dtype

import tensorhop as hop


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


View = Callable[[np.ndarray], np.ndarray]
VIEWS: dict[str, View] = {
    "whole": lambda a: a,
    "fortran": lambda a: a.T,
    "negative": lambda a: a[::-1, :, ::-2],
    "column": lambda a: a[:, 1],
    "broadcast": lambda a: np.broadcast_to(a[1, 1], (5, 2, 4)),
    "windows": lambda a: np.ndarray((3, 2), a.dtype, a.view("u1"), strides=(a.itemsize,) * 2),
    "read-only": read_only,
    "0-d": lambda a: a[1, 2, 3, ...],
    "new axes": lambda a: a[None, :, None],
    "empty": lambda a: a[:, :0],
}


def numbered(pool: hop.Pool | None, dtype: Any) -> np.ndarray:
    array = (np if pool is None else pool).empty((2, 3, 4), dtype)
    array[...] = np.arange(24).reshape(2, 3, 4)
    return array


@pytest.mark.parametrize("dtype", NUMPY_DTYPES + NARROW_FLOATS)
def test_views_of_the_pool_arrive_in_place(pool: hop.Pool, dtype: str) -> None:
    for name, view in VIEWS.items():
        sent = view(numbered(pool, numpy_dtype(dtype)))
        got = np.asarray(hop_once(pool, sent))
        assert (got.dtype, got.shape, got.tolist()) == (sent.dtype, sent.shape, sent.tolist()), name
        assert (address(got), got.flags.writeable) == (address(sent), sent.flags.writeable), name
        assert pool.stats().buffers == 1, name


@pytest.mark.parametrize("dtype", NUMPY_DTYPES + NARROW_FLOATS)
def test_other_arrays_arrive_as_one_row_major_copy(pool: hop.Pool, dtype: str) -> None:
    for name, view in VIEWS.items():
        sent = view(numbered(None, numpy_dtype(dtype)))
        got = hop_once(pool, sent)
        assert (got.dtype, got.shape, got.tolist()) == (dtype, sent.shape, sent.tolist()), name
        assert got.is_contiguous and got.writable, name
        assert pool.stats().buffers == 1, name


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
@pytest.mark.parametrize("in_pool", [False, True])
def test_big_endian_arrays_keep_their_values(pool: hop.Pool, dtype: str, in_pool: bool) -> None:
    whole = numbered(pool if in_pool else None, dtype).view(np.dtype(dtype).newbyteorder(">"))
    whole[...] = numbered(None, dtype) * (1 - 2j if "complex" in dtype else 1)
    for name, view in VIEWS.items():
        assert hop_once(pool, view(whole)).tolist() == view(whole).tolist(), name


def test_copies_views_that_split_elements(pool: hop.Pool) -> None:
    raw = pool.empty(64, "uint8")
    raw[:] = range(64)
    misaligned = raw[1:33].view("int32")
    field = raw[:60].view([("a", "int32"), ("b", "int16")])["a"]
    for sent in misaligned, field:
        got = hop_once(pool, sent)
        assert got.tolist() == sent.tolist()
        assert not np.shares_memory(got.numpy(), raw)


def test_random_views_match_numpy(pool: hop.Pool) -> None:
    chance = random.Random(7)
    for _ in range(400):
        shape = [chance.randint(1, 4) for _ in range(chance.randint(1, 5))]
        whole = chance.choice([pool, np]).empty(shape, chance.choice(NUMPY_DTYPES))
        whole.flat = np.arange(whole.size) % 100
        steps = [slice(chance.choice([None, 1]), None, chance.choice([1, 2, -1])) for _ in shape]
        sent = whole[tuple(steps)].transpose(chance.sample(range(len(shape)), len(shape)))
        got = pool.tensor(sent)
        np.testing.assert_array_equal(got.numpy(), sent, strict=True)
        np.testing.assert_array_equal(got.clone().numpy(), sent, strict=True)


def test_copies_a_large_array(pool: hop.Pool) -> None:
    sent = np.arange(5 << 20, dtype="int32").reshape(1024, -1)
    np.testing.assert_array_equal(hop_once(pool, sent).numpy(), sent)


def test_refuses_a_view_that_leaves_its_buffer(pool: hop.Pool) -> None:
    beyond = np.lib.stride_tricks.as_strided(pool.empty(4, "int32"), (4,), (4096,))
    with pytest.raises(ValueError, match="leaves its buffer"):
        pool.tensor(beyond)


@pytest.mark.parametrize(
    ("sent", "dtype", "values"),
    [
        (2.5, "float64", 2.5),
        (np.float16(2), "float16", 2.0),
        ([[1, 2], [3, 4]], "int64", [[1, 2], [3, 4]]),
        (np.array([1], np.longlong), "int64", [1]),
        (b"\0\xff", "uint8", [0, 255]),
        (b"", "uint8", []),
        (bytearray(b"a"), "uint8", [97]),
        (array.array("h", [1, -2]), "int16", [1, -2]),
        ((ctypes.c_float * 2)(1, 2), "float32", [1, 2]),
        ("one", "string", "one"),
        (["", "a\0", "é✓"], "string", ["", "a\0", "é✓"]),
        ([b"\xff", "\udcfe"], "string", ["\udcff", "\udcfe"]),
        (np.array([["a", "bc"], ["d", ""]]).T, "string", [["a", "d"], ["bc", ""]]),
        (np.empty((0, 3), object), "string", []),
    ],
)
def test_converts_what_is_like_an_array(pool: hop.Pool, sent: Any, dtype: str, values: Any) -> None:
    got = hop_once(pool, sent)
    assert (got.dtype, got.tolist()) == (dtype, values)


@pytest.mark.parametrize(
    ("sent", "error", "text"),
    [
        (np.array([1, None]), TypeError, "object of type int.*or strings"),
        (np.array(["a", 1.5], object), TypeError, "object of type float"),
        (["a", 1], TypeError, "object of type int"),
        ([1, "a"], TypeError, "object of type int"),
        (collections.UserDict(a=1), TypeError, "is a mapping"),
        (None, TypeError, "object of type NoneType"),
        ([[1], [2, 3]], ValueError, "cannot be made into a tensor"),
        (np.zeros(2, "datetime64[s]"), TypeError, r"datetime64\[s\], which no tensor has"),
        (np.datetime64("2020"), TypeError, "datetime64"),
        (np.zeros(2, np.longdouble), TypeError, "float128"),
        (np.zeros(2, [("a", "int32")]), TypeError, "which no tensor has"),
        (np.ma.array([1, 2], mask=[0, 1]), TypeError, "mask"),
        (np.zeros((1,) * 9), hop.LimitExceededError, "at most 8 axes"),
    ],
)
def test_says_why_it_refuses(pool: hop.Pool, sent: Any, error: type[Exception], text: str) -> None:
    with pytest.raises(error, match=text) as caught:
        hop_once(pool, {"good": np.ones(3), "bad": sent}, dict)
    assert isinstance(caught.value, hop.Error)
    assert pool.stats().buffers == 0


def test_copies_tensors_of_another_pool(pool: hop.Pool) -> None:
    other = hop.Pool.create()
    for values in [[1, 2], [3, 4]], [["a", "b"], ["c", "d"]]:
        sent = other.tensor(values, "theirs").transpose(0, -1)
        got = hop_once(pool, sent)
        assert (got.name, got.tolist()) == ("theirs", sent.tolist())
        assert got.raw != sent.raw


def test_an_array_outlives_its_tensor_channel_and_pool() -> None:
    with hop.Pool.create() as pool:
        kept = hop_once(pool, np.arange(1000)).numpy()[500:]
        watcher = hop.Pool.open(pool.address)
    gc.collect()
    for _ in range(8):
        watcher.empty(1000, "int64").fill(-1)
    assert kept.tolist() == list(range(500, 1000))
    del kept
    assert watcher.stats().buffers == 0


def test_the_buffer_protocol_gives_only_what_is_true(pool: hop.Pool) -> None:
    tensor: Any = pool.tensor(np.arange(6, dtype="int16").reshape(2, 3))
    assert memoryview(tensor.transpose(0, 1)).tolist() == [[0, 3], [1, 4], [2, 5]]
    assert hashlib.sha1(tensor).digest() == hashlib.sha1(tensor.numpy().tobytes()).digest()
    with pytest.raises(BufferError, match="not contiguous"):
        hashlib.sha1(tensor.transpose(0, 1))
    with pytest.raises(TypeError, match="read-write"):
        io.BytesIO(b"\7\0").readinto(tensor.read_only())
    io.BytesIO(b"\7\0").readinto(tensor)
    assert tensor.tolist()[0] == [7, 1, 2]
    with pytest.raises(BufferError, match="no such format"):
        memoryview(hop.Tensor(pool, "", "bfloat16", 2))


def test_names_the_package_that_numpy_lacks(pool: hop.Pool, monkeypatch: Any) -> None:
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(TypeError, match="Install ml_dtypes"):
        pool.empty(2, "bfloat16")


def test_an_array_is_as_writable_as_its_tensor(pool):
    tensor = pool.tensor(np.arange(4))
    array, fixed = tensor.numpy(), tensor.read_only().numpy()
    array.flags.writeable = False
    assert not pool.tensor(array).writable
    array.flags.writeable = True
    with pytest.raises(ValueError, match="WRITEABLE"):
        fixed.flags.writeable = True


def test_views_that_start_with_their_buffer_keep_their_own_layout(pool):
    whole = pool.empty((4, 6), "int32")
    whole[:] = np.arange(24).reshape(4, 6)
    hop_once(pool, whole)  # It is read-only now, so its other views need no copy.
    views = [whole[:2], whole[:, :3], whole.T, whole[:0], whole[0, 0, ...], whole.view("int16")]
    for view in [*views, np.broadcast_to(whole[0], (9, 6))]:
        got = hop_once(pool, view).numpy()
        assert (got.dtype, got.shape, got.tolist()) == (view.dtype, view.shape, view.tolist())
        assert not view.size or np.shares_memory(got, whole)
    other = hop.Pool.create()
    assert not np.shares_memory(other.tensor(whole).numpy(), whole)
