"""The tables of the manual, and the one of every figure."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .results import PEERS, TRANSPORTS, Lead, Results, size_label, table


def typeset(text: str) -> str:
    text = re.sub(r"(\d)x \(([\d.]+)-([\d.]+)\)", r"\1x (\2–\3)", text)
    return re.sub(r"(?<=\d)x\b", "×", re.sub(r"(?<=\d) us\b", " µs", text))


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
