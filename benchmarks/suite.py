"""The defaults of `convolt train` on real data sets, in turns with a release and a PyTorch script.

    python -m benchmarks.suite SOURCES WORK --release CHECKOUT --script recipes.py --sets reported

SOURCES holds the public data that `suite_data.py` names. WORK gets the sets that are cut from it,
and `runs.jsonl` with a line for each run. What is already there is not run again.
Other options go to this code's `convolt train`.
"""

from __future__ import annotations

import argparse
import json
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import accuracy
from benchmarks.suite_data import SUITE
from benchmarks.tables import Row, machine, publish

Contestant = Callable[[Path, int], tuple[float, float]]
"""From a folder and a seed to the test accuracy and the seconds of training."""


def prepared(name: str, sources: Path, work: Path) -> Path:
    # The script tells small pictures by "cifar" in the folder's name.
    if not (folder := work / name).exists():
        SUITE[name].write(sources, unfinished := work / f"{name}.unfinished")
        unfinished.rename(folder)
    return folder


def runs(folder: Path, contestants: dict[str, Contestant], seeds: int, log: Path) -> list[Row]:
    lines = log.read_text().splitlines() if log.exists() else []
    done = {(x["data"], x["by"], x["seed"]): x for x in map(json.loads, lines)}
    wanted = [(folder.name, name, seed) for seed in range(seeds) for name in contestants]
    for key in wanted:
        if key not in done:
            values = *key, *contestants[key[1]](folder, key[2])
            done[key] = dict(zip(("data", "by", "seed", "accuracy", "s"), values, strict=True))
            with log.open("a") as file:
                print(json.dumps(done[key]), file=file)
    return [done[key] for key in wanted]


def table(
    folders: Iterator[Path], contestants: dict[str, Contestant], seeds: int, log: Path
) -> Iterator[Row]:
    """Errors are in percent. The last row has their means, and the sums of the seconds."""
    rows: list[Row] = []
    for folder in folders:
        found = runs(folder, contestants, seeds, log)
        row = {part: len(list(folder.glob(f"{part}/*/*"))) for part in ("train", "test")}
        for name in contestants:
            own = [run for run in found if run["by"] == name]
            row[f"{name} error"] = 100 - 100 * statistics.mean(run["accuracy"] for run in own)
            row[f"{name} s"] = statistics.median(run["s"] for run in own)
        rows.append(row)
        yield {"data": folder.name} | row
    totals = {key: sum(row[key] for row in rows) for key in rows[0]}
    yield {"data": "all"} | {k: x / len(rows) if "error" in k else x for k, x in totals.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sources", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--sets", nargs="+", choices=["tuned", "reported", *SUITE], default=SUITE)
    parser.add_argument("--release", type=Path, help="a checkout of another version")
    parser.add_argument("--script", type=Path, help="as for benchmarks.accuracy")
    parser.add_argument("--name", default="convolt", help="this code's, in the log; '' skips it")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--json", type=Path, help="also write the table to this file")
    given, options = parser.parse_known_args()

    contestants: dict[str, Contestant] = {}
    if given.name:
        contestants[given.name] = partial(accuracy.convolt, options=options)
    if given.release:
        contestants["release"] = partial(accuracy.convolt, PYTHONPATH=str(given.release / "src"))
    if given.script:
        contestants["pytorch"] = lambda folder, _: accuracy.pytorch(folder, given.script)
    (work := given.work.absolute()).mkdir(parents=True, exist_ok=True)
    folders = (
        prepared(name, given.sources, work)
        for name, entry in SUITE.items()
        if {name, "tuned" if entry.tuned else "reported"} & set(given.sets)
    )
    publish(machine(), table(folders, contestants, given.seeds, work / "runs.jsonl"), given.json)


if __name__ == "__main__":
    main()
