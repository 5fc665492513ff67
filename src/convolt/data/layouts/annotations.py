"""Boxes and polygons, as YOLO, Pascal VOC, LabelMe and COCO store them."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from convolt.data.layouts.masks import Partners
from convolt.data.layouts.names import file_name, stem
from convolt.data.layouts.tree import Folders, files_of
from convolt.data.masks.polygons import FAULTS, NAME_FILES, is_coco, yolo_names
from convolt.tasks import labels
from convolt.tasks.labels import Label
from convolt.tasks.targets import Annotations, Boxes, Outlines

_SAMPLE = 1000
_MOST_COCO_FILES = 20  # More in one folder are a file for each picture.
_YOLO_LINE = re.compile(r"\s*\d+(\s+[-+\d.eE]+){4,}\s*")


@dataclass
class Annotated:
    """Pictures with their annotations' files."""

    source: str
    files: dict[str, str] = field(default_factory=dict)
    classes: set[str] = field(default_factory=set)
    kind: type[Annotations] = Boxes
    used: list[str] = field(default_factory=list)

    def targets(self, pictures: list[str]) -> Annotations:
        files = np.array([self.files.get(picture, "") for picture in pictures])
        names: list[Label] = labels.classes_of(np.array(list(self.classes), str), ())
        return self.kind(files, names)


def find_annotations(photos: Folders, others: Folders) -> Annotated | None:
    """The format that covers most pictures. Classes come from up to 1,000 of its files."""
    partners = Partners(photos)
    found = [_coco(photos, others)]
    for suffix, (source, parse) in _SIDECARS.items():
        annotated = Annotated(source)
        for steps, files in others.items():
            if own := [file for file in files if file.lower().endswith(suffix)]:
                pairs = partners.of(steps, own).items()
                annotated.files |= {a: b for a, b in pairs if stem(b) in (stem(a), file_name(a))}
        files = list(annotated.files.values())
        sample, readable = files[:: len(files) // _SAMPLE + 1], 0
        for file in sample:
            with suppress(*FAULTS):  # A damaged file is named when its shapes are drawn.
                for name, outlined in parse(Path(file)):
                    annotated.classes.add(name)
                    annotated.kind = Outlines if outlined else annotated.kind
                readable += 1
        if 2 * readable <= len(sample):
            continue
        annotated.used = files
        found += [_with_yolo_names(annotated, others) if suffix == ".txt" else annotated]
    best = max(found, key=lambda annotated: len(annotated.files) if annotated.classes else 0)
    return best if best.classes and best.files else None


def _yolo(file: Path) -> Iterator[tuple[str, bool]]:
    for line in filter(str.strip, file.read_text("utf-8-sig").splitlines()):
        if not _YOLO_LINE.fullmatch(line):
            raise ValueError(line)
        yield line.split()[0], len(line.split()) > 6


def _voc(file: Path) -> Iterator[tuple[str, bool]]:
    for thing in ElementTree.parse(file).iterfind("object"):
        yield thing.findtext("name", ""), thing.find("polygon") is not None


def _labelme(file: Path) -> Iterator[tuple[str, bool]]:
    for shape in json.loads(file.read_bytes())["shapes"]:
        yield str(shape["label"]), shape.get("shape_type") != "rectangle"


_SIDECARS: dict[str, tuple[str, Callable[[Path], Iterator[tuple[str, bool]]]]] = {
    ".txt": ("YOLO files", _yolo),
    ".xml": ("Pascal VOC files", _voc),
    ".json": ("LabelMe files", _labelme),
}


def _with_yolo_names(annotated: Annotated, others: Folders) -> Annotated:
    for file in files_of(others) if annotated.classes else ():
        if file_name(file) in NAME_FILES:
            names = yolo_names(Path(file))
            with suppress(*FAULTS):
                annotated.classes = {str(names[int(number)]) for number in annotated.classes}
                annotated.used.append(file)
                break
    return annotated


def _coco(photos: Folders, others: Folders) -> Annotated:
    """A file names pictures in its own folder, or else anywhere."""
    annotated = Annotated("COCO files")
    everywhere: dict[str, str] = {}
    for steps, files in others.items():
        documents = [file for file in files if file.lower().endswith(".json")]
        for file in documents if len(documents) <= _MOST_COCO_FILES else ():
            try:
                if not is_coco(content := json.loads(Path(file).read_bytes())):
                    continue
                names = [re.split(r"[/\\]", image["file_name"])[-1] for image in content["images"]]
                annotated.classes |= {str(category["name"]) for category in content["categories"]}
                outlined = any(thing.get("segmentation") for thing in content["annotations"])
            except FAULTS:
                continue
            everywhere = everywhere or {file_name(photo): photo for photo in files_of(photos)}
            near = {file_name(photo): photo for photo in photos.get(steps, ())} or everywhere
            annotated.files |= {near[name]: file for name in names if name in near}
            annotated.kind = Outlines if outlined else annotated.kind
            annotated.used.append(file)
    return annotated
