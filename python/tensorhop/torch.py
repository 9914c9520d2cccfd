"""PyTorch's DataLoader, with batches that are collated straight into a pool."""

from __future__ import annotations

from typing import Any, TypeVar

import torch.utils.data

from .multiprocessing.context import context_of

__all__ = ["DataLoader"]

_Sample_co = TypeVar("_Sample_co", covariant=True)
_given: Any = torch.utils.data.DataLoader.multiprocessing_context


class DataLoader(torch.utils.data.DataLoader[_Sample_co]):  # type: ignore[misc]
    """PyTorch's, but its workers' context is the stand-in for the one that it is given."""

    @property
    def multiprocessing_context(self) -> Any:
        return context_of(_given.fget(self)) if self.num_workers else _given.fget(self)

    @multiprocessing_context.setter
    def multiprocessing_context(self, context: Any) -> None:
        _given.fset(self, context)
