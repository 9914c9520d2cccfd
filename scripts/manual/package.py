"""Reads the public names of the Python package, with their docstrings. It imports none of it.

The extension's classes are read from `_core.pyi`. A member that overrides one of another library
needs no docstring, since that library's describes it.
"""

from __future__ import annotations

import pydoc
import re
from typing import Any

import griffe
from pages import ROOT, Entry, Page, Section, wrapped

INTRODUCTION = """\
Every name is in the package `tensorhop`, which the manual imports as `hop`. Times are in seconds,
and None is no limit. A `timeout` that runs out raises TimeoutError, unless its function says
otherwise. Every exception below derives from `Error`.
[The limits](limits.md) have a page of their own."""

# A section has the names of `__all__` that are defined in these modules, or are named here.
SECTIONS = {
    "Pools and tensors": "_api.pool _core.Tensor _api.messages",
    "Channels and publications": "_api.channel _core.unpublish _core.remove_channel",
    "Broadcasts": "_api.broadcast",
    "Caches": "_api.cache _core.remove_cache",
    "Making calls": "_api.client _api.future _api.stream _api.replies _api.service",
    "Answering calls": "_api.server _api.call _core.remove_service",
    "Worker processes": "_api.workers this_worker _core.StopToken",
    "Batching": "_api.batcher",
    "Waiting": "_api.waiting",
    "Stand-ins": "_install _process_pool multiprocessing futures torch joblib",
    "Errors": "_base.errors",
    "Version and headers": "_core.__version__ _api.headers",
}

# The module that stands in for `multiprocessing` has these from its default context.
MULTIPROCESSING = {
    "get_context": "context._StandIns.get_context",
    "Pool": "pool.Pool",
    **{name: f"queues.{name}" for name in ("Queue", "JoinableQueue", "SimpleQueue")},
}
NOT_CONSTRUCTED = ("Pool", "Future", "Stream", "Replies", "Call", "CallContext")
PROTOCOLS = {
    "__enter__": "with",
    "__iter__": "for",
    "__aiter__": "async for",
    "__await__": "await",
}


def resolved(found: Any) -> Any:
    return found.final_target if found.is_alias else found


def public_objects(package: Any) -> dict[str, Any]:
    names = {str(name): resolved(package[str(name)]) for name in package.exports}
    for module in package.modules.values():
        if module.name == "multiprocessing":
            inside = {name: module[path] for name, path in MULTIPROCESSING.items()}
        elif not module.name.startswith("_"):
            inside = {str(name): resolved(module[str(name)]) for name in module.exports}
        else:
            continue
        names[module.name] = module
        names |= {f"{module.name}.{name}": found for name, found in inside.items()}
    return names


class Reader:
    def __init__(self) -> None:
        loaded = griffe.load("tensorhop", search_paths=[ROOT / "python"], allow_inspection=False)
        self.package: Any = loaded
        self.objects = public_objects(loaded)
        self.names = {found.path: name for name, found in self.objects.items()}

    def annotation(self, expression: Any) -> str:
        """Spells out the private names: an alias by its value, and a class by its public base."""
        if isinstance(expression, str):
            return expression
        if not isinstance(expression, griffe.ExprName | griffe.ExprAttribute):
            parts = map(self.annotation, expression.iterate(flat=False))
            return "".join(parts).replace("dict[Any, Any]", "dict")
        module, _, path = expression.canonical_path.partition(".")
        if module != "tensorhop" or not path:
            return str(expression)
        found = resolved(self.package[path])
        if found.is_attribute and found.path not in self.names:
            is_variable = str(found.value).startswith("TypeVar")
            return str(found.name.lstrip("_")) if is_variable else self.annotation(found.value)
        kinds = [found, *found.mro()] if found.is_class else []
        return next(
            (self.names[each.path] for each in kinds if each.path in self.names), found.name
        )

    def parameters(self, function: Any) -> list[str]:
        kind = griffe.ParameterKind
        written: list[str] = []
        given = [each for each in function.parameters if each.name not in ("self", "cls")]
        for each in given:
            if each.kind is kind.keyword_only and not any(text[0] == "*" for text in written):
                written.append("*")
            stars = {kind.var_positional: "*", kind.var_keyword: "**"}.get(each.kind, "")
            default = oct(int(each.default)) if each.name == "mode" else each.default
            value = f" = {default}" if default is not None and not stars else ""
            written.append(f"{stars}{each.name}: {self.annotation(each.annotation)}{value}")
        if count := sum(each.kind is kind.positional_only for each in given):
            written.insert(count, "/")
        return written

    def entry(self, name: str, found: Any) -> Entry:
        short = name.rpartition(".")[2]
        text = found.docstring.value if found.docstring else ""
        place = f"{found.filepath.relative_to(ROOT)}:{found.lineno or 1}"
        entry = Entry(name, f"import tensorhop.{name}", text, place)
        if found.is_function:
            start = "@classmethod\n" if "classmethod" in found.labels else ""
            start += "async def" if "async" in found.labels else "def"
            returns = f" -> {self.annotation(found.returns)}"
            entry.code = wrapped(f"{start} {short}", self.parameters(found), returns)
        elif found.is_class:
            self.fill_class(entry, short, found)
        elif found.is_attribute:
            entry.is_field = found.parent.is_class
            if found.annotation:
                entry.code = f"{short}: {self.annotation(found.annotation)}"
            else:
                entry.code = f"{short} = {self.annotation(found.value)}"
        entry.text = marked(entry.text)
        return entry

    def fill_class(self, entry: Entry, short: str, found: Any) -> None:
        kinds = [found, *found.mro()]
        paths = [base.canonical_path for kind in kinds for base in kind.bases]
        foreign = [path for path in paths if not path.startswith(("tensorhop.", "typing.Generic"))]
        ours = [kind for kind in kinds[1:] if kind.path in self.names]
        bases = [f"tensorhop.{self.names[kind.path]}" for kind in ours[:1]]
        bases += [base.canonical_path for base in found.bases if base.canonical_path in foreign]
        entry.code = f"class {short}({', '.join(bases)})".removesuffix("()")

        members: dict[str, Any] = {}
        for kind in kinds[: kinds.index(ours[0])] if ours else kinds:
            members |= {name: each for name, each in kind.members.items() if name not in members}
        if "__init__" in members and entry.name not in NOT_CONSTRUCTED:
            entry.code += "\n\n" + wrapped(short, self.parameters(members["__init__"]), "")
            if members["__init__"].docstring:
                entry.text += f"\n\n{members['__init__'].docstring.value}"
        uses = [f"`{use}`" for method, use in PROTOCOLS.items() if method in members]
        if uses and entry.text:
            entry.text += f"\n\nIt supports {' and '.join(', '.join(uses).rsplit(', ', 1))}."
        for name, member in sorted(members.items(), key=by_name_if_method):
            if name.startswith("_"):
                continue
            own = self.entry(f"{entry.name}.{name}", member)
            if "enum.IntEnum" in foreign:
                entry.code += f"\n    {own.code}"
            elif own.text or not (is_inherited(name, foreign) or is_ours(name, ours)):
                entry.members.append(own)


def by_name_if_method(item: tuple[str, Any]) -> str:
    return item[0] if item[1].is_function else ""


def is_ours(name: str, bases: list[Any]) -> bool:
    return any(name in base.members for base in bases)


def is_inherited(name: str, bases: list[str]) -> bool:
    """PyTorch and joblib are not installed here, so their classes are taken to have any name."""
    return any(
        base.startswith(("torch.", "joblib.")) or hasattr(pydoc.locate(base), name)
        for base in bases
    )


def marked(text: str) -> str:
    """Docstrings leave functions, exceptions and classes without the backticks of code."""
    pattern = r"`[^`]*`|\b([\w.]+\(\w*\)|[A-Z]\w+Error\b|None\b|(?<=\b[Aa] )[A-Z][a-z]+\b)"
    return re.sub(pattern, lambda found: f"`{found[1]}`" if found[1] else found[0], text)


def python_page() -> Page:
    reader = Reader()
    unplaced = dict(sorted(reader.objects.items(), key=lambda item: item[1].lineno or 0))
    sections = []
    for title, places in SECTIONS.items():
        names = [
            name
            for place in places.split()
            for name, found in unplaced.items()
            if f"{found.path}.".startswith(f"tensorhop.{place}.")
        ]
        sections.append(Section(title, "", [reader.entry(n, unplaced.pop(n)) for n in names]))
    if unplaced:
        raise SystemExit(f"Add a place in SECTIONS for {', '.join(unplaced)}.")
    return Page("python", "Python reference", marked(INTRODUCTION), sections)
