#!/usr/bin/env python3
"""Turn the JSON of `./run bench --json=FILE` into Markdown tables and the round-trip plot.

Every statistic, and the text of every figure, comes from the benchmark program.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypedDict

DOCS = Path(__file__).resolve().parent.parent / "docs"
BEGIN = "<!-- figures: begin (written by bench/report.py) -->"
END = "<!-- figures: end -->"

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
VARIANTS = ("struct", "shared", "bundle", "floor_of_4")  # in the tables, but not in the plot
PYTHON_PEERS = ("iceoryx2_py", "torch_mp", "mp_queue")
JOBS = ("job", "serve")
STAND_INS = ("pool_map", "mp_queue", "loader")
OTHER_PEERS = ("mp", "torch", "joblib", "zmq", "grpc", "grpc_tuned", "litserve", "mosec")
PEERS = {*TRANSPORTS, *PYTHON_PEERS, *OTHER_PEERS} - {"tensorhop", "floor"}


class Entry(TypedDict):
    name: str
    value: float
    text: str
    worst_text: str
    relative_text: str
    extras_text: dict[str, str]


class Win(TypedDict):
    entry: str
    extra: str
    lead: str


class Verdict(TypedDict):
    target: str
    text: str
    met: bool
    absent: list[str]


class Case(TypedDict):
    measure: str
    variant: str
    bytes: int
    entries: list[Entry]
    verdicts: list[Verdict]
    wins: list[Win]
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


def size_label(count: float) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= scale:
            return f"{count / scale:.3g} {unit}"
    return f"{count:.0f} B"


def name_of(case: Case) -> str:
    return f"`{case['measure']}/{case['variant']}`"


def figure_of(entry: Entry, extra: str = "") -> str:
    return entry["extras_text"][extra] if extra else entry["text"]


def with_ratio(entry: Entry) -> str:
    if entry["name"] == "tensorhop" or not entry["relative_text"]:
        return figure_of(entry)
    return f"{figure_of(entry)} ({entry['relative_text']}×)"


def by_name(case: Case) -> dict[str, Entry]:
    return {entry["name"]: entry for entry in case["entries"]}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table, or nothing if there are no rows."""
    body = list(rows)
    lines = [header, ["---"] * len(header), *body] if body else []
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def transport_rows(cases: Sequence[Case]) -> Iterator[tuple[str, list[Entry | None]]]:
    for name in (*TRANSPORTS, *VARIANTS, *PYTHON_PEERS):
        entries = [by_name(case).get(name) for case in cases]
        if any(entries):
            yield name, entries


def size_table(cases: Sequence[Case]) -> str:
    return table(
        ["", *(size_label(case["bytes"]) for case in cases)],
        (
            [name, *(with_ratio(entry) if entry else "" for entry in entries)]
            for name, entries in transport_rows(cases)
        ),
    )


def percentiles(entry: Entry | None) -> list[str]:
    if entry is None:
        return [""] * 3
    return [figure_of(entry, extra) for extra in ("p50", "", "p99.9")]


def tail_table(cases: Sequence[Case]) -> str:
    levels = ("p50", "p99", "p99.9")
    return table(
        ["", *(f"{size_label(case['bytes'])}, {level}" for case in cases for level in levels)],
        (
            [name, *(cell for entry in entries for cell in percentiles(entry))]
            for name, entries in transport_rows(cases)
        ),
    )


def death_table(cases: Sequence[Case]) -> str:
    return table(
        ["Victim touched", "Consumer", "The exit takes", "From the exit", "Worst", "From `kill`"],
        (
            [
                size_label(case["bytes"]),
                "blocks" if entry["name"] == "tensorhop" else "polls",
                figure_of(entry, "exit"),
                figure_of(entry),
                entry["worst_text"],
                figure_of(entry, "from kill"),
            ]
            for case in cases
            for entry in case["entries"]
        ),
    )


def describe(entry: Entry) -> str:
    extras = (f"{name}: {text}" for name, text in entry["extras_text"].items())
    return "; ".join([with_ratio(entry), *extras])


def general_table(cases: Sequence[Case]) -> str:
    return table(
        ["Case", "Entry", "Result"],
        (
            [name_of(case) if index == 0 else "", entry["name"], describe(entry)]
            for case in cases
            for index, entry in enumerate(case["entries"])
        ),
    )


def target_table(cases: Sequence[Case]) -> str:
    return table(
        ["Case", "Target", "Measured", "Met"],
        (
            [
                name_of(case),
                verdict["target"] + "".join(f" ({name} not run)" for name in verdict["absent"]),
                verdict["text"],
                "yes" if verdict["met"] else "**no**",
            ]
            for case in cases
            for verdict in case["verdicts"]
        ),
    )


def peer_wins(case: Case) -> Iterator[list[str]]:
    """A row for each peer that beats tensorhop, in the case's figure or in one of its extras."""
    entries = by_name(case)
    for win in case["wins"]:
        name, extra = win["entry"], win["extra"]
        if name in PEERS:
            where = f"{name_of(case)}, {extra}" if extra else name_of(case)
            figures = (figure_of(entries[who], extra) for who in (name, "tensorhop"))
            yield [where, name, *figures, f"{win['lead']}×"]


def preamble(run: Run) -> Iterator[str]:
    machine = run["machine"]
    yield (
        f"Measured on {machine['cpu']} with {machine['cpus']} CPUs and"
        f" {size_label(machine['cache_bytes'])} of last-level cache, Linux {machine['kernel']}."
        f" {machine['software']}. A ratio in brackets is that entry's time over tensorhop's:"
        " above 1, tensorhop is faster."
    )
    absences = [
        f"- {name_of(case)}, {name}: {why}"
        for case in run["cases"]
        for name, why in (case["skipped"] | case["failed"]).items()
    ]
    if absences:
        yield "Not measured:\n\n" + "\n".join(absences)


def markdown(run: Run) -> str:
    cases = run["cases"]
    layouts = {
        "round_trip": ("Round trip", size_table),
        "stream": ("Stream", size_table),
        "p99": ("Percentiles of the round trip", tail_table),
        "numpy": ("Python: round trip of a NumPy array", size_table),
        "numpy_copy": ("Python: round trip from an ordinary array, copy included", size_table),
        "first_use": ("First use", size_table),
        "death": ("Noticing a death", death_table),
    }
    sections = {"Whole jobs": general_table([case for case in cases if case["measure"] in JOBS])}
    sections |= {
        title: layout([case for case in cases if case["measure"] == measure])
        for measure, (title, layout) in layouts.items()
    }
    sections["Python: the stand-ins"] = general_table(
        [case for case in cases if case["measure"] in STAND_INS]
    )
    sections["The other cases"] = general_table(
        [case for case in cases if case["measure"] not in {*layouts, *STAND_INS, *JOBS}]
    )
    sections["Targets"] = target_table(cases)
    wins = table(
        ["Case", "Peer", "The peer", "tensorhop", "The peer's lead"],
        (row for case in cases for row in peer_wins(case)),
    )
    sections["Where a peer wins"] = wins or "No peer won a case in this run."
    parts = [f"### {title}\n\n{body}" for title, body in sections.items() if body]
    return re.sub(r"(?<=\d) us\b", " µs", "\n\n".join([*preamble(run), *parts]))


def plot(run: Run, path: Path) -> None:
    try:
        import matplotlib
        from matplotlib.figure import Figure
        from matplotlib.ticker import EngFormatter
    except ImportError:
        sys.exit("report.py: the plot needs matplotlib: pip install -r bench/requirements.txt")

    cases = [case for case in run["cases"] if case["measure"] == "round_trip"]
    if not cases:
        sys.exit("report.py: this run has no round trips to plot")
    sizes = [case["bytes"] for case in cases]
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, entries in transport_rows(cases):
        if name in VARIANTS:
            continue
        label, colour = TRANSPORTS[name]
        ours = name == "tensorhop"
        axes.loglog(
            sizes,
            [entry["value"] if entry else float("nan") for entry in entries],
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
    page = folder / "benchmarks.md"
    before, begin, rest = page.read_text(encoding="utf-8").partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        sys.exit(f"report.py: {page} needs the lines {BEGIN} and {END}")
    figures = f"![Round trip against payload size](round-trip.svg)\n\n{markdown(run)}"
    plot(run, folder / "round-trip.svg")
    page.write_text(f"{before}{begin}\n\n{figures}\n\n{end}{after}", encoding="utf-8")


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
        help="update benchmarks.md and round-trip.svg in docs/ instead of printing the tables",
    )
    arguments = parser.parse_args()
    try:
        run = load(arguments.results)
        if arguments.write:
            update_docs(run, arguments.write)
        else:
            print(markdown(run))
        if arguments.plot:
            plot(run, arguments.plot)
    except OSError as error:
        sys.exit(f"report.py: {error}")


if __name__ == "__main__":
    main()
