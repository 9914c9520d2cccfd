"""How Workers runs a function: in a new interpreter, as multiprocessing's spawn does."""

from __future__ import annotations

import contextlib
import io
import multiprocessing
import multiprocessing.spawn
import os
import pickle
import subprocess
import sys
import uuid
import weakref
from collections.abc import Callable
from typing import Any

from .. import _core
from .._base.errors import Error, InvalidArgumentError
from .._pickling.functions import ByValue
from .pool import Pool


def name_of(function: Callable[[Pool], object]) -> str:
    """Short enough for a label."""
    return str(getattr(getattr(function, "func", function), "__name__", ""))[:63]


def command_for(pool: Pool, function: Callable[[Pool], object], owner: object) -> list[str]:
    """The function stays published for as long as `owner` lasts, since a worker may restart."""
    had_method = multiprocessing.get_start_method(allow_none=True) is not None
    setting = multiprocessing.spawn.get_preparation_data("tensorhop worker")
    setting["authkey"] = bytes(setting["authkey"])
    if not had_method:  # Asking has just fixed it.
        multiprocessing.set_start_method(None, force=True)
    pickled = io.BytesIO()
    try:
        ByValue.for_spawn().pickler(pickled, {}, None).dump(function)
    except Exception as error:
        raise InvalidArgumentError(
            f"{function!r} cannot be pickled for a worker: {error}. Make such things in the worker."
        ) from error
    name = f"tensorhop.function.{uuid.uuid4().hex}"
    _core.publish(
        pool, name, {"setting": pickle.dumps(setting), "function": pickled.getvalue()}, True
    )
    weakref.finalize(owner, _withdraw, Pool(pool), name, os.getpid())
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    # The package is found where this process found it, before the rest of sys.path has arrived.
    start = f"import sys; sys.path += sys.argv[2:]; from {__name__} import run; run()"
    return [sys.executable, *flags, "-c", start, name, __file__.rsplit(os.sep, 3)[0]]


def _withdraw(pool: Pool, name: str, host: int) -> None:
    if os.getpid() == host:
        with contextlib.suppress(Error):
            _core.unpublish(pool, name)


def run() -> None:
    pool = Pool.inherit()
    published = _core.lookup(pool, sys.argv[1], True)
    process: Any = multiprocessing.current_process()
    process._inheriting = True  # so that a script without a main guard gets the usual error
    multiprocessing.spawn.prepare(pickle.loads(published["setting"]))
    function = pickle.loads(published["function"])
    del process._inheriting, published
    pool.set_label(name_of(function))  # Its command line is like that of every other.
    function(pool)
