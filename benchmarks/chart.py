"""Draws the README's chart from the JSON that `benchmarks.speed` wrote, with `pytorch-bfloat16`.

python -m benchmarks.chart training.json docs/images/speed.png
"""

import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    rows = json.loads(source.read_text())["rows"]
    series = {
        "both in float32": [x["pytorch ms"] / x["convolt ms"] for x in rows],
        "mixed, against PyTorch's faster precision": [
            min(x["pytorch ms"], x["pytorch-bfloat16 ms"]) / x["convolt-mixed ms"] for x in rows
        ],
    }
    figure = Figure((7, 0.42 * len(rows) + 1), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(rows))
    for shift, (label, ratios) in zip((-0.2, 0.2), series.items(), strict=True):
        bars = axes.barh(places + shift, ratios, 0.38, label=label)
        axes.bar_label(bars, fmt="%.1f×", padding=4, fontsize=8)
    axes.set_yticks(places, [row["network"] for row in rows])
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=1, linestyle=":")
    axes.set_xlabel("Training speed, relative to PyTorch (dotted)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(axis="y", length=0)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(target, dpi=110)
