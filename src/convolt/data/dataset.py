"""Loading a data set: decoded, labelled by class, split, and checked for duplicates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import TypeAlias

import numpy as np

from convolt.data.cache import Decoding
from convolt.data.decoding import resize_arrays
from convolt.data.layouts import open_dataset
from convolt.data.memory import take
from convolt.data.pictures import PathLike
from convolt.data.resizing import ResizeRule, require_modest_size
from convolt.data.source import WHOLE, Source
from convolt.data.splits import TooFewPictures, fingerprints, split_groups
from convolt.data.survey import has_dark_picture
from convolt.errors import invalid
from convolt.findings import Finding, some
from convolt.graph import Array, Shape
from convolt.tasks.labels import UNKNOWN, Label, classes_of, look_alikes, match

Progress: TypeAlias = Callable[[int, int], None]
"""Is told how many pictures are done, and how many there are."""


@dataclass(frozen=True, eq=False)
class Part:
    name: str
    pictures: Array = field(repr=False)
    """(count, height, width, channels), C-contiguous, and perhaps memory-mapped."""
    labels: Array = field(repr=False)
    """Each picture's place in `classes`."""
    names: list[str] = field(repr=False)
    """Each picture's file, or its row in a file of many."""
    classes: Sequence[Label]

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def counts(self) -> Array:
        """The number of pictures of each class."""
        return np.bincount(self.labels, minlength=len(self.classes))

    @cached_property
    def fingerprints(self) -> Array:
        return fingerprints(self.pictures)

    def select(self, rows: Array) -> Part:
        """A copy with only these row numbers."""
        names = [self.names[row] for row in rows.tolist()]
        pictures, labels = take(self.pictures, rows), self.labels[rows]
        return replace(self, pictures=pictures, labels=labels, names=names)


@dataclass(frozen=True)
class Dataset:
    train: Part
    validation: Part | None
    test: Part | None
    rule: ResizeRule
    """The rule that made the pictures. A model trained on them must keep it."""
    findings: list[Finding]

    @property
    def classes(self) -> Sequence[Label]:
        return self.train.classes

    @property
    def shape(self) -> Shape:
        return self.train.pictures.shape[1:]

    @property
    def parts(self) -> list[Part]:
        return [part for part in (self.train, self.validation, self.test) if part]


def load_dataset(
    data: PathLike | Source,
    shape: Shape | None = None,
    rule: ResizeRule | None = None,
    *,
    validation: float = 0.1,
    seed: int = 0,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Dataset:
    """Load data to train on, at a shape of (height, width, channels) or at its own.

    If it has no validation part, the fraction `validation` of the training pictures becomes one.
    """
    if not isinstance(rule, ResizeRule | None):
        raise invalid("the rule", rule, 'a ResizeRule, such as ResizeRule("pad")')
    source = open_dataset(data)
    survey = source.survey()
    rule = survey.fitting(rule or ResizeRule())
    first = source.training_part
    names = [first, *(name for name in ("validation", "test") if name in source.parts)]
    loader = _Loader(source, names, shape or survey.shape, rule, workers, progress)
    train = replace(loader.part(first, None), name="train")
    if len(train.classes) < 2:
        raise ValueError(
            f"training needs two classes or more, and {source.location} has only "
            f"{train.classes[0]!r}: put each class's pictures in a folder of its own"
        )
    if rule.eight_bit and has_dark_picture(train.pictures):  # Then dark may well mean dark.
        rule = loader.rule = replace(rule, eight_bit=False)
    parts = {"train": train}
    for name in names[1:]:
        try:
            parts[name] = loader.part(name, train.classes)
        except _UnusablePart as error:
            loader.findings.append(Finding("ignored", f"The {name} part is left out: {error}"))
    findings = loader.findings + look_alikes(train.classes) + _duplicates(list(parts.values()))
    if validation and "validation" not in parts:
        try:
            kept, held = split_groups(train.fingerprints, train.labels, validation, seed)
        except TooFewPictures as error:
            findings.append(Finding("ignored", f"Nothing is held back: {error}"))
        else:
            parts |= {"train": train.select(kept)}
            parts |= {"validation": replace(train.select(held), name="validation")}
    return Dataset(parts["train"], parts.get("validation"), parts.get("test"), rule, findings)


def load_evaluation(
    data: PathLike | Source,
    shape: Shape,
    rule: ResizeRule,
    classes: Sequence[Label] | Array,
    *,
    workers: int | None = None,
    progress: Progress | None = None,
) -> tuple[Part, list[Finding]]:
    """Load what a model is scored on: the test part, else the validation part, else everything."""
    source = open_dataset(data)
    name = next(name for name in ("test", "validation", "train", WHOLE) if name in source.parts)
    loader = _Loader(source, [name], shape, rule, workers, progress)
    return loader.part(name, np.asarray(classes).tolist()), loader.findings


class _UnusablePart(ValueError):
    """A part has no picture that is both readable and of a known class."""


class _Loader:
    """Decodes a source's parts one by one, collecting findings and counting progress."""

    def __init__(
        self,
        source: Source,
        names: list[str],
        shape: Shape,
        rule: ResizeRule,
        workers: int | None,
        progress: Progress | None,
    ) -> None:
        if np.shape(shape) != (3,) or min(shape) < 1:
            raise invalid("the pictures' shape", shape, "(height, width, channels)")
        require_modest_size("the pictures' size", shape[0], shape[1])
        self.source, self.shape, self.rule = source, tuple(map(int, shape)), rule
        self.workers, self.progress = workers, progress
        self.findings = list(source.findings)
        self.done, self.total = 0, sum(len(source.parts[name].labels) for name in names)

    def part(self, name: str, classes: Sequence[Label] | None) -> Part:
        """With no classes given, they are those that have a readable picture."""
        listing, known_names = self.source.parts[name], self.source.class_names
        where = self.source.location if name == WHOLE else f"the {name} part"
        pictures, errors = self._pixels(name)
        self.done += len(listing.labels)
        if not len(pictures):
            raise _UnusablePart(f"no picture in {where} is readable: {errors[0]}")
        if errors:
            summary = f"Unreadable pictures left out of {where}"
            self.findings.append(Finding("unreadable", summary, list(errors.values())))
        rows = np.delete(np.arange(len(listing.labels)), list(errors))
        given = listing.labels[rows]
        classes = classes_of(given, known_names) if classes is None else classes
        labels, findings = match(given, known_names, classes)
        unknown = labels == UNKNOWN
        strangers = list(map(str, classes_of(given[unknown], known_names)))
        if unknown.all():
            raise _UnusablePart(
                f"no class in {where} ({some(strangers)}) was trained on ({some(classes)})"
            )
        self.findings += findings
        part = Part(name, pictures, labels, list(map(listing.name, rows.tolist())), classes)
        if strangers:
            summary = f"{unknown.sum():,} pictures left out of {where}: classes not trained on"
            self.findings.append(Finding("classes", summary, strangers))
            part = part.select(np.flatnonzero(~unknown))
        if absent := [
            str(name) for name, count in zip(classes, part.counts, strict=True) if not count
        ]:
            self.findings.append(Finding("classes", f"Classes missing from {where}", absent))
        return part

    def _pixels(self, name: str) -> tuple[Array, dict[int, str]]:
        given = self.source.parts[name].pictures
        if isinstance(given, list):
            key = f"{Path(self.source.location).resolve()} {name}"
            return Decoding(key, given, self.shape, self.rule, self.workers, self._tell).result()
        if given.shape[1:] != self.shape or self.rule.rescales(given.dtype):
            given = resize_arrays(
                given, self.shape, self.rule, workers=self.workers, progress=self._tell
            )
        self._tell(len(given))
        return given, {}

    def _tell(self, count: int) -> None:
        if self.progress:
            self.progress(self.done + count, self.total)


def _duplicates(parts: list[Part]) -> list[Finding]:
    findings = []
    for a, b in combinations(parts, 2):
        _, in_a, in_b = np.intersect1d(a.fingerprints, b.fingerprints, return_indices=True)
        if pairs := sorted(f"{a.names[i]} = {b.names[j]}" for i, j in zip(in_a, in_b, strict=True)):
            summary = f"Duplicates: identical pictures in both the {a.name} and {b.name} parts"
            findings.append(Finding("duplicates", summary, pairs))
    labels = np.concatenate([part.labels for part in parts])
    everything = np.concatenate([part.fingerprints for part in parts])
    _, firsts, groups = np.unique(everything, return_index=True, return_inverse=True)
    if len(rows := np.flatnonzero(labels != labels[firsts][groups])):
        names = [name for part in parts for name in part.names]
        pairs = [
            " = ".join(f"{names[i]} ({parts[0].classes[labels[i]]})" for i in pair)
            for pair in zip(firsts[groups[rows]], rows, strict=True)
        ]
        findings.append(Finding("conflicts", "Duplicates with conflicting labels", pairs))
    return findings
