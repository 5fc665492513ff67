"""Draws the README's chart from the JSON that `benchmarks.speed` wrote.

python -m benchmarks.chart training.json docs/images/speed.png
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    rows = json.loads(source.read_text())["rows"][::-1]
    figure = Figure((7, 0.36 * len(rows) + 0.9), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([row["network"] for row in rows], [row["ratio"] for row in rows], 0.62)
    axes.bar_label(bars, fmt="%.1f×", padding=4)
    axes.axvline(1, color="black", linewidth=1, linestyle=":")
    axes.set_xlabel("Training speed in float32, relative to the fastest peer (dotted)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(axis="y", length=0)
    figure.savefig(target, dpi=110)
