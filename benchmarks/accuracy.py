"""Time to accuracy: the whole `convolt train` command, in turns with a PyTorch script.

    python -m benchmarks.accuracy --script recipes.py data/mnist data/flowers

The script is run as `python SCRIPT FOLDER NAME` for the data in FOLDER/NAME. Its last line must end
with the test accuracy, from 0 to 1, and the seconds that it took. Convolt's time is that of its
whole process, with empty caches of pictures and code.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks.peers import PEERS
from benchmarks.tables import Row, machine, publish


def output_of(*arguments: object, **variables: str) -> str:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | variables, text=True)


def convolt(
    data: Path, seed: int, options: Sequence[str] = (), **variables: str
) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.safetensors")
        run = partial(output_of, "-m", "convolt", CONVOLT_CACHE=folder, **variables)
        began = time.perf_counter()
        run("train", data, "-o", model, "--seed", seed, *options)
        seconds = time.perf_counter() - began
        return json.loads(run("evaluate", model, data, "--json"))["accuracy"], seconds


def pytorch(data: Path, script: Path) -> tuple[float, float]:
    printed = output_of(script, data.parent, data.name, **PEERS["pytorch"].environment)
    *_, accuracy, seconds = printed.split()
    return float(accuracy), float(seconds)


def compare(data: Path, script: Path | None, turns: int) -> Row:
    """Mean and lowest accuracies, and median times. Each turn of Convolt has another seed."""
    results: dict[str, list[tuple[float, float]]] = {}
    for seed in range(turns):
        results.setdefault("convolt", []).append(convolt(data, seed))
        if script:
            results.setdefault("pytorch", []).append(pytorch(data, script))
    row: Row = {"data": data.name}
    for name, runs in results.items():
        accuracies, seconds = zip(*runs, strict=True)
        row[f"{name} accuracy"] = f"{statistics.mean(accuracies):.2%}"
        row[f"{name} lowest"] = f"{min(accuracies):.2%}"
        row[f"{name} s"] = statistics.median(seconds)
    return row | ({"ratio": row["pytorch s"] / row["convolt s"]} if script else {})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", nargs="+", type=Path, help="data sets that have a test part")
    parser.add_argument("--script", type=Path, help="without it, only Convolt is timed")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    given = parser.parse_args()
    rows = (compare(data.absolute(), given.script, given.turns) for data in given.data)
    publish(machine(), rows, given.json)


if __name__ == "__main__":
    main()
