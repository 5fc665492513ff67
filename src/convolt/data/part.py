"""Decoded pictures with their targets and groups."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from convolt.data.groups import Groups, find_groups
from convolt.data.masks.targets import MaskSet
from convolt.data.memory import allocate, blocks, take
from convolt.data.resizing import stacked
from convolt.graph import Array
from convolt.tasks.labels import Label
from convolt.tasks.targets import Targets


@dataclass(eq=False)
class Part:
    name: str
    pictures: Array = field(repr=False)
    """(count, height, width, channels), C-contiguous, and perhaps memory-mapped."""
    answers: Targets = field(repr=False)
    names: list[str] = field(repr=False)
    """Each picture's file, or its row in a file of many."""
    group_names: Array | None = field(default=None, repr=False)
    """The group that the data gives each picture, or "" for none."""
    chosen_groups: bool = field(default=False, repr=False)
    """Whether the user said what names the groups."""
    found_groups: Groups | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.answers)

    @property
    def classes(self) -> Sequence[Label]:
        """The names of the classes, labels or columns."""
        return self.answers.names

    @property
    def labels(self) -> Array:
        """Each picture's place in `classes`, or its row with a number for each of them."""
        return self.answers.values

    @property
    def targets(self) -> Array:
        """The y that `Model.fit` takes."""
        return self.answers.y

    @property
    def strata(self) -> Array | None:
        return self.answers.strata

    @property
    def counts(self) -> Array:
        """The number of pictures of each class."""
        return self.answers.counts

    @property
    def groups(self) -> Array:
        """A number that pictures share if they must stay on one side of a split."""
        return self._groups().numbers

    @property
    def grouping(self) -> str:
        """How the groups were found, as a phrase."""
        return self._groups().description

    def originals(self, progress: Callable[[int, int], None] | None = None) -> dict[str, Any]:
        """The arguments of `Model.evaluate`. Masks are scored at their own size."""
        own, groups = self.answers, self.groups
        if isinstance(own, MaskSet):
            masks = own.whole(progress)
            return {"x": own.pictures, "y": masks, "white": own.white, "groups": groups}
        return {"x": self.pictures, "y": self.targets, "groups": groups}

    def select(self, rows: Array) -> Part:
        """A copy with only these row numbers, in the groups that were found for all."""
        found = self.found_groups
        return replace(
            self,
            pictures=take(self.pictures, rows),
            answers=self.answers.select(rows),
            names=[self.names[row] for row in rows.tolist()],
            group_names=None if self.group_names is None else self.group_names[rows],
            found_groups=found and replace(found, numbers=_numbered(found.numbers[rows])),
        )

    def joined(self, other: Part) -> Part:
        """This part followed by the other. Groups are found anew, since they may span both."""
        firsts = [self.pictures[0], other.pictures[0]]
        pictures = allocate((len(self) + len(other), *firsts[0].shape), stacked(firsts).dtype)
        for own, place in (self, pictures[: len(self)]), (other, pictures[len(self) :]):
            for block in blocks(own.pictures):  # Parts may differ in their type of pixels.
                place[block] = stacked([*firsts, *own.pictures[block]])[len(firsts) :]
        groups = [
            np.full(len(own), "") if own.group_names is None else own.group_names
            for own in (self, other)
        ]
        return replace(
            self,
            pictures=pictures,
            answers=replace(self.answers, values=np.concatenate([self.labels, other.labels])),
            names=self.names + other.names,
            group_names=np.concatenate(groups),
            found_groups=None,
        )

    def _groups(self) -> Groups:
        """They take a look at every picture, and so wait until they are wanted."""
        if self.found_groups is None:
            names = self.group_names
            named = None if names is None else np.where(names == "", -1, _numbered(names))
            chosen = self.chosen_groups
            self.found_groups = find_groups(self.pictures, named, self.strata, chosen=chosen)
        return self.found_groups


def _numbered(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]
