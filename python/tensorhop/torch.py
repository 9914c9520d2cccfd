"""PyTorch's DataLoader, with batches that are collated straight into a pool."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
import torch.utils.data
from torch.utils.data._utils import collate

from ._stand_ins.lines import LARGE_ARRAY, Line, Pickled
from .multiprocessing.context import context_of

__all__ = ["DataLoader"]

_Sample_co = TypeVar("_Sample_co", covariant=True)


def _stack(line: Line, batch: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    """Stands in for PyTorch's way to collate tensors, which in a worker takes /dev/shm."""
    first = batch[0]
    if first.is_nested or first.layout is not torch.strided or not first.is_cpu:
        return collate.collate_tensor_fn(batch, collate_fn_map=collate_fn_map)
    size = len(batch) * first.numel() * first.element_size()
    block = line.mailbox.allocate(size, False) if size >= LARGE_ARRAY else None
    shape = (len(batch), *first.shape)
    if block is None:
        out = torch.empty(shape, dtype=first.dtype, device="cpu")
    else:
        storage = torch.frombuffer(block, dtype=torch.uint8).untyped_storage()
        out = torch.empty(0, dtype=first.dtype, device="cpu").set_(storage, 0, shape)
    return torch.stack(batch, 0, out=out)


def _stack_arrays(line: Line, batch: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    """Copies like arrays straight into the batch, without making a tensor of each."""
    first = batch[0]
    dtype, shape = first.dtype, first.shape
    alike = all(
        type(each) is np.ndarray and each.dtype is dtype and each.shape == shape for each in batch
    )
    size = len(batch) * first.nbytes
    usual = alike and shape and dtype.isbuiltin == 1 and dtype.char in "?bBhilefdFD"
    block = line.mailbox.allocate(size, False) if usual and size >= LARGE_ARRAY else None
    if block is None:
        return collate.collate_numpy_array_fn(batch, collate_fn_map=collate_fn_map)
    out: Any = np.ndarray((len(batch), *shape), dtype, block)
    np.concatenate(batch, out=out.reshape(-1, *shape[1:]))
    return torch.from_numpy(out)


class _Collate:
    """Runs the loader's `collate_fn` in a worker, and packs the batch.

    A tensor that was collated into the pool is sent as it lies, unless the worker has kept it.
    """

    def __init__(self, function: Callable[[Any], Any], line: Line) -> None:
        self._function = function
        self._line = line

    def __call__(self, samples: Any) -> Pickled:
        table = collate.default_collate_fn_map
        if table.get(torch.Tensor) is collate.collate_tensor_fn:
            table[torch.Tensor] = functools.partial(_stack, self._line)
            if table.get(np.ndarray) is collate.collate_numpy_array_fn:
                table[np.ndarray] = functools.partial(_stack_arrays, self._line)
        return self._line.copy_kept(self._line.pack(self._function(samples), may_move=True))


class DataLoader(torch.utils.data.DataLoader[_Sample_co]):  # type: ignore[misc]
    """Takes PyTorch's arguments and gives its batches, but needs no room in /dev/shm for them."""

    def _get_iterator(self) -> Any:
        if not self.num_workers:
            return super()._get_iterator()
        # The iterator reads both as it starts. The loader's own stay what the user gave.
        function, given = self.collate_fn, self.multiprocessing_context  # type: ignore[has-type]
        context = context_of(given)
        self.collate_fn = _Collate(function, Line(context._tensorhop_pool))
        self.multiprocessing_context = context
        try:
            return super()._get_iterator()
        finally:
            self.collate_fn, self.multiprocessing_context = function, given
