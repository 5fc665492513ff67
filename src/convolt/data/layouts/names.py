"""What the names of folders, files and columns say."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Collection

from convolt.tasks import cells

STORAGE_WORDS = {
    *("images", "image", "imgs", "img", "pictures", "photos", "pics", "jpegimages"),
    *("jpeg", "jpg", "png", "data", "dataset", "datasets", "files"),
}
MASK_WORDS = {
    *("mask", "masks", "label", "labels", "annotation", "annotations", "annot", "ann"),
    *("gt", "groundtruth", "truth", "seg", "segmentation", "segmentations", "trimaps", "manual"),
}
GROUP_WORDS = (
    *("group", "patient", "subject", "participant", "person", "donor", "lesion", "case", "study"),
    *("specimen", "slide", "video", "clip", "sequence", "session", "scene", "fold"),
)
"""The earlier a word, the more its groups take in."""

_PART_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_RUN_TOGETHER = re.compile(
    rf"([xy]?)({'|'.join(_PART_WORDS)})(x|y|set|data|dataset|images|labels|annot|)"
)
_EXPORTED_COPY = re.compile(r"(.+)_[a-z]{3,4}\.rf\.\w+", re.IGNORECASE)


@functools.lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    """A name's words, in lower case: "TrainImages.gz" has three, and "testset" two."""
    found: list[str] = []
    for word in cells.words(name.replace("t10k", "test")):
        pieces = _RUN_TOGETHER.fullmatch(word)
        found += filter(None, pieces.groups()) if pieces else [word]
    return tuple(found)


def says(name: str, wanted: Collection[str]) -> bool:
    return any(word in wanted for word in words(name))


def part_named(name: str) -> str:
    """The part that a name speaks of, such as "test" for `mnist_test.csv`, or ""."""
    spoken = {_PART_WORDS.get(word, "") for word in words(name) + words(name.lower())} - {""}
    return spoken.pop() if len(spoken) == 1 else ""


def subject(name: str) -> tuple[str, ...]:
    """The words that say more than the part and "images": "steam" in `steam_train_images`."""
    empty = {*_PART_WORDS, *STORAGE_WORDS, "set", "split"}
    return tuple(word for word in words(name) if word not in empty)


def is_storage(name: str) -> bool:
    """Whether a folder's name only says that it holds pictures, as `images_02` does."""
    said = set(words(name))
    return bool(said & STORAGE_WORDS) and said <= {*STORAGE_WORDS, "part", "all", "raw"}


def holds_pictures(name: str) -> bool:
    """Whether a folder's name speaks of pictures, and not merely of data."""
    return says(name, STORAGE_WORDS - {"data", "dataset", "datasets", "files"})


def are_numbered(names: Collection[str]) -> bool:
    """Whether they differ by their numbers rather than by their words, or are identifiers."""
    alike = len(set(map(words, names))) <= max(1, len(names) / 3)
    return all(re.search(r"\d" if alike else r"\d{4}", name) for name in names)


def file_name(path: str) -> str:
    """`Path(path).name`, which takes ten times as long."""
    return path.rpartition(os.sep)[2]


def folder_of(path: str) -> str:
    return path.rpartition(os.sep)[0]


def stem(path: str) -> str:
    name = file_name(path)
    return name.rpartition(".")[0] or name


def original(path: str) -> str:
    """The name of the picture that Roboflow exported this copy of, or ""."""
    copy = ".rf." in path and _EXPORTED_COPY.fullmatch(stem(path))
    return copy[1] if copy else ""
