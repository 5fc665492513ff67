"""Masks drawn from the shapes in COCO, YOLO, LabelMe and Pascal VOC files."""

from __future__ import annotations

import base64
import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from PIL import Image, ImageDraw

from convolt.data.masks.codes import Stored
from convolt.graph import Array
from convolt.tasks import labels
from convolt.tasks.targets import BACKGROUND

IGNORE = "__ignore__"
NAME_FILES = ("classes.txt", "obj.names", "_darknet.labels", "data.yaml", "dataset.yaml")
FAULTS = (OSError, ValueError, LookupError, TypeError, AttributeError, ElementTree.ParseError)
"""What reading a damaged or foreign file of annotations may raise."""
_STROKE = 10  # As LabelMe draws lines and points.
_FARTHEST = 2**24

Size = tuple[int, int]


class Outline(NamedTuple):
    label: str
    kind: str
    """One of LabelMe's types of shape, or "runs" for COCO's lengths of runs."""
    points: Any
    """x and y in turn, from the picture's corner; or the runs."""
    patch: str = ""
    """For the kind "mask": a PNG file in base 64."""


class Outliner:
    """Reads each picture's shapes, and numbers their classes. The background is 0."""

    def __init__(self) -> None:
        self.numbers = {BACKGROUND: 0, "_background_": 0, IGNORE: -1}
        self._cocos: dict[str, dict[str, tuple[Any, list[Outline]]]] = {}
        self._names: dict[Path, Any] = {}

    def outlines(self, file: str, picture: str, size: Size) -> list[Outline]:
        """No file at all means, as in YOLO, that the picture shows nothing."""
        found = list(self._read(Path(file), picture, size)) if file else []
        found = [one._replace(label=labels.plain(one.label)) for one in found]
        for outline in found:
            self.numbers.setdefault(outline.label, len(self.numbers))
        return found

    def drawn(self, outlines: Sequence[Outline], size: Size) -> Stored:
        """Later shapes cover earlier ones."""
        image = Image.new("I", size[::-1])
        for outline in outlines:
            _draw(image, outline, self.numbers[outline.label])
        return Stored(np.asarray(image))

    def _read(self, file: Path, picture: str, size: Size) -> Iterator[Outline]:
        if file.suffix.lower() == ".txt":
            return _yolo(file, size, self._yolo_names(file.absolute().parent))
        if file.suffix.lower() == ".xml":
            return _voc(file)
        if str(file) not in self._cocos:
            if not is_coco(content := json.loads(file.read_bytes())):
                _require_size(content.get("imageHeight"), content.get("imageWidth"), size)
                return _labelme(content)
            self._cocos[str(file)] = _coco(content)
        image, outlines = self._cocos[str(file)][Path(picture).name]
        _require_size(image.get("height"), image.get("width"), size)
        return iter(outlines)

    def _yolo_names(self, folder: Path) -> Any:
        if folder not in self._names:
            files = (one / name for one in [folder, *folder.parents[:2]] for name in NAME_FILES)
            self._names[folder] = next(filter(None, map(yolo_names, files)), None)
        return self._names[folder]


def is_coco(content: object) -> bool:
    return isinstance(content, dict) and {"images", "annotations", "categories"} <= content.keys()


def yolo_names(file: Path) -> Any:
    """What YOLO's numbers stand for: the lines of `classes.txt`, or the names in `data.yaml`."""
    import yaml  # type: ignore[import-untyped, unused-ignore]

    try:
        text = file.read_text("utf-8-sig")
        if file.suffix == ".yaml":
            return yaml.safe_load(text)["names"]
        return list(filter(None, map(labels.plain, text.splitlines())))
    except (*FAULTS, yaml.YAMLError):
        return None


def _require_size(height: Any, width: Any, size: Size) -> None:
    if height and width and (int(height), int(width)) != size:
        raise ValueError(
            f"it is for {height}×{width} pixels, and the picture has {size[0]}×{size[1]}"
        )


def _yolo(file: Path, size: Size, names: Any) -> Iterator[Outline]:
    for line in filter(str.strip, file.read_text("utf-8-sig").splitlines()):
        number, *shares = line.split()
        points, kind = np.array(shares[: len(shares) // 2 * 2], float).reshape(-1, 2), "polygon"
        if len(points) == 2:  # The centre and the size of a box.
            points, kind = points[0] + np.outer([-0.5, 0.5], points[1]), "rectangle"
        yield Outline(str(names[int(number)] if names else int(number)), kind, points * size[::-1])


def _voc(file: Path) -> Iterator[Outline]:
    for thing in ElementTree.parse(file).iterfind("object"):
        name = thing.findtext("name", "")
        if (polygon := thing.find("polygon")) is not None:
            corners = [x.text for x in polygon.iter() if re.fullmatch(r"[xy]\d*", x.tag)]
            yield Outline(name, "polygon", corners)
        else:
            box = [thing.findtext(f"bndbox/{end}") for end in ("xmin", "ymin", "xmax", "ymax")]
            yield Outline(name, "rectangle", box)


def _labelme(content: Any) -> Iterator[Outline]:
    for shape in content["shapes"]:
        kind = shape.get("shape_type") or "polygon"
        yield Outline(str(shape["label"]), kind, shape["points"], shape.get("mask") or "")


def _coco(content: Any) -> dict[str, tuple[Any, list[Outline]]]:
    """By file name. The order of things means nothing here, so small ones go on top."""
    names = {category["id"]: str(category["name"]) for category in content["categories"]}
    found: dict[Any, list[Outline]] = defaultdict(list)
    for thing in sorted(content["annotations"], key=lambda thing: -float(thing.get("area") or 0)):
        name, own, shapes = (
            names[thing["category_id"]],
            found[thing["image_id"]],
            thing.get("segmentation"),
        )
        if isinstance(shapes, dict):
            own.append(Outline(name, "runs", shapes["counts"]))
        elif shapes:
            own += [Outline(name, "polygon", points) for points in shapes]
        else:
            x, y, width, height = map(float, thing["bbox"])
            own.append(Outline(name, "rectangle", [x, y, x + width, y + height]))
    images = content["images"]
    return {re.split(r"[/\\]", x["file_name"])[-1]: (x, found[x["id"]]) for x in images}


def _draw(image: Image.Image, outline: Outline, number: int) -> None:
    pen, kind = ImageDraw.Draw(image), outline.kind
    if kind == "runs":
        pen.bitmap((0, 0), Image.fromarray(_from_runs(outline.points, *image.size)), number)
        return
    points = np.array(outline.points, float).reshape(-1, 2)
    if not (np.abs(points) < _FARTHEST).all():
        raise ValueError("a point lies far outside the picture")
    low, high = points.min(axis=0), points.max(axis=0)
    if kind in ("polygon", "oriented_rectangle"):
        _fill(pen, points, number)
    elif kind == "rectangle":
        _fill(pen, np.array([low, (high[0], low[1]), high, (low[0], high[1])]), number)
    elif kind in ("line", "linestrip"):
        pen.line(points.ravel().tolist(), number, _STROKE, "curve")
    elif kind == "circle":
        pen.circle(points[0].tolist(), min(math.dist(*points), sum(image.size)), number)
    elif kind in ("point", "points"):
        for point in points.tolist():
            pen.circle(point, _STROKE / 2, number)
    elif kind == "mask":
        patch = Image.open(io.BytesIO(base64.b64decode(outline.patch)), formats=["PNG"])
        pen.bitmap(low.astype(int).tolist(), Image.fromarray(np.asarray(patch) > 0), number)
    else:
        raise ValueError(f"it has a shape of the unknown type {kind!r}")


def _fill(pen: ImageDraw.ImageDraw, points: Array, number: int) -> None:
    """The pixels whose centres lie inside. Pillow's polygons would add half a pixel all round."""
    width, height = pen.im.size
    left, top = np.floor(points.min(axis=0)).clip(0, (width, height)).astype(int)
    right, bottom = np.ceil(points.max(axis=0)).clip(0, (width, height)).astype(int)
    (x0, y0), (x1, y1) = points.T, np.roll(points, 1, axis=0).T
    centres = np.arange(top, bottom)[:, None] + 0.5
    rows, edges = np.nonzero((y0 <= centres) != (y1 <= centres))
    slopes = (x1 - x0)[edges] / (y1 - y0)[edges]
    columns = np.ceil(x0[edges] + (centres[rows, 0] - y0[edges]) * slopes - 0.5).clip(left, right)
    crossings = np.zeros((bottom - top, right - left + 1), bool)
    np.logical_xor.at(crossings, (rows, columns.astype(int) - left), True)
    if (inside := np.logical_xor.accumulate(crossings, axis=1)).any():
        pen.bitmap((left, top), Image.fromarray(inside), number)


def _from_runs(runs: str | list[int], width: int, height: int) -> Array:
    """Runs of no and yes in turn, column by column."""
    lengths = _unpacked(runs) if isinstance(runs, str) else runs
    if sum(lengths) != width * height or min(lengths) < 0:
        raise ValueError("its runs do not cover the picture")
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(width, height).T


def _unpacked(text: str) -> list[int]:
    """A character has five bits of a signed number, and a sixth if more follow.

    From the fourth run on, the number is the difference from the run before last.
    """
    lengths: list[int] = []
    for word in re.findall("[P-o]*[0-O]", text):
        number = sum((ord(letter) - 48 & 31) << 5 * place for place, letter in enumerate(word))
        number -= (number >> 5 * len(word) - 1) << 5 * len(word)
        lengths.append(number + (lengths[-2] if len(lengths) > 2 else 0))
    return lengths
