"""How `serve_batches` runs the batches that the extension has gathered."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .. import _core
from .._base.errors import InvalidArgumentError
from .call import CallContext, current, fail_with
from .messages import Conversion


class _Batch(CallContext):
    """It is wanted for as long as any of its calls is. In all else it is like the first."""

    def __init__(self, calls: list[_core.Call]) -> None:
        super().__init__(calls[0])
        self._calls = calls

    @property
    def deadline(self) -> float | None:
        ends = [end for call in self._calls if (end := call.deadline()) is not None]
        return max(ends) if len(ends) == len(self._calls) else None

    def cancelled(self) -> bool:
        return all(call.cancelled() for call in self._calls)

    def wait_cancelled(self, timeout: float | None = None) -> bool:
        end = None if timeout is None else time.monotonic() + timeout
        return all(call.wait_cancelled(end and end - time.monotonic()) for call in self._calls)

    def options(self) -> dict[str, Any]:
        return super().options() | ({"stop": None} if len(self._calls) > 1 else {})


def run_batches(
    handler: Callable[[list[Any]], Iterable[object]],
    batches: list[list[_core.Call]],
    requests: Conversion,
    replies: Conversion,
) -> None:
    everyone = [call for batch in batches for call in batch]

    def ask(calls: list[_core.Call]) -> list[object]:
        given = handler([requests.decode(call.shared_request()) for call in calls])
        if isinstance(given, Mapping | str | bytes) or not isinstance(given, Iterable):
            raise TypeError(
                f"the handler gave a {type(given).__name__}. Give a list with a reply for each "
                "request."
            )
        return list(given)

    def run(calls: list[_core.Call]) -> None:
        wanted = []
        for call in calls:
            if call.cancelled():
                call.request()  # This drops it.
                call.abandon()
            else:
                wanted.append(call)
        if not wanted:
            return
        for call in everyone:
            call.restart_timer()
        outer = current.set(_Batch(wanted))
        try:
            answers = wanted[0].run_batch(lambda: ask(wanted), len(wanted))
        except Exception as error:  # noqa: BLE001 - it is one caller's to hear of
            if len(wanted) == 1:
                wanted[0].request()
                return fail_with(wanted[0], error)
            answers = None
        finally:
            current.reset(outer)
        if answers is None:
            run(wanted[: len(wanted) // 2])
            return run(wanted[len(wanted) // 2 :])
        for call in wanted:
            call.request()  # The replies may need its room.
        # The list keeps them, so arrays in the pool arrive read-only however many there are.
        for call, answer in zip(wanted, answers, strict=True):
            try:
                call.reply(replies.encode(answer))
            except Exception as error:  # noqa: BLE001
                fail_with(call, error)

    try:
        for batch in batches:
            run(batch)
    except BaseException:
        for call in everyone:
            with contextlib.suppress(InvalidArgumentError):  # It has been answered.
                call.abandon()
        raise
    finally:
        everyone.clear()  # `run` refers to itself, and would keep them until the next collection.
