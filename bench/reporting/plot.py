"""Draws the round trip against the size of its payload."""

from __future__ import annotations

import sys
from pathlib import Path

from .results import TRANSPORTS, Run, size_label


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
