"""A data set as it was found, before anything is decoded: a row for each sample."""

from __future__ import annotations

import csv
import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from convolt.data.memory import take
from convolt.data.pictures import PathLike
from convolt.data.survey import Survey, survey
from convolt.display.tables import Table
from convolt.display.text import lines, spreadsheet_cell
from convolt.errors import invalid
from convolt.findings import Finding, some
from convolt.graph import Array
from convolt.storage import replacing
from convolt.tasks.labels import Label, look_alikes
from convolt.tasks.targets import Annotations, Targets, kind_of

WHOLE = "all"
"""The name of the only part of data that has no parts."""
PARTS = (WHOLE, "train", "validation", "test")

_SHOWN_CLASSES = 30


@dataclass(frozen=True)
class ReadOptions:
    """What a user can say about DATA, where its own evidence is not enough."""

    task: str | None = None
    """classification, multilabel, regression or segmentation."""
    label: str | Sequence[str] | None = None
    """The column of targets, by heading or number, or several columns."""
    group: str | int | None = None
    """The column or folder level that names each picture's group, or "none"."""
    level: int | str | None = None
    """The level of the class folders: 1 is the outermost, -1 the innermost, and "1,2" both."""
    pattern: str | None = None
    """What the files' names say, such as "{label}_{group}_*"."""
    pictures: PathLike | None = None
    """The folder that holds the pictures of a table."""
    white: int | None = None
    """The value of white in deep pictures."""
    masks: str | None = None
    """What the values of masks are: "classes" or "objects"."""
    unlabelled: str | int | None = None
    """The value, colour or class that marks unlabelled pixels, or "none"."""
    classes: Sequence[Label] = ()
    """A model's classes. Columns that agree with them hold the targets."""

    @property
    def kind(self) -> type[Targets] | None:
        return None if self.task is None else kind_of(self.task)

    @property
    def ungrouped(self) -> bool:
        return str(self.group or "").lower() == "none"

    @property
    def levels(self) -> list[int]:
        found = [] if self.level is None else str(self.level).split(",")
        if not all(re.fullmatch(r" *-?[1-9]\d? *", level) for level in found):
            raise invalid("the level", self.level, 'a number such as 2 or -1, or several: "1,2"')
        return list(map(int, found))

    def labels(self, headings: Collection[str]) -> list[str]:
        """The columns that `label` names. Commas separate them, unless a heading has its own."""
        if isinstance(self.label, str | int):
            text = str(self.label)
            return [text] if text in headings else [name.strip() for name in text.split(",")]
        return list(map(str, self.label or ()))


@dataclass(frozen=True, eq=False)
class Samples:
    """The rows of one part."""

    pictures: list[str] | Array
    """Files or pixels."""
    targets: Targets
    groups: Array | None = None
    """The name of each picture's group, or "" for none."""
    origin: str = ""
    """What holds the pixels, for naming them."""

    def __len__(self) -> int:
        return len(self.targets)

    def select(self, rows: Array) -> Samples:
        pictures, groups = self.pictures, None if self.groups is None else self.groups[rows]
        if len(rows) < len(self):
            pictures = (
                [pictures[x] for x in rows] if isinstance(pictures, list) else take(pictures, rows)
            )
        return replace(self, pictures=pictures, targets=self.targets.select(rows), groups=groups)

    def name(self, row: int) -> str:
        if isinstance(self.pictures, list):
            return self.pictures[row]
        return f"{self.origin}[{row}]"


@dataclass(frozen=True, eq=False, repr=False)
class Manifest:
    location: str
    parts: dict[str, Samples]
    """Some of "train", "validation" and "test", or only `WHOLE`."""
    source: str
    """Where the targets come from, as a phrase."""
    grouping: str = ""
    """Where the groups come from, as a phrase."""
    findings: list[Finding] = field(default_factory=list)
    options: ReadOptions = field(default_factory=ReadOptions)

    @property
    def kind(self) -> type[Targets]:
        return type(self._first.targets)

    @property
    def task(self) -> str:
        return self.kind.task

    @property
    def classes(self) -> list[Label]:
        return self._first.targets.classes

    @property
    def training_part(self) -> str:
        for name in ("train", WHOLE):
            if name in self.parts:
                return name
        raise ValueError(f"{self.location} has no train part, only {' and '.join(self.parts)}")

    @property
    def group_count(self) -> int:
        return len(self._parts_of_groups())

    def survey(self) -> Survey:
        """What a sample of the training pictures is like. Files' headers mostly suffice."""
        samples = self.parts[self.training_part]
        strata = samples.targets.strata
        found = survey(samples.pictures, np.zeros(len(samples)) if strata is None else strata)
        return replace(found, classes=len(self.classes))

    def sentence(self) -> str:
        """How the data was read."""
        count = sum(map(len, self.parts.values()))
        text = f"{count:,} pictures for {self.task}, with {self.kind.meaning} from {self.source}"
        noun = "group" if self.group_count == 1 else "groups"
        groups = f", in {self.group_count:,} {noun} by {self.grouping}" if self.grouping else ""
        return f"{text}{groups}."

    def table(self) -> Table:
        """The pictures of each class and part."""
        classes = self.classes
        tallies = [samples.targets.tally(classes) for samples in self.parts.values()]
        rows = [[name, *(tally.get(name, "") for tally in tallies)] for name in tallies[0]]
        if len(rows) > _SHOWN_CLASSES:
            more = f"and {len(rows) - _SHOWN_CLASSES + 1:,} more"
            rows[_SHOWN_CLASSES - 1 :] = [[more, *[""] * len(tallies)]]
        totals = ["pictures", *(f"{len(samples):,}" for samples in self.parts.values())]
        named = not self.kind.trainable and classes
        caption = f"Classes: {some(classes)}" if named else ""
        return Table.of([["", *self.parts], *rows, totals], caption)

    def notes(self) -> list[Finding]:
        """What was passed over, classes with like names, and groups that parts share."""
        shared = [
            f"{group} ({', '.join(parts)})"
            for group, parts in self._parts_of_groups().items()
            if len(parts) > 1
        ]
        summary = "Groups that lie in several parts, which makes scores too good"
        leaks = [Finding("duplicates", summary, shared)] if shared else []
        return self.findings + look_alikes(self.classes) + leaks

    def description(self, *, notes: bool = True) -> str:
        """The sentence, the table and the notes, as `convolt inspect` prints them."""
        return lines(self.sentence(), self.table(), *map(str, self.notes() if notes else ()))

    def as_dict(self) -> dict[str, Any]:
        return {
            "task": self.task,
            "classes": self.classes,
            "parts": {name: len(samples) for name, samples in self.parts.items()},
            "groups": self.group_count,
            "notes": [self.sentence(), *map(str, self.notes())],
        }

    def save(self, path: PathLike) -> None:
        """Write a CSV file with a row for each picture, which is itself a data set."""
        if Path(path).suffix.lower() != ".csv":
            raise ValueError(f"the manifest is a CSV file, so {path} must end in .csv")
        if not isinstance(self._first.pictures, list):
            raise ValueError(f"{self.location} holds arrays of pixels, and no files to list")
        if Path(path).exists() and Path(path).resolve().is_relative_to(
            Path(self.location).resolve()
        ):
            raise ValueError(f"{path} is part of the data: choose another path to write to")
        inside = os.path.join(Path(path).absolute().parent, "")  # noqa: PTH118

        def short(file: object) -> str:
            whole = os.path.abspath(str(file)) if file else ""  # noqa: PTH100  (Path is slow)
            return whole.removeprefix(inside).replace(os.sep, "/")

        with (
            replacing(Path(path)) as partial,
            partial.open("w", encoding="utf-8-sig", newline="") as file,
        ):
            # Quoted text stays one cell even where a spreadsheet splits at semicolons.
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            headings = ["path", *self._first.targets.columns(), "part", "group", "task"]
            writer.writerow(map(spreadsheet_cell, headings))
            for name, samples in self.parts.items():
                columns: list[Any] = list(samples.targets.columns().values())
                if issubclass(self.kind, Annotations):
                    columns = [map(short, column) for column in columns]
                groups = [""] * len(samples) if samples.groups is None else samples.groups.tolist()
                part = "" if name == WHOLE else name
                for *row, group in zip(map(short, samples.pictures), *columns, groups, strict=True):
                    writer.writerow(map(spreadsheet_cell, [*row, part, group, self.task]))

    def __repr__(self) -> str:
        return self.description()

    @property
    def _first(self) -> Samples:
        return self.parts[min(self.parts, key=PARTS.index)]

    def _parts_of_groups(self) -> dict[str, list[str]]:
        parts = defaultdict(list)
        for name, samples in self.parts.items():
            for group in () if samples.groups is None else np.unique(samples.groups).tolist():
                parts[group].append(name)
        parts.pop("", None)
        return parts
