"""What every layout of picture files gives: a row for each sample, in all parts together."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from convolt.data.layouts.names import original
from convolt.data.manifest import PARTS, WHOLE, Manifest, Samples
from convolt.findings import Finding, ignored
from convolt.graph import Array
from convolt.tasks.targets import Targets


@dataclass(frozen=True)
class Grouping:
    groups: dict[str, str]
    """The group of each picture that has one."""
    source: str


@dataclass(frozen=True)
class Rows:
    pictures: list[str]
    targets: Targets
    parts: list[str]
    """Each picture's part, or "" if none is given."""
    source: str
    """Where the targets come from, as a phrase."""
    grouping: Grouping | None = None
    findings: list[Finding] = field(default_factory=list)
    used: list[str] = field(default_factory=list)
    """Other files that were read, or that the findings account for."""
    columns: list[str] = field(default_factory=list)
    """The headings of the targets, if a table holds them."""

    def select(self, kept: Array) -> Rows:
        """Only the rows that are marked true."""
        if kept.all():
            return self
        rows = np.flatnonzero(kept).tolist()
        pictures, parts = ([column[row] for row in rows] for column in (self.pictures, self.parts))
        return replace(self, pictures=pictures, targets=self.targets.select(kept), parts=parts)

    def manifest(self, location: str) -> Manifest:
        """Beside named parts, what has none is for training, unless a part is named for that."""
        members = defaultdict(list)
        named = set(self.parts) - {""}
        unnamed = "" if "train" in named else "train" if named else WHOLE
        for row, part in enumerate(self.parts):
            members[part or unnamed].append(row)
        groups, grouping = self._groups()
        parts = {
            part: Samples(
                [self.pictures[row] for row in members[part]],
                self.targets.select(np.array(members[part])),
                None if groups is None else groups[members[part]],
            )
            for part in PARTS
            if part in members
        }
        partless = [self.pictures[row] for row in members[""]]
        findings = self.findings + ignored("Pictures in no part, left out", partless)
        return Manifest(location, parts, self.source, grouping, findings)

    def _groups(self) -> tuple[Array | None, str]:
        """Exported copies of a picture that has no other group make one of their own."""
        given = self.grouping.groups if self.grouping else {}
        groups = [given.get(picture, "") for picture in self.pictures]
        sources = [self.grouping.source] if self.grouping and any(groups) else []
        copied = [
            group or original(file) for group, file in zip(groups, self.pictures, strict=True)
        ]
        copies = [own for own, group in zip(copied, groups, strict=True) if own != group]
        if len(set(copies)) < len(copies):
            groups = copied
            sources.append("the names of exported copies")
        return (np.array(groups), " and ".join(sources)) if sources else (None, "")
