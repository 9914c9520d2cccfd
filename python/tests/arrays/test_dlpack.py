"""A capsule's buffer is released exactly once, whatever is done with the capsule."""

import ctypes
import sys
import threading
from typing import Any

import numpy as np
import pytest
from support import NUMPY_DTYPES, address, python, run

import tensorhop as hop

versions = pytest.mark.parametrize("version", [None, (1, 0)])


class Giving:
    """Offers the same capsule to everyone who asks."""

    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __dlpack__(self, **_: object) -> object:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0


def contents(capsule: object, name: bytes) -> int:
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)


def assert_held_once_more(pool: hop.Pool, held: list[hop.Tensor]) -> None:
    """A second release would have taken this last reference's, and a missed one would remain."""
    assert pool.stats().buffers == 1
    held.clear()
    assert pool.stats().buffers == 0


@versions
def test_an_unconsumed_capsule_holds_its_buffer_until_dropped(pool: hop.Pool, version: Any) -> None:
    capsule = pool.tensor([1, 2]).__dlpack__(max_version=version)
    assert pool.stats().buffers == 1
    del capsule
    assert pool.stats().buffers == 0


@versions
def test_a_capsule_cannot_be_consumed_twice(pool: hop.Pool, version: Any) -> None:
    held = [pool.tensor([1, 2])]
    source = Giving(held[0].__dlpack__(max_version=version))
    array = np.from_dlpack(source)
    with pytest.raises(ValueError, match="PyCapsule"):
        np.from_dlpack(source)
    with pytest.raises(ValueError, match="has been consumed"):
        pool.tensor(source)
    del source
    assert (array.tolist(), address(array)) == ([1, 2], held[0].raw)
    del array
    assert_held_once_more(pool, held)


@versions
def test_another_thread_may_release_without_the_gil(pool: hop.Pool, version: Any) -> None:
    held = [pool.tensor([1, 2])]
    capsule = held[0].__dlpack__(max_version=version)
    managed = contents(capsule, b"dltensor_versioned" if version else b"dltensor")
    rename = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)
    rename(("PyCapsule_SetName", ctypes.pythonapi))(capsule, None)
    deleter = ctypes.c_void_p.from_address(managed + (16 if version else 56))
    libc, thread = ctypes.PyDLL(None), ctypes.c_ulong()  # a PyDLL keeps the GIL while it joins
    assert libc.pthread_create(ctypes.byref(thread), None, deleter, ctypes.c_void_p(managed)) == 0
    assert libc.pthread_join(thread, None) == 0
    del capsule
    assert_held_once_more(pool, held)


def test_arrays_may_be_dropped_on_many_threads(pool: hop.Pool) -> None:
    held = [pool.tensor([1, 2])]
    lists = [[np.from_dlpack(held[0]) for _ in range(500)] for _ in range(4)]
    threads = [threading.Thread(target=arrays.clear) for arrays in lists]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_held_once_more(pool, held)


def test_a_capsule_may_be_released_after_the_interpreter() -> None:
    code = """
        import ctypes
        capsule = hop.Pool.create().tensor([1]).__dlpack__()
        api, P = ctypes.pythonapi, ctypes.c_void_p
        api.PyCapsule_GetPointer.restype = P
        managed = api.PyCapsule_GetPointer(ctypes.py_object(capsule), b"dltensor")
        api.PyCapsule_SetName(ctypes.py_object(capsule), None)
        print(ctypes.CDLL(None)["__cxa_atexit"](P.from_address(managed + 56), P(managed), None))
    """
    assert run(python(code)) == "0\n"


@versions
def test_an_imported_capsule_is_released_once(pool: hop.Pool, version: Any) -> None:
    array = np.arange(6).reshape(2, 3).T
    references = sys.getrefcount(array)
    capsule = array.__dlpack__(max_version=version)
    assert pool.tensor(capsule).tolist() == array.tolist()
    assert sys.getrefcount(array) == references
    with pytest.raises(ValueError, match="has been consumed"):
        pool.tensor(capsule)
    del capsule
    assert sys.getrefcount(array) == references


@pytest.mark.parametrize(("offset", "text"), [(8, "on a device"), (20, "DLPack's dtype 99")])
def test_a_refused_capsule_stays_with_its_owner(pool: hop.Pool, offset: int, text: str) -> None:
    array = np.arange(3)
    references = sys.getrefcount(array)
    capsule = array.__dlpack__()
    ctypes.c_uint8.from_address(contents(capsule, b"dltensor") + offset).value = 99
    with pytest.raises(hop.Error, match=text):
        pool.tensor(capsule)
    assert sys.getrefcount(array) == references + 1
    del capsule
    assert sys.getrefcount(array) == references


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_dlpack_passes_views_both_ways(pool: hop.Pool, dtype: str) -> None:
    whole = pool.empty((3, 4), dtype)
    whole.flat = range(12)
    sent = whole[1:, ::-2]
    got = np.from_dlpack(pool.tensor(Giving(sent.__dlpack__())))
    np.testing.assert_array_equal(got, sent, strict=True)
    assert address(got) == address(sent)


def test_read_only_survives_or_is_refused(pool: hop.Pool) -> None:
    tensor = pool.tensor([1, 2]).read_only()
    assert not np.from_dlpack(tensor).flags.writeable
    assert not pool.tensor(tensor.__dlpack__(max_version=(1, 0))).writable
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()
    copy = np.from_dlpack(tensor, copy=True)
    assert copy.flags.writeable and address(copy) != tensor.raw


def test_refuses_strings_and_other_devices(pool: hop.Pool) -> None:
    with pytest.raises(BufferError, match="no strings"):
        pool.tensor(["a"]).__dlpack__()
    with pytest.raises(BufferError, match="another device"):
        pool.tensor([1]).__dlpack__(dl_device=(2, 0))
