"""A data set as it was found, before anything is decoded. Every layout gives one."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from convolt.data.survey import Survey, survey
from convolt.findings import Finding
from convolt.graph import Array

WHOLE = "all"
"""The name of the only part of data that has no parts."""

_PART_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
_RUN_TOGETHER = re.compile(
    rf"([xy]?)({'|'.join(_PART_WORDS)})(x|y|set|data|dataset|images|labels|)"
)


@dataclass(frozen=True)
class Listing:
    """One part: its files or pixels, and their labels as the user gave them."""

    pictures: list[str] | Array
    labels: Array
    """Integers or strings."""
    origin: str
    """What holds the pixels, for naming them."""

    def name(self, row: int) -> str:
        if isinstance(self.pictures, list):
            return self.pictures[row]
        return f"{self.origin}[{row}]"


@dataclass(frozen=True)
class Source:
    location: str
    parts: dict[str, Listing]
    """Some of "train", "validation" and "test", or only `WHOLE`."""
    class_names: Sequence[str] = ()
    """What the labels 0, 1, 2 and so on stand for, where the data says so."""
    findings: list[Finding] = field(default_factory=list)

    @property
    def training_part(self) -> str:
        for name in ("train", WHOLE):
            if name in self.parts:
                return name
        raise ValueError(f"{self.location} has no train part, only {' and '.join(self.parts)}")

    def survey(self) -> Survey:
        """What a sample of the training pictures is like. Files' headers mostly suffice."""
        listing = self.parts[self.training_part]
        return survey(listing.pictures, listing.labels)


def words(name: str) -> list[str]:
    """A name's words, in lower case: "TrainImages.gz" has three, and "testset" two."""
    found: list[str] = []
    for word in re.findall(r"t10k|[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()):
        pieces = _RUN_TOGETHER.fullmatch(word)
        found += filter(None, pieces.groups()) if pieces else [word]
    return found


@functools.lru_cache
def part_named(name: str) -> str | None:
    """The part that a name speaks of, such as "test" for `mnist_test.csv`."""
    spoken = {
        _PART_WORDS[word] for word in words(name) + words(name.lower()) if word in _PART_WORDS
    }
    return spoken.pop() if len(spoken) == 1 else None
