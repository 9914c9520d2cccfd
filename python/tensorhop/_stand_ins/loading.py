"""What the queues do in a worker of PyTorch's DataLoader, or of a loader that is built like it.

Such a worker's loop takes indices from one queue, collates a batch, and puts it in another. Here it
collates straight into the pool. The batch goes at the loop's next turn, when the loop has dropped
it, and is copied only if something else has kept it.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .lines import Line
from .values import Pickled

WORKER = "torch.utils.data._utils.worker"

_unsent: list[tuple[Line, Pickled]] = []


def is_called_by_worker() -> bool:
    """Whether the caller's caller is that loop. The module WORKER has been imported."""
    if getattr(sys.modules[WORKER], "_worker_info", None) is None:
        return False
    return sys._getframe(2).f_code.co_name == "_worker_loop"


def put_batch(line: Line, batch: object) -> None:
    _send_unsent()
    pickled = line.pack(batch, may_move=True)
    if pickled.parts:
        _unsent.append((line, pickled))
    else:
        line.send(pickled)


def begin_turn(line: Line) -> None:
    _send_unsent()
    torch = sys.modules["torch"]
    collate = torch.utils.data._utils.collate
    table = collate.default_collate_fn_map
    if table.get(torch.Tensor) is collate.collate_tensor_fn:
        table[torch.Tensor] = functools.partial(_stack, torch, line)
        if table.get(np.ndarray) is collate.collate_numpy_array_fn:
            table[np.ndarray] = functools.partial(_stack_arrays, torch, line)


def _send_unsent() -> None:
    while _unsent:
        line, pickled = _unsent.pop()
        line.send(line.copy_kept(pickled))


def _stack(torch: Any, line: Line, batch: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    """Stands in for PyTorch's way to collate tensors, which in a worker takes /dev/shm."""
    first = batch[0]
    if first.is_nested or first.layout is not torch.strided or not first.is_cpu:
        collate = torch.utils.data._utils.collate
        return collate.collate_tensor_fn(batch, collate_fn_map=collate_fn_map)
    size = len(batch) * first.numel() * first.element_size()
    block = line.mailbox.allocate(size)
    shape = (len(batch), *first.shape)
    if block is None:
        out = torch.empty(shape, dtype=first.dtype, device="cpu")
    else:
        storage = torch.frombuffer(block, dtype=torch.uint8).untyped_storage()
        out = torch.empty(0, dtype=first.dtype, device="cpu").set_(storage, 0, shape)
    return torch.stack(batch, 0, out=out)


def _stack_arrays(
    torch: Any, line: Line, batch: Sequence[Any], *, collate_fn_map: Any = None
) -> Any:
    """Copies like arrays straight into the batch, without making a tensor of each."""
    first = batch[0]
    dtype, shape = first.dtype, first.shape
    alike = all(
        type(each) is np.ndarray and each.dtype is dtype and each.shape == shape for each in batch
    )
    if not (
        alike and shape and first.size and dtype.isbuiltin == 1 and dtype.char in "?bBhilefdFD"
    ):
        collate = torch.utils.data._utils.collate
        return collate.collate_numpy_array_fn(batch, collate_fn_map=collate_fn_map)
    block = line.mailbox.allocate(len(batch) * first.nbytes)
    out: Any = np.ndarray((len(batch), *shape), dtype, block)
    np.concatenate(batch, out=out.reshape(-1, *shape[1:]))
    return torch.from_numpy(out)
