"""Handing arrays over."""

from __future__ import annotations

import copy
import sys
from typing import Any

import numpy as np

from .._core import Marked, Tensor


def move(value: object) -> Any:
    """Marks an array, or each in a dict, list or tuple, to be handed over with its message.

    The receiver may then write to it in place. Once it is sent, writing to it or sending it again
    raises, and its contents are no longer the sender's. A send that fails leaves it as it was.
    """
    torch = sys.modules.get("torch")
    if isinstance(value, np.ndarray | Tensor) or (torch and isinstance(value, torch.Tensor)):
        return Marked(value, value, True)
    if isinstance(value, dict):
        marked = copy.copy(value)
        for key, item in value.items():
            marked[key] = move(item)
        return marked
    if type(value) is list or type(value) is tuple:
        return type(value)(map(move, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(move, value))
    return value
