#!/usr/bin/env python3
"""Print all the figures of `./run bench --json=FILE`, or write the chief ones into the manual.

Every statistic, and the text of every figure, comes from the benchmark program.
"""

from __future__ import annotations

import argparse
import re
import sys
from pathlib import Path

from reporting.plot import plot
from reporting.results import Results, Run, load
from reporting.tables import BLOCKS, everything, typeset

DOCS = Path(__file__).resolve().parent.parent / "docs"
BLOCK = re.compile(r"(<!-- figures: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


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
