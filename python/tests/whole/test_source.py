"""Rules that the source keeps: the order of its imports, and what Python repeats of C++."""

import ast
import dataclasses
import graphlib
import inspect
import re
import shutil
from pathlib import Path

import pytest
from support import ROOT

import tensorhop as hop

PACKAGE = ROOT / "python/tensorhop"
HEADERS = "\n".join(path.read_text() for path in (ROOT / "include/tensorhop").glob("*.hpp"))

# Lowest first. A module imports only from its own layer and from lower ones.
LAYERS = [
    *("_base", "_core", "_command", "_pickling", "_asyncio", "_api", "_stand_ins"),
    *("multiprocessing", "_process_pool", "futures", "torch", "joblib", "_install", "this_worker"),
    *("__init__", "__main__"),
]


def imports_of(package: Path) -> dict[str, set[str]]:
    """What each module imports of the package, in functions and for type checkers too."""
    files = {
        ".".join(path.relative_to(package).with_suffix("").parts): path
        for path in package.rglob("*.py*")
        if path.suffix != ".pyc"
    }

    def module_of(parts: list[str]) -> str:
        for name in ".".join(parts), ".".join([*parts, "__init__"]):
            if name in files:
                return name
        return module_of(parts[:-1])

    def targets(name: str, node: ast.AST) -> list[list[str]]:
        if isinstance(node, ast.Import):
            return [alias.name.split(".") for alias in node.names]
        if not isinstance(node, ast.ImportFrom):
            return []
        start = ["tensorhop", *name.split(".")][: -node.level] if node.level else []
        start += node.module.split(".") if node.module else []
        return [[*start, alias.name] for alias in node.names]

    graph = {
        name: {
            module_of(parts[1:])
            for node in ast.walk(ast.parse(path.read_text()))
            for parts in targets(name, node)
            if parts[0] == "tensorhop"
        }
        for name, path in files.items()
    }
    loaded = re.findall(r'"tensorhop\.([\w.]+)"', (ROOT / "python/src/module.cpp").read_text())
    assert loaded
    graph["_core"].update(loaded)
    return graph


def check_imports(package: Path) -> None:
    def height(name: str) -> int:
        assert name.split(".")[0] in LAYERS, f"{name} is in no layer"
        return LAYERS.index(name.split(".")[0])

    graph = imports_of(package)
    for name, imported in graph.items():
        above = [other for other in imported if height(other) > height(name)]
        assert height(name) >= 0 and not above, f"{name} imports {above} from a higher layer"
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        raise AssertionError(f"these imports form a circle: {error.args[1]}") from None


def test_imports_point_down_the_layers_and_form_no_circle() -> None:
    check_imports(PACKAGE)


@pytest.mark.parametrize(
    ("file", "added", "fault"),
    [
        ("_asyncio/awaiter.py", "from .._api.pool import Pool", "higher layer"),
        ("_base/errors.py", "def late():\n    import tensorhop.futures", "higher layer"),
        ("_api/pool.py", "from .. import Workers", "higher layer"),
        ("_api/pool.py", "def late():\n    from . import channel", "circle"),
        ("_api/call.py", "if TYPE_CHECKING:\n    from .server import Server", "circle"),
        ("_stray.py", "", "no layer"),
    ],
)
def test_a_wrong_import_is_found(tmp_path: Path, file: str, added: str, fault: str) -> None:
    copy = shutil.copytree(PACKAGE, tmp_path / "tensorhop")
    with open(copy / file, "a") as source:
        print(added, file=source)
    with pytest.raises(AssertionError, match=fault):
        check_imports(copy)


def members_of(struct: str) -> dict[str, str]:
    """The data members of a struct in a public header, each with the text of its default."""
    body = re.search(rf"^struct {struct} {{\n(.*?)^}};", HEADERS, re.MULTILINE | re.DOTALL)[1]
    member = r"^  (?!static|friend)\w.*? (\w+)(?: = ([^;]+)|\{\w*\});"
    return dict(re.findall(member, body, re.MULTILINE))


def value_of(default: str) -> object:
    """A default of C++ as Python gives it. What is empty is None."""
    if time := re.fullmatch(r"std::chrono::(\w+)\((\d+)\)", default):
        return int(time[2]) * {"milliseconds": 0.001, "seconds": 1, "minutes": 60}[time[1]]
    if default[:1].isdigit():
        return int(default.replace("'", ""), 8 if default[0] == "0" else 10)
    return {"": None, "false": False, "true": True}.get(default, default.rpartition("::")[2])


# Each function, the struct of its options, and the members that it does not take as keywords.
OPTIONS = [
    (hop.Pool.create, "PoolOptions", ""),
    (hop.Pool.open_or_create, "PoolOptions", ""),
    (hop.Producer, "ChannelOptions", ""),
    (hop.Consumer, "ChannelOptions", ""),
    (hop.Broadcaster, "BroadcastOptions", ""),
    (hop.Subscriber, "SubscribeOptions", ""),
    (hop.Cache, "CacheOptions", ""),
    (hop.Server, "ServiceOptions", ""),
    (hop.Client.call, "CallOptions", "window"),
    (hop.Client.submit, "CallOptions", "window"),
    (hop.Client.stream, "CallOptions", ""),
    (hop.Client.submit_to_all, "CallOptions", "window affinity"),
    (hop.Client.map, "CallOptions", "window"),
    (hop.Client.map, "MapOptions", "call"),
    (hop.Client.map_unordered, "CallOptions", "window"),
    (hop.Client.map_unordered, "MapOptions", "call"),
    (hop.Server.serve_batches, "GatherOptions", ""),
    (hop.Workers, "WorkerOptions", "command cancel_start"),
    (hop.Workers.replace, "WorkerOptions", "command cancel_start"),
    (hop.Batcher, "BatchOptions", "model_call"),
]


@pytest.mark.parametrize(("function", "struct", "left_out"), OPTIONS)
def test_options_have_the_defaults_of_cpp(function, struct: str, left_out: str) -> None:
    expected = {name: value_of(default) for name, default in members_of(struct).items()}
    for name in left_out.split():
        del expected[name]
    keywords = inspect.signature(function.__init__ if isinstance(function, type) else function)
    defaults = {name: keywords.parameters[name].default for name in expected}
    assert expected
    assert {name: None if each in ("", ()) else each for name, each in defaults.items()} == expected


@pytest.mark.parametrize(
    "kind",
    [
        hop.PoolStats,
        hop.CacheStats,
        hop.ServiceStats,
        hop.Histogram,
        hop.BatchStats,
        hop.WorkerStatus,
    ],
)
def test_figures_have_the_fields_of_cpp(kind) -> None:
    fields = getattr(kind, "_fields", None) or [field.name for field in dataclasses.fields(kind)]
    binding = (ROOT / "python/src/basics/structs.hpp").read_text()
    packed = re.search(
        rf"\(const {kind.__name__}& stats\) {{(.*?)^}}", binding, re.MULTILINE | re.DOTALL
    )[1]
    assert list(fields) == list(members_of(kind.__name__)) == re.findall(r"stats\.(\w+)", packed)


def test_messages_mark_the_names_that_python_spells_otherwise() -> None:
    """Write ApiName{"PoolOptions::capacity"} as a piece of its own."""
    unmarked = [
        f"{path.name}: {text}"
        for folder in ("include/tensorhop/detail", "python/src/api", "python/src/arrays")
        for path in (ROOT / folder).rglob("*.?pp")
        if path.parent.name != "cuda"
        for marked, text in re.findall(r'//.*|(ApiName\{)?("(?:[^"\\\n]|\\.)*")', path.read_text())
        if not marked and re.search(r"(Options|Pool|Tensor|this_worker)::", text)
    ]
    assert unmarked == []


def test_everything_is_bound_with_the_lock_for_free_threading() -> None:
    """Class and Module add it."""
    unguarded = r"nb::class_<|nb::module_&|\.def_(?!prop_ro)\w+\("
    sources = (ROOT / "python/src").glob("*/*.hpp")
    found = [path.name for path in sources if re.search(unguarded, path.read_text())]
    assert found == ["free_threading.hpp"]
