"""A folder for each class, with or without a folder for each part above them."""

from __future__ import annotations

import os
from collections import defaultdict
from pathlib import Path

import numpy as np

from convolt.data.files import is_picture, listing, walk
from convolt.data.pictures import PathLike
from convolt.data.source import WHOLE, Listing, Source, part_named
from convolt.findings import Finding, some


def has_pictures(folder: PathLike) -> bool:
    return any(map(is_picture, walk(folder)))


def is_wrapper(folder: str) -> bool:
    """Whether a lone folder only wraps the data, as unpacking an archive leaves it."""
    inner, files = listing(folder)
    if part_named(Path(folder).name):
        return any(part_named(Path(child).name) and _holds_classes(child) for child in inner)
    return len(inner) > 1 or not any(map(is_picture, files))


def read_folders(root: Path) -> Source | None:
    """None if the folders give no labels."""
    inner = listing(root)[0]
    filled = list(filter(has_pictures, inner))
    named = {folder: part for folder in filled if (part := part_named(Path(folder).name))}
    # A folder of pictures called "train" or "valid" is a class. A part holds class folders.
    parts = {folder: part for folder, part in named.items() if _holds_classes(folder)}
    findings: list[Finding] = []
    if not parts:
        # "train" and "test" are parts without labels; "steam train" and "toy train" are classes.
        kinds = list(named.values())
        if not filled or (len(set(kinds)) == len(filled) and "train" in kinds):
            return None
        whole = _read_classes([str(root)], findings)
        return Source(str(root), _parts_within_classes(root, whole), findings=findings)
    others = [folder for folder in filled if folder not in named]
    if others and len(set(parts.values())) == 1:
        raise ValueError(
            f"cannot tell whether {some(list(parts))} is a part or a class: it holds folders as a "
            f"part does, but stands beside {some(others)}. Give the part's own path, or flatten it"
        )
    if unused := [folder for folder in inner if folder not in parts]:
        findings.append(
            Finding("ignored", "Folders with no labelled pictures of a part, left out", unused)
        )
    grouped = defaultdict(list)
    for folder, part in parts.items():
        grouped[part].append(_unwrapped(folder))
    listings = {part: _read_classes(group, findings) for part, group in grouped.items()}
    return Source(str(root), listings, findings=findings)


def _parts_within_classes(root: Path, whole: Listing) -> dict[str, Listing]:
    """The other way round: `cats/train`, `cats/test`, `dogs/train` and so on."""
    rows = defaultdict(list)
    for row in range(len(whole.labels)):
        below = whole.name(row).removeprefix(str(root)).lstrip(os.sep)
        _, *between, _ = below.split(os.sep)  # noqa: PTH206  (a Path takes ten times as long)
        if not (part := between and part_named(between[0])):
            return {WHOLE: whole}
        rows[part].append(row)
    return {
        part: Listing(list(map(whole.name, own)), whole.labels[own], whole.origin)
        for part, own in rows.items()
    }


def _holds_classes(folder: str) -> bool:
    """Whether it has more pictures in folders than loose."""
    inner, files = listing(folder)
    nested = (name for child in inner for name in walk(child) if is_picture(name))
    loose = sum(map(is_picture, files))
    return any(count > loose for count, _ in enumerate(nested, 1))


def _unwrapped(folder: str) -> str:
    """`train/train`, where an archive was unpacked into a folder of its own name."""
    inner = listing(folder)[0]
    doubled = [Path(child).name for child in inner] == [Path(folder).name]
    return inner[0] if doubled and _holds_classes(inner[0]) else folder


def _read_classes(parents: list[str], findings: list[Finding]) -> Listing:
    pictures: list[str] = []
    labels: list[str] = []
    ignored: dict[str, list[str]] = defaultdict(list)
    for parent in parents:
        inner, files = listing(parent)
        ignored["Pictures in no class folder, left out"] += filter(is_picture, files)
        for folder in inner:
            before = len(pictures)
            for name in walk(folder, frozenset([str(Path(parent).resolve())])):
                if is_picture(name):
                    pictures.append(name)
                else:
                    ignored["Files that are not named like pictures"].append(name)
            labels += [Path(folder).name] * (len(pictures) - before)
            if len(pictures) == before:
                ignored["Folders with no pictures"].append(folder)
    findings += [Finding("ignored", summary, items) for summary, items in ignored.items() if items]
    return Listing(pictures, np.array(labels), parents[0])
