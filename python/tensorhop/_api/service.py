"""The options and figures of a service and its calls."""

from __future__ import annotations

import dataclasses
import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from .. import _core
from .._base.errors import InvalidArgumentError, TypeMismatchError, check_count
from .messages import Conversion

Priority = Literal["low", "normal", "high"]
Affinity = int | str | bytes | None
Specs = Mapping[str, tuple[object, Sequence[int]]]

PRIORITIES: tuple[Priority, ...] = ("low", "normal", "high")
PLAIN = _core.CallTerms(0, PRIORITIES.index("normal"), None, None, False)


def _key_of(affinity: Affinity) -> int | None:
    """The same in every process, which hash() is not."""
    if affinity is None:
        return None
    if isinstance(affinity, str):
        affinity = affinity.encode(errors="surrogatepass")
    if isinstance(affinity, bytes):
        import hashlib  # here, as it is slow to import and most programs never need it

        return int.from_bytes(hashlib.blake2b(affinity, digest_size=8).digest(), "little")
    if not hasattr(affinity, "__index__"):
        raise TypeMismatchError(f"`affinity` is {affinity!r}. Give an int, a str or bytes.")
    key = operator.index(affinity)
    return key % 2**64 if -(2**63) <= key < 2**64 else _key_of(hex(key))


def terms_of(
    retries: int,
    priority: Priority,
    affinity: Affinity = None,
    *,
    window: int | None = None,
    patient: bool = False,
) -> _core.CallTerms:
    """A call with a `window` is streamed. A `patient` one has waited for room in the queue."""
    if priority == "normal" and affinity is None and window is None and not (retries or patient):
        return PLAIN
    check_count("retries", retries)
    if window is not None:
        check_count("window", window)
    if priority not in PRIORITIES:
        raise InvalidArgumentError(f'`priority` is {priority!r}. Give "low", "normal" or "high".')
    return _core.CallTerms(retries, PRIORITIES.index(priority), _key_of(affinity), window, patient)


def list_specs(
    option: str, specs: Specs | None, conversion: Conversion
) -> list[tuple[str, object, Sequence[int]]]:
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
        is_pair = isinstance(spec, tuple | list) and len(spec) == 2
        has_shape = is_pair and isinstance(spec[1], tuple | list)
        if not (isinstance(name, str) and has_shape and all(map(_is_extent, spec[1]))):
            raise TypeMismatchError(f"`{option}` has {name!r}: {spec!r}. {form} -1 is any extent.")
    return [(name, dtype, shape) for name, (dtype, shape) in specs.items()]


def _is_extent(extent: object) -> bool:
    return hasattr(extent, "__index__")


@dataclasses.dataclass(frozen=True)
class Histogram:
    """Times in seconds, counted in buckets whose bounds double from 1 µs to about a minute."""

    buckets: tuple[int, ...]
    """Each time is in one bucket."""
    count: int
    sum: float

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
    queued: int
    running: int
    completed: int
    failed: int
    timed_out: int
    cancelled: int
    refused: int
    queue_time: Histogram
    run_time: Histogram
