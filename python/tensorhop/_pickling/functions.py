"""Pickles functions and classes by value, where the receiver could not import them."""

from __future__ import annotations

import ast
import collections
import functools
import inspect
import linecache
import pickle
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from .reducers import Dialect

_MAIN = ("__main__", "__mp_main__")


class ByValue(Dialect):
    """What the receiver has in its own `__main__` goes by name, and so uses its globals there.

    `known` is those functions and classes.
    """

    is_standard = False

    def __init__(self, known: dict[str, object]) -> None:
        self._known = known

    @staticmethod
    def for_fork() -> ByValue:
        defined = list(vars(sys.modules["__main__"]).items())
        return ByValue({name: each for name, each in defined if _is_definition(each)})

    @staticmethod
    def for_spawn() -> ByValue:
        """A new interpreter runs the main file again, but for what its guard leaves out."""
        main = sys.modules["__main__"]
        path, module = getattr(main, "__file__", None), getattr(main.__spec__, "name", "")
        if path is None or module.rpartition(".")[2] == "__main__":
            return ByValue({})
        known, guarded = ByValue.for_fork()._known, _guarded_definitions(path)
        for name, lines in guarded:
            code = getattr(inspect.unwrap(known.get(name)), "__code__", None)  # type: ignore[arg-type]
            if code is None or code.co_firstlineno in lines:
                known.pop(name, None)
        return ByValue(known)

    def pickler(self, file: Any, table: dict[type, Any], is_inline: Any) -> pickle.Pickler:
        return _pickler_class()(file, table, is_inline, self._is_known)

    def _is_known(self, definition: Any) -> bool:
        if definition.__module__ not in _MAIN:
            return False
        first, *rest = definition.__qualname__.split(".")
        found = self._known.get(first)
        if found is not getattr(sys.modules["__main__"], first, None):
            return False
        return functools.reduce(lambda at, name: getattr(at, name, None), rest, found) is definition

    def __reduce__(self) -> tuple[Any, ...]:
        return ByValue.for_fork, ()  # The new interpreter has just run the main file.


def _is_definition(value: object) -> bool:
    return issubclass(type(value), type | FunctionType)


@functools.cache
def _guarded_definitions(path: str) -> list[tuple[str, range]]:
    """What a file defines under `if __name__ == "__main__":`, with the lines of that."""
    try:
        statements = ast.parse("".join(linecache.getlines(path))).body
    except (SyntaxError, ValueError):
        return []
    return [
        (node.name, range(guard.lineno, (guard.end_lineno or 0) + 1))
        for guard in statements
        if isinstance(guard, ast.If) and "__name__" in ast.unparse(guard.test)
        for statement in guard.body
        for node in _definitions_in(statement)
    ]


def _definitions_in(node: ast.AST) -> list[Any]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [node]
    return [each for child in ast.iter_child_nodes(node) for each in _definitions_in(child)]


@functools.cache
def _pickler_class() -> Callable[..., pickle.Pickler]:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def __init__(self, file: Any, table: Any, is_inline: Any, is_known: Any) -> None:
            self.dispatch_table = collections.ChainMap(table, cloudpickle.Pickler.dispatch_table)
            self._is_known = is_known
            super().__init__(file, 5, is_inline)

        def reducer_override(self, value: object) -> Any:
            if _is_definition(value) and not self._is_known(value):
                return super().reducer_override(value)
            return NotImplemented

    return Pickler
