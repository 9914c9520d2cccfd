"""Pool and Tensor themselves."""

import ast
import pickle
import threading
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tensorhop as hop
from tensorhop import _core


def test_either_side_may_create_a_pool_at_a_path_for_its_group() -> None:
    path = Path("/dev/shm", f"tensorhop-test-{uuid.uuid4().hex}")
    with hop.Pool.open_or_create(path, capacity=1 << 20, mode=0o660) as pool:
        assert (pool.address, path.stat().st_mode & 0o777) == (str(path), 0o660)
        with hop.Pool.open_or_create(path, mode=0o660) as second, hop.Pool.open(path):
            assert (second.stats().capacity, second.stats().participants) == (1 << 20, 3)
    assert not path.exists()
    with pytest.raises(ValueError, match="octal"):
        hop.Pool.create(path, mode=660)


def test_an_array_may_be_aligned(pool: hop.Pool) -> None:
    arrays = [pool.empty(100, "uint8", alignment=4096) for _ in range(3)]
    assert [array.ctypes.data % 4096 for array in arrays] == [0, 0, 0]
    with pytest.raises(ValueError, match="power of two"):
        pool.empty(1, alignment=1000)


def test_a_named_pool_lasts_until_the_last_lets_go() -> None:
    name = f"tensorhop-test-{uuid.uuid4().hex}"
    with pytest.raises(LookupError, match=r"Pool.open\(address, timeout=...\)"):
        hop.Pool.open(name)
    with pytest.raises(TimeoutError, match="no pool appeared"):
        hop.Pool.open(name, timeout=0.01)
    with hop.Pool.create(name) as pool, hop.Pool.open(name) as again:
        assert (repr(again), pool.stats().participants) == (f"<tensorhop.Pool '{name}'>", 2)
        with pytest.raises(FileExistsError):
            hop.Pool.create(name)
    assert not Path("/dev/shm", name).exists()
    with pytest.raises(hop.ClosedError):
        pool.empty(1)


def test_unpickled_pools_share_one_attachment(pool: hop.Pool) -> None:
    copies = [pickle.loads(pickle.dumps(pool)) for _ in range(1000)]
    assert pool.stats().participants == 2
    copies.pop().close()
    assert pool.tensor(copies[0].empty(4)).nbytes == 32
    copies.clear()
    assert pool.stats().participants == 1


def test_a_full_pool_is_a_memory_error_or_the_callers_timeout() -> None:
    pool = hop.Pool.create(capacity=1 << 20, allocate_timeout=0.25)
    with pytest.raises(MemoryError, match="`capacity`"):
        pool.empty(2 << 20, "uint8")
    held = pool.empty(1 << 20, "uint8")
    with pytest.raises(MemoryError, match="no room for 8 B after 250 ms"):
        pool.empty(1)
    with pytest.raises(TimeoutError, match="no room for 8 B within 10 ms"):
        hop.Producer(pool, "full").send(np.ones(1), timeout=0.01)
    del held
    assert pool.trim() > 0


def test_another_thread_can_make_room_for_a_waiting_allocation() -> None:
    pool = hop.Pool.create(capacity=1 << 20, allocate_timeout=None)
    held = [pool.empty(1 << 20, "uint8")]
    threading.Timer(0.01, held.clear).start()
    assert pool.empty(1 << 20, "uint8").size == 1 << 20


def test_a_tensor_describes_itself(pool: hop.Pool) -> None:
    tensor = hop.Tensor(pool, "image", np.float32, [3, np.int64(4)])
    assert (tensor.name, tensor.dtype, tensor.device) == ("image", "float32", "cpu")
    assert (tensor.shape, tensor.strides, tensor.ndim) == ((3, 4), (4, 1), 2)
    assert (tensor.size, tensor.nbytes, tensor.raw % 256) == (12, 48, 0)
    assert repr(tensor) == "<tensorhop.Tensor 'image' float32[3, 4]>"
    view = tensor.slice(-1, 1, 3).renamed("").read_only()
    assert repr(view) == "<tensorhop.Tensor float32[3, 2], strides (4, 1), read-only>"
    assert view.raw == tensor.raw + 4 != view.contiguous().raw
    assert tensor.reshape(12).contiguous().raw == tensor.raw
    with pytest.raises(TypeError, match="Send it through a channel"):
        pickle.dumps(tensor)


@pytest.mark.parametrize(
    ("shape", "dtype", "error", "text"),
    [
        (-1, "int8", ValueError, "negative"),
        ((2**40, 2**40), "int8", ValueError, "overflows"),
        (2.5, "int8", TypeError, "integer"),
        (2, "nonsense", TypeError, "Use one of: bool, int8"),
        (2, ">f4", TypeError, ">f4"),
        (2, object, TypeError, "object"),
        (2, str, ValueError, r"Pool.tensor\(\)"),
    ],
)
def test_empty_refuses(pool: hop.Pool, shape: Any, dtype: Any, error: Any, text: str) -> None:
    with pytest.raises(error, match=text):
        pool.empty(shape, dtype)


def test_bad_options_are_named(pool: hop.Pool) -> None:
    with pytest.raises(ValueError, match="`capacity` is -1"):
        hop.Pool.create(capacity=-1)
    with pytest.raises(TypeError, match="`capacity` is 1000000.0"):
        hop.Pool.create(capacity=1e6)
    with pytest.raises(TypeError, match="ProcessPool"):
        hop.Pool(4)
    with pytest.raises(ValueError, match="NaN"):
        hop.Consumer(pool, "name").receive(float("nan"))


def test_errors_survive_pickling() -> None:
    for kind in hop.Error.__subclasses__():
        error = kind("why")
        error.is_remote = True
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), copy.is_remote) == (kind, "why", True)
    assert [kind.code for kind in hop.Error.__subclasses__()] == list(hop.Errc)


def test_the_stubs_name_what_the_extension_has() -> None:
    def public(names: Any) -> set[str]:
        return {name for name in names if not name.startswith("__")}

    stub = ast.parse(Path(_core.__file__).with_name("_core.pyi").read_text())
    defined = {node.name: node for node in stub.body if hasattr(node, "name")}
    defined |= {node.target.id: node for node in stub.body if isinstance(node, ast.AnnAssign)}
    assert {name for name in defined if not name.startswith("_")} == public(vars(_core))
    for name in public(vars(_core)):
        if isinstance(defined[name], ast.ClassDef):
            classes = [defined[name], *(defined[base.id] for base in defined[name].bases)]
            members = [node.name for each in classes for node in each.body if hasattr(node, "name")]
            assert public(members) == public(vars(getattr(_core, name))), name
