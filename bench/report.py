#!/usr/bin/env python3
"""Print all the figures of `./run bench --json=FILE`, or write the chief ones into the manual.

Every statistic, and the text of every figure, comes from the benchmark program.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

DOCS = Path(__file__).resolve().parent.parent / "docs"
BLOCK = re.compile(r"(<!-- figures: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)

# Name, label and colour of each transport, in the order of the tables.
TRANSPORTS = {
    "tensorhop": ("tensorhop", "#d62728"),
    "floor": ("floor (bare ring)", "#555555"),
    "iceoryx2": ("iceoryx2", "#1f77b4"),
    "iceoryx": ("iceoryx", "#17becf"),
    "managed": ("Boost managed_shared_memory", "#2ca02c"),
    "queue": ("Boost message_queue", "#999a1c"),
    "zeromq": ("ZeroMQ", "#9467bd"),
    "socket": ("Unix socket", "#e377c2"),
    "pipe": ("pipe", "#ff7f0e"),
    "fresh": ("a fresh segment each time", "#8c564b"),
}
PEERS = {name: label for name, (label, _) in list(TRANSPORTS.items())[2:]} | {
    "iceoryx2_py": "iceoryx2",
    "torch_mp": "PyTorch",
    "mp_queue": "multiprocessing",
    "mp": "multiprocessing",
    "faster_fifo": "faster-fifo",
    "executor": "concurrent.futures",
    "threads": "threads",
    "joblib": "joblib",
    "torch": "PyTorch",
    "spdl": "SPDL",
    "spdl_mp": "SPDL's processes",
    "zmq": "ZeroMQ",
    "grpc": "gRPC",
    "grpc_tuned": "tuned gRPC",
    "litserve": "LitServe",
    "mosec": "mosec",
}


class Ratio(TypedDict):
    median: float
    low: float
    high: float
    text: str


class Figure(TypedDict):
    value: float
    text: str
    ratio: Ratio | None


class Entry(TypedDict):
    figures: dict[str, Figure]  # The case's own figure has the empty name.
    worst: str


class Verdict(TypedDict):
    target: str
    text: str
    outcome: str
    absent: list[str]


class Case(TypedDict):
    measure: str
    variant: str
    bytes: int
    entries: dict[str, Entry]
    verdicts: list[Verdict]
    skipped: dict[str, str]
    failed: dict[str, str]


class Machine(TypedDict):
    cpu: str
    cpus: int
    cache_bytes: int
    kernel: str
    software: str


class Run(TypedDict):
    smoke: bool
    machine: Machine
    cases: list[Case]


class Lead(NamedTuple):
    peer: str
    extra: str
    ratio: Ratio


def size_label(count: float) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= scale:
            return f"{count / scale:.3g} {unit}"
    return f"{count:.0f} B"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(line) + " |" for line in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def typeset(text: str) -> str:
    text = re.sub(r"(\d)x \(([\d.]+)-([\d.]+)\)", r"\1x (\2–\3)", text)
    return re.sub(r"(?<=\d)x\b", "×", re.sub(r"(?<=\d) us\b", " µs", text))


class Results:
    """A figure is named by its case, and then by its extra if it is one: "queue/dict cpu"."""

    def __init__(self, run: Run) -> None:
        self.machine = run["machine"]
        self.cases = {f"{case['measure']}/{case['variant']}": case for case in run["cases"]}

    def figures(self, name: str) -> dict[str, Figure]:
        """By entry. It is empty if the case did not run."""
        case, _, extra = name.partition(" ")
        entries = self.cases[case]["entries"].items() if case in self.cases else ()
        return {who: entry["figures"][extra] for who, entry in entries if extra in entry["figures"]}

    def text(self, name: str, entry: str = "tensorhop") -> str:
        figure = self.figures(name).get(entry)
        return figure["text"] if figure else "not run"

    def ratio(self, name: str, entry: str) -> str:
        """It is the figure itself for tensorhop, to which the ratios refer."""
        figure = self.figures(name).get(entry)
        return figure["ratio"]["text"] if figure and figure["ratio"] else self.text(name, entry)

    def worst(self, case: str) -> str:
        entry = self.cases[case]["entries"].get("tensorhop") if case in self.cases else None
        return entry["worst"] if entry else "not run"

    def peers(self, name: str) -> list[Lead]:
        """The fastest comes first."""
        ratios = {who: figure["ratio"] for who, figure in self.figures(name).items()}
        extra = name.partition(" ")[2]
        leads = [Lead(who, extra, ratio) for who, ratio in ratios.items() if ratio and who in PEERS]
        return sorted(leads, key=lambda lead: lead.ratio["median"])

    def beside_the_best(self, subject: str, rows: Mapping[str, str]) -> str:
        def row(label: str, name: str) -> list[str]:
            best = [[PEERS[lead.peer], lead.ratio["text"]] for lead in self.peers(name)]
            return [label, self.text(name), *(best[0] if best else ["not run", ""])]

        header = [subject, "tensorhop", "Best peer", "Its ratio"]
        return table(header, (row(label, name) for label, name in rows.items()))

    def beside(self, subject: str, peers: Sequence[str], rows: Mapping[str, str]) -> str:
        entries = ("tensorhop", *peers)
        return table(
            [subject, "tensorhop", *(PEERS[peer] for peer in peers)],
            ([label, *(self.ratio(name, who) for who in entries)] for label, name in rows.items()),
        )

    def wins(self) -> dict[str, list[Lead]]:
        """The peers whose median is ahead, in a case's figure or in an extra, the fastest first."""
        wins = {}
        for name, case in self.cases.items():
            ours = case["entries"].get("tensorhop")
            extras = ours["figures"] if ours else {}
            leads = [lead for extra in extras for lead in self.peers(f"{name} {extra}")]
            if ahead := [lead for lead in leads if lead.ratio["median"] < 1]:
                wins[name] = sorted(ahead, key=lambda lead: lead.ratio["median"])
        return wins

    def clear_wins(self) -> dict[str, list[Lead]]:
        """Those of the wins whose whole spread is on the peer's side."""
        clear = {
            name: [lead for lead in leads if lead.ratio["high"] < 1]
            for name, leads in self.wins().items()
        }
        return {name: leads for name, leads in clear.items() if leads}


def machine(results: Results) -> str:
    host = results.machine
    text = (
        f"Measured on {host['cpu']} with {host['cpus']} CPUs and {size_label(host['cache_bytes'])}"
        f" of last-level cache, Linux {host['kernel']}. {host['software']}."
    )
    absences = [
        f"- `{name}`, {entry}: {why}"
        for name, case in results.cases.items()
        for entry, why in (case["skipped"] | case["failed"]).items()
    ]
    return text + "\n\nNot measured:\n\n" + "\n".join(absences) if absences else text


def transports(results: Results) -> str:
    columns = {
        "Round trip, 4 KiB": "round_trip/4KiB",
        "Round trip, 6 MiB": "round_trip/6MiB",
        "Stream, 64 B": "stream/64B",
        "Stream, 6 MiB": "stream/6MiB",
    }
    return table(
        ["Transport", *columns],
        (
            [label, *(results.ratio(name, entry) for name in columns.values())]
            for entry, (label, _) in TRANSPORTS.items()
        ),
    )


def cpp(results: Results) -> str:
    rows = {
        "Stream, 48 KiB": "stream/48KiB",
        "Stream, 588 KiB": "stream/588KiB",
        "Round trip, 99th percentile": "p99/4KiB",
        "Waking a receiver": "wake/64B",
        "Round trip, four subscribers": "broadcast_round_trip/to_4",
        "Camera, a frame's age": "job/camera",
        "Camera, CPU time": "job/camera cpu",
        "Allocating, up to 1 MiB": "allocate/to_1MiB",
        "First use, 4 KiB": "first_use/4KiB",
        "First use, 64 MiB": "first_use/64MiB",
    }
    return results.beside_the_best("Measure", rows)


def costs(results: Results) -> str:
    counts = (results.text("hop/instructions", entry) for entry in ("tensorhop", "bundle", "call"))
    rows = {
        "Instructions: a hop; a `Bundle` of three; a call": "; ".join(counts),
        "A call, 4 KiB each way": results.text("call/4KiB"),
        "A round trip through C, over C++": results.ratio("through_c/4KiB", "c"),
        "Noticing a death, at worst": results.worst("death/4KiB"),
        "An idle waiter's share of a core": results.text("idle/waiter"),
        "Compiling a small program": results.text("compile/program"),
        "The same with `TENSORHOP_COMPILED`": results.text("compile/program", "compiled"),
    }
    return table(["Cost", "tensorhop"], rows.items())


def queue(results: Results) -> str:
    values = {
        "A small dict": "dict",
        "4 KiB array": "4KiB",
        "16 KiB array": "16KiB",
        "64 KiB array": "64KiB",
        "6 MiB array": "6MiB",
        "100 arrays of 1 KiB": "100_arrays",
        "100 KiB `bytes`": "100KiB_bytes",
        "6 MiB `bytes`": "6MiB_bytes",
        "32 JPEG files": "jpegs",
        "Arrow, 6 MiB": "arrow",
        "polars, 6 MiB": "polars",
        "pandas, 10,000 strings": "pandas",
        "PIL image, 500×375": "image",
    }
    rows = {label: f"queue/{variant} cpu" for label, variant in values.items()}
    return results.beside("Value", ["mp", "faster_fifo"], rows)


def tasks(results: Results) -> str:
    rows = {
        "A small `submit`": "submit/one cpu",
        "The same, 200 at once": "submit/200 cpu",
        "Map, beside other processes": "job/array_map cpu",
        "Map, one operation": "pool_map/6MiB cpu",
        "Map, five operations": "pool_map/chain cpu",
        "24 tasks sharing 200 MB": "joblib/200MB cpu",
        "The same, given as a list": "joblib/listed cpu",
    }
    idle, warm = (results.text("pool_map/after_idle cpu", entry) for entry in ("tensorhop", "warm"))
    pause = f"After 3 s of idleness an item of the one-operation map takes {idle}, against {warm}."
    return results.beside_the_best("Job", rows) + "\n\n" + pause


def loader(results: Results) -> str:
    rows = {
        "8 rows of tokens": "loader/tokens",
        "128 images, 32 px": "loader/32px",
        "32 images, 224 px": "loader/224px",
        "32 JPEGs to decode": "loader/jpegs",
    }
    return results.beside("Batch", ["torch", "spdl"], rows)


def messages(results: Results) -> str:
    rows = {
        "Round trip, 4 KiB": "numpy/4KiB",
        "Round trip, 6 MiB": "numpy/6MiB",
        "Copied and read, 588 KiB": "numpy_copy/588KiB",
        "Copied and read, 6 MiB": "numpy_copy/6MiB",
        "Waking asyncio, CPU time": "asyncio/wake",
        "A streamed token": "job/token_streams",
    }
    return results.beside_the_best("Measure", rows)


def serving(results: Results) -> str:
    servers = {"tensorhop": "tensorhop behind FastAPI", "gateway": "tensorhop's gateway"}
    servers |= {peer: PEERS[peer] for peer in ("litserve", "mosec")}
    names = ("serve/nothing", "serve/nothing cpu", "serve/resnet18")
    return table(
        ["Server", "No model", "Its CPU time", "ResNet-18"],
        ([label, *(results.text(name, who) for name in names)] for who, label in servers.items()),
    )


def wins(results: Results) -> str:
    def row(name: str, leads: list[Lead]) -> list[str]:
        best, others = leads[0], len({lead.peer for lead in leads}) - 1
        return [
            f"`{name}`" + (f", {best.extra}" if best.extra else ""),
            results.text(f"{name} {best.extra}"),
            PEERS[best.peer] + (f", and {others} more" if others else ""),
            best.ratio["text"],
        ]

    clear = results.clear_wins()
    rows = [row(name, leads) for name, leads in clear.items()]
    text = table(["Case", "tensorhop", "Best peer", "Its ratio"], rows)
    if not rows:
        text = "No peer was clearly ahead in this run."
    if close := ", ".join(f"`{name}`" for name in results.wins() if name not in clear):
        text += f"\n\nA peer's median was ahead too, with a spread that covers 1, in {close}."
    return text


BLOCKS = {
    block.__name__: block
    for block in (machine, transports, cpp, costs, queue, tasks, loader, messages, serving, wins)
}


def everything(results: Results) -> str:
    def figures() -> Iterator[list[str]]:
        for name, case in results.cases.items():
            for who, entry in case["entries"].items():
                for extra, figure in entry["figures"].items():
                    ratio = figure["ratio"]["text"] if figure["ratio"] else ""
                    yield [f"`{name}` {extra}".strip(), who, figure["text"], ratio]

    verdicts = (
        [
            f"`{name}`",
            verdict["target"] + "".join(f" ({who} not run)" for who in verdict["absent"]),
            verdict["text"],
            verdict["outcome"],
        ]
        for name, case in results.cases.items()
        for verdict in case["verdicts"]
    )
    parts = (
        machine(results),
        table(["Case", "Entry", "Figure", "Over tensorhop's"], figures()),
        table(["Case", "Target", "Measured", "Verdict"], verdicts),
        wins(results),
    )
    return typeset("\n\n".join(parts))


def plot(run: Run, path: Path) -> None:
    try:
        import matplotlib
        from matplotlib.figure import Figure as Canvas
        from matplotlib.ticker import EngFormatter
    except ImportError:
        sys.exit("report.py: the plot needs matplotlib: pip install -r bench/requirements.txt")

    cases = [case for case in run["cases"] if case["measure"] == "round_trip"]
    if not cases:
        sys.exit("report.py: this run has no round trips to plot")
    sizes = [case["bytes"] for case in cases]
    figure = Canvas(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, (label, colour) in TRANSPORTS.items():
        entries = [case["entries"].get(name) for case in cases]
        if not any(entries):
            continue
        ours = name == "tensorhop"
        axes.loglog(
            sizes,
            [entry["figures"][""]["value"] if entry else float("nan") for entry in entries],
            label=label,
            color=colour,
            linestyle="--" if name == "floor" else "-",
            linewidth=3 if ours else 1.3,
            marker="o",
            markersize=6 if ours else 3,
            zorder=3 if ours else 2,
        )
    axes.set_xticks(sizes, [size_label(size) for size in sizes])
    axes.yaxis.set_major_formatter(EngFormatter(unit="s"))
    axes.minorticks_off()
    axes.grid(color="#e6e6e6")
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("payload")
    axes.set_ylabel("round trip (lower is better)")
    axes.set_title(f"There and back between two processes ({run['machine']['cpu']})", loc="left")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    # The same figures give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "tensorhop", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def update_docs(run: Run, folder: Path) -> None:
    if run["smoke"]:
        sys.exit("report.py: a smoke run's figures mean nothing; run ./run bench without --smoke")
    results, page = Results(run), folder / "benchmarks.md"
    text = page.read_text(encoding="utf-8")
    if sorted(match[2] for match in BLOCK.finditer(text)) != sorted(BLOCKS):
        sys.exit(
            f"report.py: {page} needs the lines <!-- figures: NAME --> and <!-- end -->, once for"
            f" each of {', '.join(BLOCKS)}"
        )
    plot(run, folder / "round-trip.svg")

    def fill(match: re.Match[str]) -> str:
        return f"{match[1]}\n{typeset(BLOCKS[match[2]](results))}\n\n{match[3]}"

    page.write_text(BLOCK.sub(fill, text), encoding="utf-8")
    prose = BLOCK.sub("", text).partition("## Where a peer wins")[2].partition("\n## ")[0]
    for name in results.clear_wins():
        if f"`{name}`" not in prose and f"`{name.partition('/')[0]}`" not in prose:
            print(f"report.py: a peer wins {name}, and {page.name} gives no cause", file=sys.stderr)


def load(path: Path) -> Run:
    try:
        run: Run = json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        sys.exit(f"report.py: {path} is not JSON ({error}); make it with ./run bench --json=FILE")
    if not isinstance(run, dict) or not {"smoke", "machine", "cases"} <= run.keys():
        sys.exit(f"report.py: {path} did not come from ./run bench --json=FILE")
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the benchmark's JSON")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also draw the plot, here")
    parser.add_argument(
        "--write",
        type=Path,
        nargs="?",
        const=DOCS,
        metavar="FOLDER",
        help="update benchmarks.md and round-trip.svg in docs/ instead of printing",
    )
    arguments = parser.parse_args()
    try:
        run = load(arguments.results)
        if arguments.write:
            update_docs(run, arguments.write)
        else:
            print(everything(Results(run)))
        if arguments.plot:
            plot(run, arguments.plot)
    except OSError as error:
        sys.exit(f"report.py: {error}")


if __name__ == "__main__":
    main()
