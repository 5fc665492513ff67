"""NumPy's `.npz` archives, whose arrays are recognised by their names."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from convolt.data.layouts.arrays import Numbers, from_numbers, with_train_part
from convolt.data.layouts.names import part_named, words
from convolt.data.manifest import WHOLE, Manifest, ReadOptions
from convolt.findings import ignored, some
from convolt.graph import Array

_PICTURE_WORDS = {"x", "image", "images", "img", "imgs", "pictures", "data", "features", "inputs"}
_LABEL_WORDS = {"y", "label", "labels", "target", "targets"}
_NAME_KEYS = ("classes", "class_names", "label_names", "target_names")


def read_archives(location: Path, files: list[Path], options: ReadOptions) -> Manifest:
    """One archive with all the parts, or one for each, such as `train.npz` and `test.npz`."""
    chosen: dict[tuple[str, str], tuple[str, Array]] = {}
    keys: list[str] = []
    for file in files:
        own_keys, arrays = _load(file)
        keys += own_keys
        own_part = part_named(file.name) if len(files) > 1 else None
        for key, array in arrays.items():
            name, place = f"{file}:{key}", (part_named(key) or own_part or WHOLE, _role(key))
            if (other := chosen.setdefault(place, (name, array))[0]) != name:
                raise ValueError(f"{location} has two arrays of {place[1]}: {other} and {name}")
    parts, unlabelled, class_names = {}, [], []
    for (part, role), (name, array) in chosen.items():
        if role == "names":
            class_names = np.ravel(array).astype(str).tolist()
        elif role == "pictures" and (part, "labels") in chosen:
            groups = chosen.get((part, "groups"), (name, None))[1]
            parts[part] = Numbers(name, array, chosen[part, "labels"][1], groups)
        elif role == "pictures":
            unlabelled.append(name)
    if not parts:
        raise ValueError(
            f"{location} must hold pictures and labels, named like x and y or like x_train and "
            f"y_train, but holds {some(keys) or 'nothing'}"
        )
    manifest = from_numbers(str(location), with_train_part(location, parts), options, class_names)
    manifest.findings.extend(ignored("Arrays of pictures with no labels", unlabelled))
    manifest.findings.extend(ignored("Arrays not read", [key for key in keys if not _role(key)]))
    return manifest


def _load(path: Path) -> tuple[list[str], dict[str, Array]]:
    """The names of all its arrays, and those arrays that have a role."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return list(archive), {key: np.asarray(archive[key]) for key in archive if _role(key)}
    except Exception as error:  # The zip, zlib and NumPy readers each have errors of their own.
        raise ValueError(f"cannot read {path} as an .npz file: {error}") from error


def _role(key: str) -> str:
    if key.lower() in _NAME_KEYS:
        return "names"
    if {"group", "groups"}.intersection(words(key)):
        return "groups"
    if key == "arr_1" or _LABEL_WORDS.intersection(words(key)):
        return "labels"
    if key == "arr_0" or _PICTURE_WORDS.intersection(words(key)):
        return "pictures"
    return ""
