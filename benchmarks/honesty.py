"""Whether the printed validation score is that on new groups, when the groups' names are hidden.

    python -m benchmarks.honesty data/ultrasound data/flowers --seeds 5
    python -m benchmarks.honesty data/ultrasound data/flowers --seeds 30 --head

A folder is CLASS/GROUP/PICTURE, or CLASS/PICTURE where pictures are independent. Each seed sets a
third of the groups aside as new. The rest is split once by Convolt, which sees no names, and once
at random. A model is trained on each split by `convolt train`; with --head it is only a ridge
regression on MobileNetV3's features. --cost times the grouping instead, on any DATA.
"""

from __future__ import annotations

import argparse
import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import convolt
from benchmarks.accuracy import output_of
from benchmarks.tables import Row, machine, publish
from convolt.data import load_dataset, picture_files, read_pictures, split
from convolt.data.copies import duplicate_findings
from convolt.data.fingerprints import Fingerprints
from convolt.data.splits import folds, hold_out
from convolt.graph import Array

Scores = tuple[float, float]
"""The accuracy on the validation part, and that on the new groups."""


class Pictures:
    def __init__(self, folder: Path) -> None:
        self.paths = [Path(path) for path in picture_files(folder)]
        places = [path.relative_to(folder).parts for path in self.paths]
        self.labels = np.unique([place[0] for place in places], return_inverse=True)[1]
        self.groups = np.unique(["/".join(place[:2]) for place in places], return_inverse=True)[1]

    def trials(self, seeds: int) -> Iterator[tuple[int, Array, Array, Array]]:
        """Each seed with the known rows, a random tenth of them, and the new rows."""
        for seed in range(seeds):
            new = folds(self.groups, self.labels, 3, seed // 3)[seed % 3]
            known = np.random.default_rng(seed).permutation(
                np.delete(np.arange(len(self.paths)), new)
            )
            yield seed, known, known[hold_out(known, self.labels[known], 0.1, seed)[1]], new

    def copy(self, rows: Array, folder: Path) -> None:
        """Into class folders, under names that say nothing."""
        for number, row in enumerate(rows):
            (inner := folder / str(self.labels[row])).mkdir(parents=True, exist_ok=True)
            shutil.copy(self.paths[row], inner / f"{number}{self.paths[row].suffix}")


def recipe(data: Pictures, seeds: int, options: list[str]) -> Iterator[tuple[Scores, Scores]]:
    def run(parts: dict[str, Array], new: Array, seed: int) -> Scores:
        with tempfile.TemporaryDirectory() as name:
            folder, model = Path(name), Path(name, "model.safetensors")
            for part, rows in parts.items():
                data.copy(rows, folder / "known" / part)
            data.copy(new, folder / "new")
            command = "-m", "convolt", "train", folder / "known", "-o", model, "--seed", seed
            printed = json.loads(output_of(*command, "--json", *options))["validation"]
            scored = output_of("-m", "convolt", "evaluate", model, folder / "new", "--json")
        return printed["accuracy"], json.loads(scored)["accuracy"]

    for seed, known, held, new in data.trials(seeds):
        at_random = {"train": known[~np.isin(known, held)], "validation": held}
        yield run({"": known}, new, seed), run(at_random, new, seed)


def head(data: Pictures, seeds: int) -> Iterator[tuple[Scores, Scores]]:
    shape = convolt.read_image(data.paths[0]).shape
    small = max(shape[:2]) <= 64
    pixels = read_pictures(data.paths, (*shape[:2], 3) if small else (160, 160, 3))
    side = 64 if small else 160
    network = convolt.pretrained("mobilenetv3_large_100", input_shape=(side, side, 3))
    features = network.embed(read_pictures(data.paths, (side, side, 3)))
    features -= features.mean(axis=0)
    features /= np.sqrt(np.mean(np.sum(features**2, axis=1)))
    features = np.column_stack([features, np.ones(len(features))])
    targets = np.eye(data.labels.max() + 1)[data.labels]

    def run(known: Array, held: Array, new: Array) -> Scores:
        x, y = features[rows := np.setdiff1d(known, held)], targets[rows]
        weights = np.linalg.solve(x.T @ x + np.eye(x.shape[1]) / 2, x.T @ y)
        right = (features @ weights).argmax(axis=1) == data.labels
        return right[held].mean(), right[new].mean()

    for seed, known, held, new in data.trials(seeds):
        grouped = known[split(pixels[known], data.labels[known], 0.1, seed)[1]]
        yield run(known, grouped, new), run(known, held, new)


def honesty(folder: Path, seeds: int, linear: bool, options: list[str]) -> Row:
    """Mean accuracies, and the mean of printed less new with its standard error, in points."""
    data = Pictures(folder)
    scores = 100 * np.array(list(head(data, seeds) if linear else recipe(data, seeds, options)))
    row: Row = {"data": folder.name, "pictures": len(data.paths), "groups": len(set(data.groups))}
    for name, (printed, new) in zip(("convolt", "random"), scores.transpose(1, 2, 0), strict=True):
        gaps = printed - new
        row[f"{name} printed"], row[f"{name} new"] = f"{printed.mean():.1f}", f"{new.mean():.1f}"
        row[f"{name} gap"] = f"{gaps.mean():+.1f} ± {gaps.std(ddof=1) / seeds**0.5:.1f}"
    return row


def cost(folder: Path) -> Row:
    """Seconds to split the training part, to compare the parts, and to take fingerprints."""
    data = load_dataset(folder, validation=0)
    parts = {part.name: part.pictures for part in data.parts}
    names = [name for part in data.parts for name in part.names]
    row: Row = {"data": folder.name, "pictures": len(data.train)}
    for name, job in {
        "split": lambda: split(data.train.pictures, data.train.labels, 0.1),
        "parts": lambda: duplicate_findings(parts, names),
        "fingerprints": lambda: Fingerprints.of(data.train.pictures),
    }.items():
        began, used = time.perf_counter(), time.process_time()
        job()
        row[f"{name} s"] = time.perf_counter() - began
        row[f"{name} processor s"] = time.process_time() - used
    return row


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="Other options go to `convolt train`.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--head", action="store_true")
    parser.add_argument("--cost", action="store_true")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    given, options = parser.parse_known_args()
    rows = (
        cost(folder) if given.cost else honesty(folder, given.seeds, given.head, options)
        for folder in map(Path.absolute, given.data)
    )
    publish(machine(), rows, given.json)


if __name__ == "__main__":
    main()
