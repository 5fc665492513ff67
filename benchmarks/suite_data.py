"""The suite's data sets: where each comes from, and how it is cut into a training and a test part.

Each source is a folder of one name under SOURCES, laid out as its authors published it.
docs/recipes.md lists them with their credits.
"""

from __future__ import annotations

import csv
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from convolt.data.splits import folds

_FRAMES_A_VIDEO = 6


class Sample(NamedTuple):
    picture: Path | Image.Image
    label: str
    group: str
    """Pictures of one group are never on both sides. "train" and "test" are the source's parts."""


Reader = Callable[[Path], Iterator[Sample]]


def named(pattern: str, label: str, group: str = "(.*)") -> Reader:
    """Files whose label and group are in their paths, where these expressions capture them."""

    def read(root: Path) -> Iterator[Sample]:
        for path in sorted(root.glob(pattern)):
            name = path.relative_to(root).as_posix()
            yield Sample(path, *("-".join(re.search(x, name).groups()) for x in (label, group)))

    return read


def _rows(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8") as file:
        return list(csv.reader(file))[1:]


def _blood_cells(root: Path) -> Iterator[Sample]:
    for number in (1, 2):
        for name, label in _rows(root / f"wbc/Class Labels of Dataset {number}.csv"):
            if label != "5":  # There are only four basophils.
                yield Sample(
                    path := root / f"wbc/Dataset {number}/{name:0>3}.bmp", label, str(path)
                )


def _solar_cells(root: Path) -> Iterator[Sample]:
    """Modules are not named, but their cells are numbered in a row: 60 are about one module."""
    folder = root / "more/elpv/src/elpv_dataset/data"
    for row, line in enumerate((folder / "labels.csv").read_text().splitlines()):
        name, doubt, _ = line.split()
        if float(doubt) in (0, 1):
            yield Sample(folder / name, "defect" if float(doubt) else "sound", str(row // 60))


def _tiles(root: Path) -> Iterator[Sample]:
    """In the order of their numbers, each tile has a run of rising exposures."""
    for folder in sorted(root.glob("tiles/MT_*")):
        paths = sorted(folder.glob("Imgs/*.jpg"), key=lambda path: int(path.stem.split("_")[2]))
        tiles = np.cumsum(np.diff([int(path.name[3]) for path in paths], prepend=9) <= 0)
        for path, tile in zip(paths, tiles, strict=True):
            yield Sample(path, folder.name, f"{folder.name} {tile}")


def _lungs(root: Path) -> Iterator[Sample]:
    import cv2

    for path in sorted((root / "ultrasound/data/pocus_videos/convex").iterdir()):
        video, frames = cv2.VideoCapture(str(path)), []
        while len(frames) < 60 and (frame := video.read()[1]) is not None:
            frames.append(frame)
        if frames and (label := path.name[:3].lower()) != "vir":
            for place in np.linspace(0, len(frames) - 1, _FRAMES_A_VIDEO).astype(int):
                yield Sample(Image.fromarray(frames[place][..., ::-1]), label, path.name)


def _commutators(root: Path) -> Iterator[Sample]:
    """Each part was photographed eight times."""
    for path in sorted(root.glob("kolektor/Datasets/images/*/*.jpg")):
        outline = path.parents[2] / "labels" / path.parent.name / f"{path.stem}.txt"
        yield Sample(path, "crack" if outline.stat().st_size else "sound", str(int(path.stem) // 8))


def _eggs(root: Path) -> Iterator[Sample]:
    """Copies share the name before "_jpg", and one egg's photos mostly share the minute."""
    for table in sorted(root.glob("eggs/*/_classes.csv")):
        for name, *marks in _rows(table):
            if sum(marks := list(map(int, marks))) == 1:
                group = re.sub(r"(\d{8}_\d{4})\d\d", r"\1", name.partition("_jpg")[0])
                yield Sample(table.parent / name, str(marks.index(1)), group)


def _retinas(root: Path) -> Iterator[Sample]:
    kinds = {"normal fundus", "cataract", "glaucoma", "pathological myopia"}
    for patient, _, _, left, right, *findings in _rows(root / "ocular/full_df.csv"):
        for name, finding in zip((left, right), findings, strict=False):
            path = root / "ocular/data/preprocessed_images" / name
            if finding in kinds and path.exists():
                yield Sample(path, finding, patient)


@dataclass(frozen=True)
class Entry:
    read: Reader
    train: int
    test: int
    """With `train`, the most pictures of a class in each part."""
    tuned: bool = False
    """Whether its scores had a say in the recipes."""
    draw: int = 0

    def write(self, root: Path, folder: Path) -> None:
        """As PART/CLASS/NUMBER.jpg, so that no name tells of a group."""
        pictures, labels, groups = zip(*self.read(root), strict=True)
        classes, groups = np.array(labels), np.array(groups)
        tested = groups == "test"
        if not tested.any():
            tested[np.concatenate(folds(groups, classes, 5)[:2])] = True
        order = np.random.default_rng(self.draw).permutation(len(classes))
        for part, inside, most in ("train", ~tested, self.train), ("test", tested, self.test):
            for label in np.unique(classes):
                (inner := folder / part / label).mkdir(parents=True)
                for number, row in enumerate(order[(inside & (classes == label))[order]][:most]):
                    _write(pictures[row], inner / f"{number}.jpg")


def _write(picture: Path | Image.Image, path: Path) -> None:
    if isinstance(picture, Path) and picture.suffix.lower() in (".jpg", ".jpeg"):
        shutil.copyfile(picture, path)
    else:
        (Image.open(picture) if isinstance(picture, Path) else picture).save(path, quality=95)


_FOLDER, _PART = r"([^/]+)/[^/]+$", "/(train|test)/"
_flowers = named("flowers/*/*/*.jpg", _FOLDER, _PART)
_objects = named("eth80/*/*/*.png", r"/([a-z]+)\d+-", r"/([a-z]+\d+)-")
_signs = named("signs/Dataset/*/*.JPG", _FOLDER, r"IMG_(\d{3})")
_cifar = named("cifar10-jpeg/*/*/*.jpg", _FOLDER, _PART)

SUITE = {
    **{f"flowers-10{x}": Entry(_flowers, 10, 100, True, draw) for draw, x in enumerate("abc")},
    "flowers": Entry(_flowers, 200, 100, tuned=True),
    "tiles": Entry(_tiles, 150, 100, tuned=True),
    "solar-cells": Entry(_solar_cells, 150, 150, tuned=True),
    "lungs": Entry(_lungs, 120, 100, tuned=True),
    "blood-cells": Entry(_blood_cells, 25, 60, tuned=True),
    "hand-signs": Entry(_signs, 20, 25, tuned=True),
    "cifar-50": Entry(_cifar, 50, 50, tuned=True),
    "steel-10": Entry(named("neu/IMAGES/*.jpg", r"/([^/]+)_\d+\."), 10, 50),
    "metal": Entry(named("metal/data/*/*.jpeg", _FOLDER), 60, 40),
    "commutators": Entry(_commutators, 250, 150),
    "pills": Entry(named("pills/*/*.png", _FOLDER), 100, 100),
    "fabric": Entry(named("fabric/data/images/*/*.jpg", _FOLDER, r"([^/]+/\d+)[^/]*$"), 100, 120),
    "eggs": Entry(_eggs, 80, 70),
    "retinas": Entry(_retinas, 100, 75),
    "objects-10": Entry(_objects, 10, 40),
    "groceries-10": Entry(named("grocery/dataset/t*/**/*.jpg", _FOLDER, _PART), 10, 6),
}
