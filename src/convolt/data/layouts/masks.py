"""Telling masks from pictures, and finding the picture that a mask or an annotation is of."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from convolt.data.layouts.names import (
    MASK_WORDS,
    STORAGE_WORDS,
    file_name,
    folder_of,
    holds_pictures,
    is_storage,
    says,
    stem,
    words,
)
from convolt.data.layouts.tree import Folders, Steps, files_of
from convolt.data.pictures import read_image

Key: TypeAlias = Callable[[str], str]
Index: TypeAlias = dict[str, list[str]]
"""Files by their key."""

_MARK = re.compile(
    rf"[\s._-]+({'|'.join(MASK_WORDS)})(?:[\s._-]*\d{{1,2}})?$|^({'|'.join(MASK_WORDS)})[\s._-]+",
    re.IGNORECASE,
)
_HOLDER_WORDS = {*MASK_WORDS, *STORAGE_WORDS, "ground", "class", "object"}
_LOOKED_AT = 5
_MASK_COLOURS = 16


@dataclass(frozen=True)
class Separated:
    photos: Folders
    masks: dict[str, str]
    """The mask of each photo that has one."""
    mask_files: list[str]


def separate(folders: Folders) -> Separated:
    """Masks lie in folders named for them, or beside their photos."""
    masks, mask_folders = _in_folders(folders)
    photos = {steps: files for steps, files in folders.items() if steps not in mask_folders}
    pairs = [pair for files in photos.values() for pair in _namesakes(files)]
    near = _confirmed(pairs)
    if files := {mask for _, mask in near}:
        photos = {at: [file for file in own if file not in files] for at, own in photos.items()}
    mask_files = [file for steps in mask_folders for file in folders[steps]] + sorted(files)
    return Separated(photos, dict(reversed(near)) | masks, mask_files)


def without_masks(files: list[str]) -> list[str]:
    """The photos among the pictures of one folder."""
    return separate({(): files}).photos[()]


def _in_folders(folders: Folders) -> tuple[dict[str, str], dict[Steps, None]]:
    """The masks in folders such as `masks` or `gt`, and those folders."""
    named: dict[Steps, list[Steps]] = defaultdict(list)
    for steps in folders:
        named[
            tuple(word for step in steps if says(step, MASK_WORDS) for word in words(step))
        ].append(steps)
    partners = Partners({steps: folders[steps] for steps in named.pop((), ())})
    masks: dict[str, str] = {}
    found: dict[Steps, None] = {}
    for alike in named.values():
        paired = {steps: partners.of(steps, folders[steps]) for steps in alike}
        paired = {steps: pairs for steps, pairs in paired.items() if pairs}
        pairs = {photo: mask for own in paired.values() for photo, mask in own.items()}
        # A class may well be called "mask". Then what the pictures show decides.
        stored = pairs and all(home(steps) in partners.stored_homes for steps in paired)
        files = [file for steps in alike for file in folders[steps]]
        photos = list(pairs) or files_of(partners.photos)
        if stored or (photos and _are_masks(files) and not _are_masks(photos)):
            masks = pairs | masks
            found |= dict.fromkeys(alike)
    return masks, found


def _namesakes(files: list[str]) -> Iterator[tuple[str, str]]:
    """Pairs that may be a photo and its mask: `7.jpg` with `7.png` or `7_mask.png`."""
    stems = list(map(stem, files))
    if len(set(stems)) == len(stems) and not _any_marked(stems):
        return
    alike = defaultdict(list)
    for file, name in zip(files, stems, strict=True):
        alike[_MARK.sub("", name)].append(file)
    for name, own in alike.items():
        yield from ((a, b) for a in own if stem(a) == name for b in own if a != b)


def _confirmed(pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """A look at a few pairs settles all those whose names end alike."""
    kinds = defaultdict(list)
    for photo, mask in pairs:
        kinds[_ending(photo, stem(photo)), _ending(mask, stem(photo))].append((photo, mask))
    confirmed = []
    for own in kinds.values():
        photos, masks = map(list, zip(*own, strict=True))
        marked = stem(photos[0]) != stem(masks[0])
        if _are_masks(masks) and (marked or not _are_masks(photos)):
            confirmed += own
    return confirmed


def home(steps: Steps) -> Steps:
    """A folder's path without the words for what it holds: `train/masks` is `train_images`."""

    def rest(step: str) -> str:
        if not says(step, MASK_WORDS | STORAGE_WORDS):
            return step.lower()
        return " ".join(word for word in words(step) if word not in _HOLDER_WORDS)

    return tuple(filter(None, map(rest, steps)))


@dataclass(frozen=True)
class Partners:
    """Finds photos by the names of the files that go with them."""

    photos: Folders

    def of(self, steps: Steps, files: list[str]) -> dict[str, str]:
        """Each photo that one of this folder's files is named for, with that file."""
        own = self._homes.get(home(steps), [])
        if len(own) == 1 and len(files) > 1 and len(self._homes) > 1:  # A mask for each object.
            return {own[0]: folder_of(files[0])}
        for index, key in self._indexes(steps):
            found = {file: index.get(key(file), ()) for file in files}
            pairs = {photos[0]: file for file, photos in found.items() if len(photos) == 1}
            if 2 * len(pairs) >= min(len(files), len(own) or len(files)):
                return pairs
        return {own[0]: files[0]} if len(own) == len(files) == 1 else {}

    @cached_property
    def stored_homes(self) -> set[Steps]:
        """Where a folder of masks would have one named for pictures beside it."""
        return {home(steps) for steps in self.photos if any(map(holds_pictures, steps))}

    def _indexes(self, steps: Steps) -> Iterator[tuple[Index, Key]]:
        """The nearest photos first, and the plainest likeness of names."""
        if own := self._homes.get(home(steps)):
            for key in (stem, _unmarked, _number):
                yield _index(own, key), key
        if steps and steps[-1] in self._by_last_step:
            yield self._by_last_step[steps[-1]], _unmarked
        yield from self._everywhere

    @cached_property
    def _homes(self) -> dict[Steps, list[str]]:
        homes: dict[Steps, list[str]] = defaultdict(list)
        for steps, files in self.photos.items():
            homes[home(steps)] += files
        return homes

    @cached_property
    def _by_last_step(self) -> dict[str, Index]:
        """`ground_truth/crack` goes with `test/crack`."""
        found: dict[str, list[str]] = defaultdict(list)
        for steps, files in self.photos.items():
            if steps and not is_storage(steps[-1]):
                found[steps[-1]] += files
        return {step: _index(files, _unmarked) for step, files in found.items()}

    @cached_property
    def _everywhere(self) -> list[tuple[Index, Key]]:
        return [(_index(files_of(self.photos), key), key) for key in (_unmarked, _number)]


def _index(files: list[str], key: Key) -> Index:
    index = defaultdict(list)
    for file in files:
        index[key(file)].append(file)
    index.pop("", None)
    return index


def _unmarked(file: str) -> str:
    return _MARK.sub("", stem(file)).casefold()


def _number(file: str) -> str:
    """`21_training` and `21_manual1` share theirs."""
    return " ".join(re.findall(r"\d+", _unmarked(file)))


def _any_marked(stems: list[str]) -> bool:
    return not MASK_WORDS.isdisjoint(re.findall(r"[a-z]{2,}", " ".join(stems).lower()))


def _ending(file: str, name: str) -> str:
    return file_name(file).replace(name, "", 1).lower()


def _are_masks(files: list[str]) -> bool:
    """Whether most of a sample have only a few colours, or are flat nearly everywhere."""
    flat = []
    for file in files[:: max(1, len(files) // _LOOKED_AT)][:_LOOKED_AT]:
        try:
            pixels = read_image(file).sum(axis=2, dtype=np.float64)
        except OSError:
            continue
        few = len(np.unique(pixels[:: max(1, len(pixels) // 256)])) <= _MASK_COLOURS
        flat.append(few or np.mean(pixels[:, 1:] == pixels[:, :-1]) > 0.85)
    return 2 * sum(flat) > len(flat)
