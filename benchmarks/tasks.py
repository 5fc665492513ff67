"""Masks, labels and numbers: the whole `convolt train` command, in turns with a PyTorch script.

    python -m benchmarks.tasks SOURCES FOLDER --script tasks.py

The data sets are made in FOLDER from the public ones in SOURCES, which docs/tasks.md lists. The
script is run as `python SCRIPT TASK DATA`, and its last line must end with the test score and the
seconds that it took. Convolt's time is that of its whole process, with empty caches of pictures and
code. Each result is kept in FOLDER/results.json, so a stopped run goes on where it was.
"""

from __future__ import annotations

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from benchmarks.peers import PEERS
from benchmarks.tables import Row, machine, publish

SCORES = {
    "segmentation": "mean_iou",
    "regression": "mean_absolute_error",
    "multilabel": "mean_average_precision",
}
_ROWS = 900
"""Of the larger tables."""
Rows = Iterator[tuple[Path, dict[str, object], str]]
"""Each picture, with its targets and its part."""


def camvid(sources: Path, folder: Path) -> None:
    """Twelve classes in street scenes. A third of the test frames are scored."""
    root = sources / "more/segnet/CamVid"
    for part, step in ("train", 1), ("test", 3):
        for picture in sorted((root / part).iterdir())[::step]:
            mask = Image.open(root / f"{part}annot" / picture.name)
            _pair(folder / part, picture, mask)


def blood_cells(sources: Path, folder: Path) -> None:
    """Nucleus and cytoplasm. A few stray values are rounded, since the script counts each."""
    for number, picture in enumerate(sorted((sources / "wbc/Dataset 2").glob("*.bmp"))):
        levels = np.rint(np.asarray(Image.open(picture.with_suffix(".png"))) / 128)
        mask = Image.fromarray((levels * 128).clip(0, 255).astype(np.uint8))
        _pair(folder / _part(number), picture, mask)


def nuclei_counts(sources: Path) -> Rows:
    for row in _read(sources / "nuclei-counts.csv"):
        yield sources / row["path"], {"nuclei": row["nuclei"]}, row["split"]


def blood_counts(sources: Path) -> Rows:
    for number, file in enumerate(sorted((sources / "bccd/BCCD/Annotations").iterdir())):
        counts = Counter(x.findtext("name") for x in ElementTree.parse(file).iterfind("object"))
        picture = file.parent.parent / "JPEGImages" / f"{file.stem}.jpg"
        yield picture, {name: counts[name] for name in ("RBC", "WBC", "Platelets")}, _part(number)


def retinas(sources: Path, columns: slice) -> Rows:
    """The left eyes alone, so that no patient is in both parts."""
    folder = sources / "ocular/data/preprocessed_images"
    patients = {row["ID"]: row for row in _read(sources / "ocular/full_df.csv")}
    rows = [row for row in patients.values() if (folder / row["Left-Fundus"]).exists()]
    for number, row in enumerate(_some(rows)):
        yield folder / row["Left-Fundus"], dict(list(row.items())[columns]), _part(number)


def posters(sources: Path) -> Rows:
    genres = ("Action", "Adventure", "Comedy", "Crime", "Documentary", "Drama", "Horror", "Romance")
    for number, row in enumerate(_some(_read(sources / "more/posters/train.csv"))):
        picture = sources / "more/posters/Images" / f"{row['Id']}.jpg"
        yield picture, {genre: row[genre] for genre in genres}, _part(number)


def _table(rows: Callable[[Path], Rows], sources: Path, path: Path) -> None:
    listed = [{"path": file, **targets, "split": part} for file, targets, part in rows(sources)]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, listed[0])
        writer.writeheader()
        writer.writerows(listed)


SETS: dict[str, tuple[str, Callable[[Path, Path], object]]] = {
    "nuclei": ("segmentation", lambda sources, folder: shutil.copytree(sources / "nuclei", folder)),
    "camvid": ("segmentation", camvid),
    "blood-cells": ("segmentation", blood_cells),
    "nuclei-counts.csv": ("regression", partial(_table, nuclei_counts)),
    "blood-counts.csv": ("regression", partial(_table, blood_counts)),
    "retina-ages.csv": ("regression", partial(_table, partial(retinas, columns=slice(1, 2)))),
    "retinas.csv": ("multilabel", partial(_table, partial(retinas, columns=slice(7, None)))),
    "posters.csv": ("multilabel", partial(_table, posters)),
}


def _pair(part: Path, picture: Path, mask: Image.Image) -> None:
    for name in ("images", "masks"):
        (part / name).mkdir(parents=True, exist_ok=True)
    shutil.copy(picture, part / "images")
    mask.save(part / "masks" / f"{picture.stem}.png")


def _read(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def _some(rows: list[dict[str, str]]) -> Iterable[dict[str, str]]:
    return (rows[row] for row in np.random.default_rng(0).permutation(len(rows))[:_ROWS])


def _part(number: int) -> str:
    return "train" if number % 3 else "test"


def _output(*arguments: object, **variables: str) -> str:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | variables, text=True)


def convolt(task: str, data: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        model, began = Path(folder, "model.safetensors"), time.perf_counter()
        _output("-m", "convolt", "train", data, "-o", model, "--task", task, CONVOLT_CACHE=folder)
        seconds = time.perf_counter() - began
        scores = _output("-m", "convolt", "evaluate", model, data, "--json", CONVOLT_CACHE=folder)
    return json.loads(scores)[SCORES[task]], seconds


def pytorch(script: Path, task: str, data: Path) -> tuple[float, float]:
    *_, score, seconds = _output(script, task, data, **PEERS["pytorch"].environment).split()
    return float(score), float(seconds)


def compare(data: Path, runners: dict[str, Callable[[str, Path], tuple[float, float]]]) -> Row:
    task, kept = SETS[data.name][0], data.with_name("results.json")
    row: Row = {"data": data.name, "score": SCORES[task]}
    for name, run in runners.items():
        results = json.loads(kept.read_bytes()) if kept.exists() else {}
        if (key := f"{data.name} {name}") not in results:
            results[key] = run(task, data)
            kept.write_text(json.dumps(results, indent=1))
        row[name], row[f"{name} s"] = f"{results[key][0]:.4f}", results[key][1]
    return row | ({"ratio": row["pytorch s"] / row["convolt s"]} if len(runners) > 1 else {})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sources", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--only", nargs="*", choices=SETS, default=SETS, help="none: only make them"
    )
    parser.add_argument("--script", type=Path, help="without it, only Convolt is timed")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    for name, (_, make) in SETS.items():
        if not (given.folder / name).exists():
            with tempfile.TemporaryDirectory(dir=given.folder) as unfinished:
                make(given.sources.absolute(), Path(unfinished, name))
                Path(unfinished, name).rename(given.folder / name)
    runners = {"convolt": convolt} | (
        {"pytorch": partial(pytorch, given.script)} if given.script else {}
    )
    if given.only:
        publish(machine(), (compare(given.folder / name, runners) for name in given.only), None)


if __name__ == "__main__":
    main()
