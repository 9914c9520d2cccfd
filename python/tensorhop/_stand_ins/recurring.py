"""Tells what the messages of one sender have in common, so that they can share a copy of it."""

from __future__ import annotations

import functools
import sys
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

ATOMS = frozenset([int, float, bool, type(None)])
WORTH_SHARING = 4 << 10  # for a pickle that recurs in a backlog

_NEVER_LONG = ATOMS | {type, FunctionType, BuiltinFunctionType}
_PATIENCE = 64  # After this many short messages, no more is expected to be common.
_TRIES = 4  # After this many in a row that shared nothing, a rest follows.
_REST = 1 << 20  # the bytes of the messages that go unexamined in a rest


class Recurring:
    """Guesses by identity which members of a value an earlier one had too.

    A wrong guess costs only time, since the copies are compared. It is often wrong for values that
    are made anew at one address, and then it rests.
    """

    def __init__(self) -> None:
        self.lengths: dict[int, int] = {}
        """The members of the last long value, by id, with their pickles' lengths or else -1."""
        self._patience = self._misses = self._rest = 0

    def within(self, value: object) -> list[Any]:
        """The longest first, since a pickle depends on those before it."""
        lengths = self.lengths
        found = [
            each
            for key, each in _members_of(value).items()
            if (length := lengths.get(key, 0)) < 0 or length >= WORTH_SHARING
        ]
        if len(found) > 1:
            found.sort(key=lambda each: -max(lengths.get(id(each), 0), sys.getsizeof(each, 0)))
        return found

    def note_apart(self, lengths: dict[int, int], was_shared: bool) -> None:
        """What `within` found has been pickled."""
        self.lengths = self.lengths | lengths
        self._misses = 0 if was_shared else self._misses + 1
        if self._misses >= _TRIES:
            self._misses, self._rest = 0, _REST

    def note_long(self, value: object, length: int) -> None:
        self._rest -= length
        self._patience = _PATIENCE
        if self._rest >= length:
            self.lengths = {}
        else:
            known = self.lengths
            self.lengths = {key: known.get(key, -1) for key in _members_of(value)}

    def note_short(self) -> None:
        self._patience -= 1
        if self._patience <= 0:
            self.lengths = {}


def _members_of(value: object) -> dict[int, Any]:
    """What a value holds within its small containers, such as the arguments of a call, by id."""
    found: list[Any] = [value]
    members = {}
    for each in found:
        kind = type(each)
        if kind in _NEVER_LONG:
            continue
        if kind is str or kind is bytes:
            if len(each) >= WORTH_SHARING // 4:
                members[id(each)] = each
        elif len(found) >= 64:
            members[id(each)] = each
        elif (kind is tuple or kind is list or kind is dict) and len(each) <= 16:
            found += each.values() if kind is dict else each
        elif kind is functools.partial:
            found += each.func, each.args, each.keywords
        elif kind is MethodType:
            found.append(each.__self__)
        else:
            members[id(each)] = each
    members.pop(id(value), None)
    return members
