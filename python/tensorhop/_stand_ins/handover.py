"""Gives a mailbox to a process that spawn or forkserver is starting.

Its two descriptors go as a standard queue's do. Its keeper stays alive meanwhile by a lock on a
*carrier*, which is one descriptor for each pool. A forkserver takes only some 250 descriptors, so
any more wait in a socket.
"""

from __future__ import annotations

import multiprocessing.context
import multiprocessing.reduction
import os
import socket
import weakref
from typing import Any

from .._core import Mailbox, Store
from . import stores
from .values import Made

_DIRECT = 240


class _Owned:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def __del__(self, close: Any = os.close) -> None:
        close(self.descriptor)


class _Sack:
    """Descriptors that wait in a socket. The child takes them in the order in which they came."""

    def __init__(self) -> None:
        self._reader, self._writer = (_Owned(end.detach()) for end in socket.socketpair())
        self.arrival = Made(_open_sack, multiprocessing.reduction.DupFd(self._reader.descriptor))

    def add(self, descriptor: int) -> bool:
        with socket.socket(fileno=os.dup(self._writer.descriptor)) as writer:
            writer.setblocking(False)
            try:
                socket.send_fds(writer, [b"."], [descriptor])
            except BlockingIOError:
                return False
        return True


def _open_sack(duplicate: Any) -> _Owned:
    return _Owned(duplicate.detach())


def _take_from(sack: _Owned) -> int:
    with socket.socket(fileno=os.dup(sack.descriptor)) as reader:
        return socket.recv_fds(reader, 1, 1)[1][0]


def _detach(duplicate: Any) -> int:
    descriptor: int = duplicate.detach()
    return descriptor


class Handover:
    """What must last until one process has been started."""

    def __init__(self) -> None:
        self.kept: dict[object, Any] = {}
        self._carriers: dict[int, tuple[_Owned, Made]] = {}
        self._sacks: list[_Sack] = []

    @staticmethod
    def current() -> Handover:
        for earlier in list(_handovers):
            if hasattr(earlier, "pid"):
                _handovers.pop(earlier, None)
        return _handovers.setdefault(multiprocessing.context.get_spawning_popen(), Handover())

    def of(self, mailbox: Mailbox) -> Made:
        """Arrives as the mailbox. Nothing else may be handed over before this is pickled."""
        store, arrival = mailbox.store(), None
        if store is not None:
            if store.id not in self._carriers:
                self._carriers[store.id] = self._carrier_for(store)
            carrier, arrival = self._carriers[store.id]
            mailbox.carry(carrier.descriptor)
        return Made(Mailbox, *map(self._pass_on, mailbox.descriptors()), arrival)

    def _carrier_for(self, store: Store) -> tuple[_Owned, Made]:
        try:
            carrier = _Owned(os.open(f"/proc/thread-self/fd/{store.descriptor()}", os.O_RDWR))
        except PermissionError:  # This process has changed its user, so its locks last longer.
            carrier = _Owned(os.dup(store.descriptor()))
        descriptor = Made(_detach, multiprocessing.reduction.DupFd(carrier.descriptor))
        facts = store.id, store.name, stores.is_automatic(store)
        return carrier, Made(stores.inherit, descriptor, *facts)

    def _pass_on(self, descriptor: int) -> Made:
        popen: Any = multiprocessing.context.get_spawning_popen()
        if getattr(popen, "method", None) != "forkserver" or len(popen._fds) < _DIRECT:
            return Made(_detach, multiprocessing.reduction.DupFd(descriptor))
        while not (self._sacks and self._sacks[-1].add(descriptor)):
            self._sacks.append(_Sack())
        return Made(_take_from, self._sacks[-1].arrival)


_handovers: weakref.WeakKeyDictionary[Any, Handover] = weakref.WeakKeyDictionary()
