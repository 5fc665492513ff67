"""The files below a folder, and the part and the levels that each folder's path gives."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import TypeAlias

from convolt.data.files import is_picture, walk
from convolt.data.layouts.names import folder_of, is_storage, part_named, subject, words

Steps: TypeAlias = tuple[str, ...]
"""The names of the folders on the way down from a root."""
Folders: TypeAlias = Mapping[Steps, list[str]]
"""Files by the folder that holds them."""

NEARLY_ALL = 0.9


@dataclass
class Tree:
    root: Path
    pictures: dict[Steps, list[str]] = field(default_factory=dict)
    others: dict[Steps, list[str]] = field(default_factory=dict)
    empty: list[str] = field(default_factory=list)
    """Folders with nothing in them."""

    @classmethod
    def of(cls, root: Path) -> Tree:
        tree, start = cls(root), len(os.path.join(root, ""))  # noqa: PTH118
        for folder, files in walk(root):
            steps = tuple(filter(None, folder[start:].split(os.sep)))  # noqa: PTH206
            if tree.empty and folder.startswith(tree.empty[-1] + os.sep):
                tree.empty.pop()
            if steps and not files:
                tree.empty.append(folder)
            for file in files:
                kept = tree.pictures if is_picture(file) else tree.others
                kept.setdefault(steps, []).append(file)
        return tree


def files_of(folders: Folders) -> list[str]:
    return [file for files in folders.values() for file in files]


def by_folder(files: Iterable[str]) -> Folders:
    """The files by their steps down from the folder that they all share."""
    held = defaultdict(list)
    for file in files:
        held[folder_of(file)].append(file)
    paths = [Path(folder).parts for folder in held]
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))))
    return {path[shared:]: own for path, own in zip(paths, held.values(), strict=True)}


@dataclass(frozen=True)
class Place:
    """What a folder's path says of its pictures."""

    pictures: list[str] = field(default_factory=list)
    part: str = ""
    levels: Steps = ()
    """The names that are left without parts and wrappers: classes or groups."""
    above_part: int = 0
    """How many of the levels lie above the part's folder."""
    doubt: str = ""
    """A folder on the way that could be a part as well as a class."""


def places(folders: Folders) -> list[Place]:
    found = list(_arrange(folders, 0, Place(), inner_parts=True))
    parted = sum(len(place.pictures) for place in found if place.part)
    everything = sum(len(place.pictures) for place in found if place.part or place.levels)
    if any(place.above_part for place in found) and parted < NEARLY_ALL * everything:
        return list(_arrange(folders, 0, Place(), inner_parts=False))  # `rail/train`, `road/bus`
    return found


def _arrange(folders: Folders, depth: int, place: Place, *, inner_parts: bool) -> Iterator[Place]:
    children: dict[str, dict[Steps, list[str]]] = defaultdict(dict)
    for steps, files in folders.items():
        if len(steps) == depth:
            yield replace(place, pictures=files)
        else:
            children[steps[depth]][steps] = files
    if not children:
        return
    sizes = {name: sum(map(len, own.values())) for name, own in children.items()}
    inner = {
        name: {steps[depth + 1] for steps in own if len(steps) > depth + 1}
        for name, own in children.items()
    }
    parts, doubtful = _parts(sizes, inner) if inner_parts or not place.levels else ({}, "")
    if place.part and (len(parts) < len(sizes) or len(parts) < 2):  # `train/train` is a class.
        parts, doubtful = {}, ""
    rest = {name: size for name, size in sizes.items() if name not in parts}
    stored = sum(size for name, size in rest.items() if is_storage(name))
    storage = stored >= NEARLY_ALL * sum(rest.values())
    parent = next(iter(folders))[depth - 1] if depth else ""
    for name, own in children.items():
        outermost = not place.part and not place.levels and inner[name]
        wrapper = len(sizes) == 1 and (name == parent or outermost)
        if name in parts:
            below = replace(place, part=parts[name], above_part=len(place.levels))
        elif storage and not is_storage(name):  # Such as `docs` beside `images`.
            yield from (replace(place, pictures=files) for files in own.values())
            continue
        elif storage or wrapper:
            below = place
        else:
            doubt = name if name == doubtful and not place.levels else place.doubt
            below = replace(place, levels=(*place.levels, name), doubt=doubt)
        yield from _arrange(own, depth + 1, below, inner_parts=inner_parts)


def _parts(sizes: dict[str, int], inner: dict[str, set[str]]) -> tuple[dict[str, str], str]:
    """The parts among some folders that stand side by side, and one that may be a part.

    `seg_train` and `seg_test` are parts, `steam_train` and `toy_train` are not, and nor is a
    `train` of pictures beside `bus` and `car`.
    """
    families: dict[Steps, dict[str, str]] = defaultdict(dict)
    for name in sizes:
        if part := part_named(name):
            families[subject(name)][name] = part
    parts = {
        name: part
        for family in families.values()
        if len(set(family.values())) > 1
        for name, part in family.items()
    }
    plain = families.get((), {})
    if parts or not plain:
        return parts | plain, ""
    others = {name for name in sizes if name not in plain and not is_storage(name)}
    name, total = next(iter(plain)), sum(sizes.values())
    minor = sum(sizes[other] for other in others) <= (1 - NEARLY_ALL) * total
    if not others or len(words(name)) > 1 or (inner[name] and (minor or inner[name] <= others)):
        return plain, ""
    return {}, name if inner[name] else ""
