"""Values on their way between the processes of a stand-in."""

from __future__ import annotations

import functools
import multiprocessing.context
import multiprocessing.reduction
import os
import pickle
import sys
import time
from multiprocessing.process import BaseProcess
from typing import Any

import numpy as np

from .._core import Mailbox, Store, Tensor, store_holding
from .._pickling.reducers import Dialect, standard_table
from .handover import Handover
from .overflow import PAUSE, Overflow
from .values import Packer, Pickled

_STANDARD = Dialect()


class Line:
    """A mailbox that carries values. It can be given to a process as that starts.

    It is full at `max_count` messages or `max_bytes`, of which 0 is no limit.
    """

    def __init__(
        self,
        store: Store | None,
        label: str,
        max_count: int = 0,
        max_bytes: int = 0,
        dialect: Dialect = _STANDARD,
    ) -> None:
        self.__setstate__((Mailbox(store, max_count, max_bytes), max_count, max_bytes, dialect))
        self.mailbox.set_label(f"{label} at {_caller()}")

    def __getstate__(self) -> tuple[Any, ...]:
        multiprocessing.context.assert_spawning(self)
        mailbox = Handover.current().of(self.mailbox)
        return mailbox, self._max_count, self._max_bytes, self._packer.dialect

    def __setstate__(self, state: tuple[Mailbox, int, int, Dialect]) -> None:
        self.mailbox, self._max_count, self._max_bytes, dialect = state
        self._packer = Packer(self.mailbox, dialect)
        self.pack, self.copy_kept = self._packer.pack, self._packer.copy_kept
        self._overflow: Overflow | None = None
        self._delays_exit = False
        keep_arguments_shared()

    def send(
        self,
        pickled: Pickled,
        tag: int = 0,
        timeout: float | None = None,
        force: bool = False,
        receipt: list[bool] | None = None,
    ) -> bool:
        """Returns False if it is still full when the time is up. If it goes, `receipt` grows."""
        receipt = [] if receipt is None else receipt
        if self._overflow is None or not self.held():
            sent = self.mailbox.put(tag, pickled.data, pickled.parts, timeout, force, receipt)
            if sent is not None:
                return sent
        elif not force and not self.has_room(timeout):
            return False
        if self._overflow is None or self._overflow.owner != os.getpid():
            self._overflow = Overflow(self.mailbox, self._packer)
        self._overflow.delays_exit = self._delays_exit
        self._overflow.add(tag, pickled)
        receipt.append(True)
        return True

    def receive(
        self, timeout: float | None = None, reader: int | None = None
    ) -> tuple[int, Pickled] | None:
        message = self.mailbox.get(timeout, reader)
        return None if message is None else (message[0], Pickled(message[1], message[2]))

    def has_room(self, timeout: float | None) -> bool:
        while self._overflow is not None and (held := self.held()):
            if not self._max_bytes and not 0 < self._max_count <= self.mailbox.size() + held:
                return True
            if timeout is not None and (timeout := timeout - PAUSE) < 0:
                return False
            time.sleep(PAUSE)
        return self.mailbox.wait(True, timeout)

    def held(self) -> int:
        """How many messages of this process's have been sent, and are not in the mailbox yet."""
        overflow = self._overflow
        return len(overflow.waiting) if overflow and overflow.owner == os.getpid() else 0

    def flush(self) -> None:
        """Waits until this process's death would lose nothing that it has sent."""
        if self._overflow is not None and self._overflow.owner == os.getpid():
            self._overflow.flush()

    def flush_at_exit(self, wanted: bool) -> None:
        self._delays_exit = wanted
        if self._overflow is not None:
            self._overflow.delays_exit = wanted


def _caller() -> str:
    """Where the program is making a stand-in."""
    frame = sys._getframe()
    ours = ("tensorhop.", "multiprocessing.")
    while frame.f_back is not None and str(frame.f_globals.get("__name__")).startswith(ours):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


@functools.cache
def keep_arguments_shared() -> None:
    """From now on, what lies in a stand-in's pool stays shared in the arguments of a Process.

    Under fork it does by itself. Spawn and forkserver pickle a process with `reduction.dump`.
    """
    standard = multiprocessing.reduction.dump
    if standard.__module__ != "multiprocessing.reduction":
        return  # The program has its own way.

    def dump(value: object, file: Any, protocol: int | None = None) -> None:
        if not isinstance(value, BaseProcess) or not multiprocessing.context.get_spawning_popen():
            return standard(value, file, protocol)
        table = standard_table()
        addresses: dict[type, Any] = {
            np.ndarray: lambda array: array.ctypes.data,
            Tensor: lambda tensor: tensor.raw,
        }
        if (torch := sys.modules.get("torch")) is not None:
            addresses[torch.UntypedStorage] = torch.UntypedStorage.data_ptr
        for kind, address_of in addresses.items():
            table[kind] = functools.partial(_reduce_argument, address_of, table.get(kind))
        getattr(value, "_tensorhop_dialect", _STANDARD).pickler(file, table, None).dump(value)

    multiprocessing.reduction.dump = dump  # type: ignore[assignment]


def _reduce_argument(address_of: Any, standard: Any, value: object) -> Any:
    store = store_holding(address_of(value))
    if store is None:
        return standard(value) if standard else value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    kept = Handover.current().kept
    if store.id not in kept:
        kept[store.id] = Line(store, "arguments")
    line = kept[store.id]
    line.send(line.pack(value))
    return _next_of, (line,)


def _next_of(line: Line) -> Any:
    message = line.receive()
    assert message is not None
    return message[1].open()
