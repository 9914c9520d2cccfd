"""Random nested values arrive as they do through multiprocessing."""

import collections
import dataclasses
import multiprocessing
import random
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
from support import hop_once, need

import tensorhop as hop
import tensorhop.multiprocessing as mp

DTYPES = [
    *("?", "i1", "u2", "q", "f2", "f4", "f8", "g", "c16", "M8[s]", "m8[ns]", "S3", "U2", "V5"),
    *(">i4", ">f8", [("a", "i1"), ("b", ">f4", (2,))], np.dtype("i1,f8", align=True), "O"),
]
SHAPES = [(), (0,), (1,), (3, 0, 2), (5, 3), (2,) * 9, (1, 9000), (40, 30, 35)]
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Box:
    content: object


class Subclass(np.ndarray):
    pass


def odd_array(rng):
    shape, dtype = rng.choice(SHAPES), np.dtype(rng.choice(DTYPES))
    numbers = np.random.default_rng(rng.getrandbits(32)).integers(0, 99, shape)
    array = np.asarray(numbers).astype(dtype)
    read_only = array.view()
    read_only.flags.writeable = False
    views = [array, array.T, read_only, array.view(Subclass), np.broadcast_to(array, (2, *shape))]
    if array.ndim:
        views += [array[::-1], array[..., ::2], np.moveaxis(array, 0, -1), np.asfortranarray(array)]
    if dtype.kind == "f" and dtype.isnative:
        views += [np.ma.array(array, mask=np.asarray(numbers) > 50)]
    return rng.choice(views)


def odd_tensor(rng, torch):
    dtype = rng.choice(["bool", "uint8", "int64", "bfloat16", "float32", "complex128"])
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    tensor = torch.randint(9, rng.choice(SHAPES), generator=generator).to(getattr(torch, dtype))
    views = [tensor, tensor.expand(3, *tensor.shape)]
    if tensor.ndim == 3:
        views += [
            tensor[1],
            tensor[::2, :, 1:],
            tensor.permute(2, 0, 1),
            tensor[:1].expand(4, -1, -1),
        ]
        views += [tensor[None].contiguous(memory_format=torch.channels_last), tensor.to_sparse()]
    if tensor.is_floating_point():
        views += [torch.nn.Parameter(tensor), tensor.clone().requires_grad_()]
    return rng.choice(views)


def nested(rng, leaf, depth=3):
    if depth == 0 or rng.random() < 0.3:
        return (
            leaf() if rng.random() < 0.8 else rng.choice([None, 2**70, "é", b"\0", np.float32(1)])
        )
    first, second = (nested(rng, leaf, depth - 1) for _ in range(2))
    return rng.choice(
        [[first, second, first], {"a": first, 2: second}, Pair(first, second), Box(first)]
    )


def describe(value, seen=None):
    """All that a program could tell about a value, as plain data."""
    seen = {} if seen is None else seen
    if isinstance(value, list | tuple | dict | Box):
        items = vars(value) if isinstance(value, Box) else value
        items = items.items() if isinstance(items, dict) else enumerate(items)
        return type(value), [(key, describe(item, seen)) for key, item in items]
    identity = seen.setdefault(id(value), len(seen)) if hasattr(value, "shape") else None
    if isinstance(value, np.ndarray):
        flags = [value.flags[name] for name in ("C", "F", "WRITEABLE", "ALIGNED")]
        dtype = value.dtype.newbyteorder("=")  # Older protocols of pickle lose the byte order.
        elements = np.ma.filled(value) if np.ma.isMaskedArray(value) else value
        fields = [elements[name] for name in dtype.names] if dtype.names else [elements]
        content = [np.asarray(field).ravel().tolist() for field in fields]
        return type(value), identity, dtype, value.shape, flags, content
    if hasattr(value, "requires_grad"):
        dense = value.detach().to_dense()
        facts = (value.dtype, value.shape, value.layout, value.requires_grad)
        return type(value), identity, facts, dense.flatten().tolist()
    return type(value), value


def same(value):
    return value


@pytest.fixture(params=["numpy", "torch"])
def values(request):
    """Makes the same values at each call, since multiprocessing changes a tensor that it sends."""
    torch = request.param == "torch" and need("torch", "python/test --torch installs it")

    def make():
        rng = random.Random(12)
        leaf = (lambda: odd_tensor(rng, torch)) if torch else (lambda: odd_array(rng))
        return [nested(rng, leaf) for _ in range(60)]

    return make


@pytest.mark.filterwarnings("ignore:Sparse invariant")
def test_values_arrive_as_they_do_through_multiprocessing(values, monkeypatch):
    # Protocol 5, the default from Python 3.14, would deliver a read-only array as read-only.
    dumps = ForkingPickler.dumps
    monkeypatch.setattr(ForkingPickler, "dumps", lambda value, protocol=4: dumps(value, protocol))
    with multiprocessing.get_context("fork").Pool(1) as workers:
        expected = [describe(workers.apply(same, (value,))) for value in values()]
    small = hop.Pool.create(capacity=1 << 20)
    for make, pool in (mp.Pool, None), (mp.Pool, small), (hop.ProcessPool, None):
        with make(1, context="fork", pool=pool) as workers:
            got = workers.map(same, values(), 1)
        for number, value in enumerate(got):
            assert describe(value) == expected[number], (make, pool, number)
    pool = hop.Pool.create()
    for number, value in enumerate(values()):
        assert describe(hop_once(pool, value, object)) == expected[number], number


@pytest.mark.parametrize("size", [2, 1 << 16])
def test_the_byte_order_and_metadata_of_a_dtype_are_kept(size, pool):
    box = mp.Queue()
    for dtype in np.dtype(">f4"), np.dtype("f4", metadata={"unit": "m"}):
        box.put(np.ones(size, dtype))
        for got in box.get(), hop_once(pool, np.ones(size, dtype), object):
            assert (got.dtype, got.dtype.metadata, got[-1]) == (dtype, dtype.metadata, 1)


@pytest.mark.parametrize("backlog", [1, 5, 300])
def test_values_of_every_length_arrive_whole(backlog):
    """Their lengths lie around each at which a value starts to travel in another way."""
    rng, box, waiting = random.Random(backlog), mp.Queue(), collections.deque()
    for _ in range(600):
        data = rng.randbytes((rng.choice([1, 4, 32, 64, 256]) << 10) + rng.randrange(-99, 99))
        waiting.append(data)
        box.put(rng.choice([data, bytearray(data), np.frombuffer(data, "u1"), Box(data)]))
        while len(waiting) >= backlog and rng.random() < 0.7:
            got = box.get()
            assert bytes(got.content if type(got) is Box else got) == waiting.popleft()


def test_a_damaged_array_is_an_error():
    flat = mp.Queue()._line.mailbox.flatten(np.ones((2, 3)), 1000)
    assert hop._core.unflatten(flat).tolist() == [[1] * 3] * 2
    for damaged in b"", flat[:-1], flat + b"!", b"\xff" + flat[1:], flat[:2] + b"\xff" + flat[3:]:
        with pytest.raises(hop.Error, match="damaged"):
            hop._core.unflatten(damaged)
