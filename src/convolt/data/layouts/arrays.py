"""Pictures that are numbers already: arrays from Python, or from one of the file formats."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from convolt.data.manifest import PARTS, WHOLE, Manifest, ReadOptions, Samples
from convolt.data.masks.census import with_masks
from convolt.errors import invalid
from convolt.graph import Array
from convolt.tasks import evidence
from convolt.tasks.targets import Labels, Targets


class Numbers(NamedTuple):
    """One part, unchecked."""

    origin: str
    pictures: ArrayLike
    labels: ArrayLike
    groups: ArrayLike | None = None
    files: list[str] | None = None
    """If `pictures` are paths. Those that a file of arrays holds are never followed."""


def from_arrays(
    x: ArrayLike,
    y: ArrayLike,
    *,
    validation: tuple[ArrayLike, ArrayLike] | None = None,
    test: tuple[ArrayLike, ArrayLike] | None = None,
    groups: ArrayLike | None = None,
    task: str | None = None,
    white: int | None = None,
    masks: str | None = None,
    unlabelled: str | int | None = None,
) -> Manifest:
    """A data set of pictures, or their paths, and targets. `groups` names the group of each x."""
    given = {"validation": validation, "test": test}
    parts = {name: Numbers(name, *pair) for name, pair in given.items() if pair is not None}
    parts = {"train" if parts else WHOLE: Numbers("x", x, y, groups)} | parts
    parts = {name: x._replace(files=paths_of(x.pictures)) for name, x in parts.items()}
    options = ReadOptions(task=task, white=white, group=None if groups is None else "groups")
    options = replace(options, masks=masks, unlabelled=unlabelled)
    return with_masks(replace(from_numbers("the data", parts, options), options=options))


def paths_of(x: object) -> list[str] | None:
    """`x` as text, if it is a list, an array or a table's column of paths."""
    if isinstance(x, list | tuple):
        x = x if x and isinstance(x[0], str | os.PathLike) else ()
    elif getattr(x, "ndim", 0) != 1:
        return None
    items = np.asarray(x, object).tolist()
    are_paths = [isinstance(item, str | os.PathLike) for item in items]
    if any(are_paths) and not all(are_paths):
        row = are_paths.index(False)
        raise invalid(f"picture {row}", items[row], "a path, as the others are")
    return [str(Path(item).expanduser()) for item in items] if any(are_paths) else None


def from_numbers(
    location: str,
    parts: Mapping[str, Numbers],
    options: ReadOptions,
    class_names: Sequence[str] = (),
    source: str = "an array",
) -> Manifest:
    """Check each part. The training part decides what kind the targets are."""
    if len(set(class_names)) < len(class_names):
        raise ValueError(f"two classes of {location} have the same name")
    kind, samples = options.kind, {}
    for name in sorted(parts, key=PARTS.index):
        part, pictures = parts[name], parts[name].files or _pictures(parts[name])
        own = kind or (Labels if class_names and np.ndim(part.labels) == 1 else None)
        targets = evidence.of_array(part.origin, part.labels, len(pictures), own)
        kind, groups = type(targets), _groups(part, len(pictures))
        samples[name] = Samples(pictures, _named(part, targets, class_names), groups, part.origin)
    grouped = any(part.groups is not None for part in parts.values())
    return Manifest(location, samples, source, "the given names" * grouped)


def with_train_part(location: Path, parts: dict[str, Numbers]) -> dict[str, Numbers]:
    """Beside named parts, what has no name is for training."""
    if WHOLE not in parts or len(parts) == 1:
        return parts
    if "train" in parts:
        raise ValueError(f"cannot tell which part of {location} {parts[WHOLE].origin} belongs to")
    return {"train" if name == WHOLE else name: part for name, part in parts.items()}


def square_shape(values: int) -> tuple[int, int, int] | None:
    """The shape of a square grey or colour picture with this many values."""
    for channels in (1, 3):
        side = math.isqrt(values // channels)
        if side > 1 and side * side * channels == values:
            return side, side, channels
    return None


def _pictures(part: Numbers) -> Array:
    """As (count, height, width, channels)."""
    if isinstance(part.pictures, list | tuple) and len(set(map(np.shape, part.pictures))) > 1:
        raise ValueError(f"the pictures of {part.origin} differ in size: give them as files")
    x = np.asarray(part.pictures)
    if x.dtype.kind not in "buif" or x.ndim not in (2, 3, 4) or not x.size:
        raise ValueError(
            f"{part.origin} must hold pictures as numbers of shape (count, height, width) or "
            f"(count, height, width, channels), not {x.dtype} {x.shape}"
        )
    if x.ndim == 2:
        return _unflattened(part.origin, x)
    if x.ndim == 3:
        return x[..., None]
    channels_first = x.shape[1] in (1, 3) and x.shape[3] > 4
    return x.transpose(0, 2, 3, 1) if channels_first else x


def _unflattened(origin: str, rows: Array) -> Array:
    shape = square_shape(rows.shape[1])
    if not shape:
        raise ValueError(f"{origin} has rows of {rows.shape[1]} pixels, which make no square")
    interleaved = rows.reshape(-1, *shape)
    planar = rows.reshape(-1, shape[2], *shape[:2]).transpose(0, 2, 3, 1)

    def roughness(pictures: Array) -> float:
        sample = pictures[:100].astype(np.float32)
        return sum(float(np.abs(np.diff(sample, axis=axis)).mean()) for axis in (1, 2))

    # Both orders of colours are common. In the right one, neighbouring pixels are alike.
    return planar if roughness(planar) < 0.9 * roughness(interleaved) else interleaved


def _named(part: Numbers, targets: Targets, names: Sequence[str]) -> Targets:
    values = targets.values
    if not names or values.dtype.kind == "U" or targets.per_pixel:
        return targets
    if values.ndim == 2:
        return replace(targets, names=names) if len(names) == values.shape[1] else targets
    if len(beyond := values[(values < 0) | (values >= len(names))]):
        raise ValueError(
            f"{part.origin} has the label {beyond[0]}, and only {len(names)} class names"
        )
    return replace(targets, names=names)


def _groups(part: Numbers, count: int) -> Array | None:
    if part.groups is None:
        return None
    if np.shape(part.groups) != (count,):
        raise invalid("the groups' shape", np.shape(part.groups), f"({count},)")
    names = np.asarray(part.groups).tolist()
    return np.array(["" if name is None or name != name else str(name) for name in names])
