"""The options and figures of a service and its calls."""

from __future__ import annotations

import dataclasses
import itertools
import math
import numbers
import operator
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from .. import _core
from .._base.errors import InvalidArgumentError, TypeMismatchError, check_count
from .messages import Conversion

Priority = Literal["low", "normal", "high"]
"""The oldest call of the highest level goes first, and a lower level still gets a share."""
Affinity = int | str | bytes | None
Parameters = Mapping[str, bool | int | float | str]
Specs = Mapping[
    str, tuple[object, Sequence[int]] | tuple[object, Sequence[int], Literal["optional"]]
]

PRIORITIES: tuple[Priority, ...] = ("low", "normal", "high")
PLAIN = _core.CallTerms(0, PRIORITIES.index("normal"), None, None, False, {}, "", None)


def affinity_key(affinity: int | str | bytes) -> int:
    """The key that a server sees. It is the same in every process, in C++ and in the gateway."""
    if isinstance(affinity, str):
        affinity = affinity.encode(errors="surrogatepass")
    if isinstance(affinity, bytes):
        return _core.affinity_key(affinity)
    if not hasattr(affinity, "__index__"):
        raise TypeMismatchError(f"`affinity` is {affinity!r}. Give an int, a str or bytes.")
    key = operator.index(affinity)
    return key % 2**64 if -(2**63) <= key < 2**64 else affinity_key(hex(key))


def _plain_parameter(name: object, value: object) -> bool | int | float | str:
    if isinstance(name, str):
        if isinstance(value, bool | np.bool_):
            return bool(value)
        if isinstance(value, numbers.Integral):
            if -(2**63) <= int(value) < 2**63:
                return int(value)
        elif isinstance(value, numbers.Real):
            return float(value)
        elif isinstance(value, str):
            return value
    raise TypeMismatchError(
        f"`parameters` has {name!r}: {value!r:.80}. Give each a name that is a str, and a bool, a "
        "64-bit int, a float or a str. Put anything else in the request."
    )


def terms_of(
    retries: int,
    priority: Priority,
    affinity: Affinity,
    parameters: Parameters | None,
    trace: str | None,
    stop: _core.StopToken | None,
    window: int | None = None,
    patient: bool = False,
) -> _core.CallTerms:
    """A call with a `window` is streamed. A `patient` one has waited for room in the queue."""
    usual = priority == "normal" and affinity is None and window is None and parameters is None
    if usual and not (retries or patient or trace or stop):
        return PLAIN
    check_count("retries", retries)
    if window is not None:
        check_count("window", window)
    if priority not in PRIORITIES:
        raise InvalidArgumentError(f'`priority` is {priority!r}. Give "low", "normal" or "high".')
    if not isinstance(parameters, Mapping | None):
        raise TypeMismatchError(f"`parameters` is {parameters!r:.80}. Give a dict.")
    if not isinstance(trace, str | None):
        raise TypeMismatchError(f"`trace` is {trace!r:.80}. Give a str.")
    if not isinstance(stop, _core.StopToken | None):
        raise TypeMismatchError(f"`stop` is {stop!r}. Give a StopToken, or cancel() the future.")
    plain = {name: _plain_parameter(name, value) for name, value in (parameters or {}).items()}
    key = None if affinity is None else affinity_key(affinity)
    level = PRIORITIES.index(priority)
    return _core.CallTerms(retries, level, key, window, patient, plain, trace or "", stop)


def list_specs(
    option: str, specs: Specs | None, conversion: Conversion
) -> list[tuple[object, ...]]:
    form = 'Give a dtype and a shape for each name, as in {"x": ("float32", (-1, 4))}.'
    if specs is None:
        return []
    if not isinstance(specs, Mapping):
        raise TypeMismatchError(f"`{option}` is {specs!r}. {form}")
    if specs and conversion.name != "dict":
        raise InvalidArgumentError(
            f"`{option}` describes the arrays of a dict, and the message's type is "
            f"{conversion.name}. Use dict, or declare none."
        )
    for name, spec in specs.items():
        is_pair = isinstance(spec, tuple | list) and len(spec) > 1
        is_pair = is_pair and tuple(spec[2:]) in ((), ("optional",))
        has_shape = is_pair and isinstance(spec[1], tuple | list)
        if not (isinstance(name, str) and has_shape and all(map(_is_extent, spec[1]))):
            raise TypeMismatchError(
                f"`{option}` has {name!r}: {spec!r}. {form} -1 is any extent, and a third item "
                'may be "optional".'
            )
    return [(name, *spec) for name, spec in specs.items()]


def _is_extent(extent: object) -> bool:
    return hasattr(extent, "__index__")


@dataclasses.dataclass(frozen=True)
class Histogram:
    """Times in seconds, counted in buckets whose bounds double from 1 µs to about a minute."""

    buckets: tuple[int, ...]
    """How many times fell in each bucket. Each time is in one."""
    count: int
    """How many times there are in all."""
    sum: float
    """The sum of those times."""

    def bound(self, bucket: int) -> float:
        """The longest time that a bucket takes. The last has no bound."""
        return math.inf if bucket >= len(self.buckets) - 1 else math.ldexp(1e-6, bucket)

    def quantile(self, fraction: float) -> float:
        """The bound of the bucket by which this fraction of the times is reached; 0 for none."""
        for bucket, below in enumerate(itertools.accumulate(self.buckets)):
            if below and below >= min(fraction, 1.0) * self.count:
                return self.bound(bucket)
        return 0.0


class ServiceStats(NamedTuple):
    """A service's figures. A call is counted once, in the way that its caller saw it end."""

    servers: int
    """The servers that it has now."""
    queued: int
    """Calls that wait for a server now."""
    running: int
    """Calls that a server has taken, and not yet ended."""
    completed: int
    """Calls that succeeded."""
    failed: int
    """Calls that failed by the handler's error, or for the loss of a server."""
    timed_out: int
    """Calls that ran out of time."""
    cancelled: int
    """Calls that were cancelled, with the streams that were dropped before their end."""
    refused: int
    """Calls refused for a limit, for not fitting the declared inputs, or as overloaded."""
    queue_time: Histogram
    """The time from submission until a server takes the call. Each retry counts anew."""
    run_time: Histogram
    """The time from then until that server ends it."""
