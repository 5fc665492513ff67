"""Telling masks from pictures, and finding the picture that a mask or an annotation is of."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convolt.data.layouts.names import (
    MASK_WORDS,
    STORAGE_WORDS,
    file_name,
    folder_of,
    is_storage,
    says,
    stem,
    words,
)
from convolt.data.layouts.tree import Folders, Steps, files_of
from convolt.data.pictures import read_image

_MARK = re.compile(
    rf"[\W_]+({'|'.join(MASK_WORDS)})(?:[\W_]*\d{{1,2}})?$|^({'|'.join(MASK_WORDS)})[\W_]+",
    re.IGNORECASE,
)
_HOLDER_WORDS = {*MASK_WORDS, *STORAGE_WORDS, "ground", "class", "object"}
_LOOKED_AT = 4
_MASK_COLOURS = 16


@dataclass(frozen=True)
class Separated:
    photos: Folders
    masks: dict[str, str]
    """The mask of each photo that has one."""
    mask_files: list[str]


def separate(folders: Folders) -> Separated:
    """Masks lie in folders named for them, or beside their photos."""
    photos: dict[Steps, list[str]] = {}
    masks: dict[str, str] = {}
    mask_files: list[str] = []
    named = {steps for steps in folders if any(says(step, MASK_WORDS) for step in steps)}
    partners = Partners({steps: own for steps, own in folders.items() if steps not in named})
    stored = partners.stored_homes if named else set()
    # A class may well be called "mask". The pictures' content decides, once for each such name.
    content: dict[Steps, bool] = {}
    for steps, files in folders.items():
        if steps in named:
            pairs = partners.of(steps, files)
            name = tuple(step for step in steps if says(step, MASK_WORDS))
            if pairs and name not in content and home(steps) not in stored:
                content[name] = _are_masks(files) and not _are_masks(list(pairs))
            if pairs and (home(steps) in stored or content[name]):
                _add_new(masks, pairs)
                mask_files += files
                continue
        photos[steps], pairs = beside(files, content)
        masks.update(pairs)
        if pairs:
            mask_files += sorted(set(files) - set(photos[steps]))
    return Separated(photos, masks, mask_files)


def beside(
    files: list[str], content: dict[Steps, bool] | None = None
) -> tuple[list[str], dict[str, str]]:
    """One folder's photos, and their masks: `7_mask.png`, or `7.png` beside `7.jpg`."""
    content = {} if content is None else content
    stems = list(map(stem, files))
    if len(set(stems)) == len(stems) and not _any_marked(stems):
        return files, {}
    alike = defaultdict(list)
    for file, name in zip(files, stems, strict=True):
        alike[_MARK.sub("", name)].append(file)
    # The pairs by how the two names end, since one look at a few of them settles each kind.
    kinds: dict[Steps, list[tuple[str, str]]] = defaultdict(list)
    for name, own in alike.items():
        for photo in (file for file in own if stem(file) == name):
            for mask in (file for file in own if file != photo):
                kinds[_ending(photo, name), _ending(mask, name)].append((photo, mask))
    masks: dict[str, str] = {}
    mask_files: set[str] = set()
    for kind, pairs in kinds.items():
        if kind not in content:
            photos, others = map(list, zip(*pairs, strict=True))
            content[kind] = _are_masks(others) and not _are_masks(photos)
        if content[kind]:
            _add_new(masks, dict(pairs))
            mask_files.update(mask for _, mask in pairs)
    return [file for file in files if file not in mask_files], masks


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
        return {home(steps) for steps in self.photos if any(map(_holds_pictures, steps))}

    def _indexes(self, steps: Steps) -> Iterator[tuple[dict[str, list[str]], Callable[[str], str]]]:
        """The nearest photos first, and the plainest likeness of names."""
        if own := self._homes.get(home(steps)):
            for key in (stem, _unmarked, _number):
                yield _index(own, key), key
        if steps and (own := self._by_last_step.get(steps[-1])):
            yield _index(own, _unmarked), _unmarked
        yield self._everywhere, _unmarked

    @cached_property
    def _homes(self) -> dict[Steps, list[str]]:
        homes: dict[Steps, list[str]] = defaultdict(list)
        for steps, files in self.photos.items():
            homes[home(steps)] += files
        return homes

    @cached_property
    def _by_last_step(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = defaultdict(list)
        for steps, files in self.photos.items():
            found["".join(steps[-1:])] += files if steps and not is_storage(steps[-1]) else []
        return found

    @cached_property
    def _everywhere(self) -> dict[str, list[str]]:
        return _index(files_of(self.photos), _unmarked)


def _index(files: list[str], key: Callable[[str], str]) -> dict[str, list[str]]:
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


def _holds_pictures(step: str) -> bool:
    return says(step, STORAGE_WORDS - {"data", "dataset", "datasets", "files"})


def _add_new(masks: dict[str, str], more: dict[str, str]) -> None:
    for photo, mask in more.items():
        masks.setdefault(photo, mask)


def _are_masks(files: list[str]) -> bool:
    """Whether a few of them have only some colours, or are flat nearly everywhere."""
    flat = []
    for file in files[:: max(1, len(files) // _LOOKED_AT)][:_LOOKED_AT]:
        try:
            pixels = read_image(file).sum(axis=2, dtype=np.float64)
        except OSError:
            continue
        few = len(np.unique(pixels[:: max(1, len(pixels) // 256)])) <= _MASK_COLOURS
        flat.append(few or np.mean(pixels[:, 1:] == pixels[:, :-1]) > 0.85)
    return bool(flat) and all(flat)
