"""Reads the JSON of a run, and sets its figures beside those of the peers."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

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


def load(path: Path) -> Run:
    try:
        run: Run = json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        sys.exit(f"report.py: {path} is not JSON ({error}); make it with ./run bench --json=FILE")
    if not isinstance(run, dict) or not {"smoke", "machine", "cases"} <= run.keys():
        sys.exit(f"report.py: {path} did not come from ./run bench --json=FILE")
    return run
