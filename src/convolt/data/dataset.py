"""Loading a data set: decoded, matched with its classes, grouped and split."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from convolt.data.copies import duplicate_findings
from convolt.data.decoding import load_pictures
from convolt.data.layouts import open_dataset
from convolt.data.manifest import PARTS, WHOLE, Manifest
from convolt.data.masks.targets import MaskSet
from convolt.data.part import Part
from convolt.data.pictures import PathLike
from convolt.data.pixels import UNDECIDED, PixelFormat
from convolt.data.resizing import ResizeRule, require_modest_size
from convolt.data.splits import TooFewPictures, hold_out
from convolt.errors import invalid
from convolt.findings import Finding, some
from convolt.graph import Array, Shape
from convolt.tasks.labels import Label
from convolt.tasks.targets import Labels

Progress: TypeAlias = Callable[[int, int], None]
"""Is told how many pictures are done, and how many there are."""


@dataclass(frozen=True, eq=False)
class Dataset:
    train: Part
    validation: Part | None
    test: Part | None
    rule: ResizeRule
    """The rule that made the pictures. A model trained on them must keep it, and `pixels`."""
    pixels: PixelFormat
    findings: list[Finding]
    split: str = ""
    """How the validation part was held back, as a sentence, or "" if it was not."""
    held: Array | None = field(default=None, repr=False)
    """Which rows of the given training part were held back."""

    @property
    def task(self) -> str:
        return self.train.answers.task

    @property
    def classes(self) -> Sequence[Label]:
        return self.train.classes

    @property
    def shape(self) -> Shape:
        return self.train.pictures.shape[1:]

    @property
    def parts(self) -> list[Part]:
        return [part for part in (self.train, self.validation, self.test) if part]

    def holding_out(self, fraction: float, seed: int = 0, held: Array | None = None) -> Dataset:
        """With whole groups of the training part as the validation part, unless there is one.

        They are the rows `held`, or else about `fraction` of the pictures.
        """
        if self.validation or not (fraction if held is None else len(held)):
            return self
        train = self.train
        if held is None:
            try:
                held = hold_out(train.groups, train.strata, fraction, seed)[1]
            except TooFewPictures as error:
                finding = Finding("ignored", f"Nothing is held back: {error}")
                return replace(self, findings=[*self.findings, finding])
        split = f"{len(held):,} of {len(train):,} pictures are held back, {train.grouping}."
        kept = train.select(np.delete(np.arange(len(train)), held))
        validation = replace(train.select(held), name="validation")
        return replace(self, train=kept, validation=validation, split=split, held=held)


def load_dataset(
    data: PathLike | Manifest,
    shape: Shape | None = None,
    rule: ResizeRule | None = None,
    *,
    validation: float = 0.1,
    seed: int = 0,
    workers: int | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Dataset:
    """Load data to train on, at a shape of (height, width, channels) or at its own.

    If it has no validation part, the fraction `validation` of the training pictures becomes one.
    The options are those of `open_dataset`.
    """
    if not isinstance(rule, ResizeRule | None):
        raise invalid("the rule", rule, 'a ResizeRule, such as ResizeRule("pad")')
    manifest, rule = _trainable(open_dataset(data, **options)), rule or ResizeRule()
    first = manifest.training_part
    names = [first, *(name for name in ("validation", "test") if name in manifest.parts)]
    loader = Loader(manifest, names, shape or manifest.survey().shape, rule, workers, progress)
    train, pixels = loader.part(first, None, None)
    train.answers.require_enough(manifest.location)
    parts = {"train": replace(train, name="train")}
    for name in names[1:]:
        try:
            parts[name] = loader.part(name, train.classes, pixels)[0]
        except _UnusablePart as error:
            loader.findings.append(Finding("ignored", f"The {name} part is left out: {error}"))
    findings = loader.findings + _duplicates(parts)
    given = (parts["train"], parts.get("validation"), parts.get("test"))
    return Dataset(*given, rule, pixels, findings).holding_out(validation, seed)


def load_evaluation(
    data: PathLike | Manifest,
    shape: Shape,
    rule: ResizeRule,
    classes: Sequence[Label] | Array,
    *,
    pixels: PixelFormat | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> tuple[Part, list[Finding]]:
    """Load what a model is scored on: the test part, else the validation part, else everything.

    `classes` and `pixels` are the model's. The options are those of `open_dataset`.
    """
    known = np.asarray(classes).tolist()
    manifest = _trainable(open_dataset(data, **options | {"classes": known}))
    name = max(manifest.parts, key=PARTS.index)
    loader = Loader(manifest, [name], shape, rule, workers, progress)
    return loader.part(name, known, pixels or UNDECIDED)[0], loader.findings


class _UnusablePart(ValueError):
    """A part has no picture that is both readable and of a known class."""


class Loader:
    """Decodes a manifest's parts one by one, collecting findings and counting progress."""

    def __init__(
        self,
        manifest: Manifest,
        names: list[str],
        shape: Shape,
        rule: ResizeRule,
        workers: int | None,
        progress: Progress | None,
    ) -> None:
        if np.shape(shape) != (3,) or min(shape) < 1:
            raise invalid("the pictures' shape", shape, "(height, width, channels)")
        require_modest_size("the pictures' size", shape[0], shape[1])
        self.manifest, self.shape, self.rule = manifest, tuple(map(int, shape)), rule
        self.workers, self.progress = workers, progress
        self.findings = manifest.notes()
        self.done, self.total = 0, sum(len(manifest.parts[name]) for name in names)

    def part(
        self, name: str, classes: Sequence[Label] | None, pixels: PixelFormat | None
    ) -> tuple[Part, PixelFormat]:
        """Classes and a pixel format that are not given are those of the readable pictures."""
        manifest, samples = self.manifest, self.manifest.parts[name]
        where = manifest.location if name == WHOLE else f"the {name} part"
        loaded = load_pictures(
            samples.pictures,
            self.shape,
            self.rule,
            pixels,
            name=f"{Path(manifest.location).resolve()} {name}",
            white=manifest.options.white,
            workers=self.workers,
            progress=self._tell,
        )
        self.done += len(samples)
        errors = list(loaded.errors.values())
        if not len(loaded.pictures):
            raise _UnusablePart(f"no picture in {where} is readable: {errors[0]}")
        if errors:
            summary = f"Unreadable pictures left out of {where}"
            self.findings.append(Finding("unreadable", summary, errors))
        rows = np.delete(np.arange(len(samples)), list(loaded.errors))
        given = samples.targets.select(rows)
        classes = given.classes if classes is None else classes
        answers, strange, findings = given.matched(classes)
        strangers = list(map(str, given.select(strange).classes))
        if len(strange) == len(given):
            raise _UnusablePart(
                f"no class in {where} ({some(strangers)}) was trained on ({some(classes)})"
            )
        self.findings += loaded.findings + findings
        if isinstance(answers, MaskSet):
            answers = replace(
                answers, shape=self.shape, rule=self.rule, white=manifest.options.white
            )
        part = Part(
            name,
            loaded.pictures,
            answers,
            list(map(samples.name, rows.tolist())),
            None if samples.groups is None else samples.groups[rows],
            chosen_groups=bool(manifest.options.group),
        )
        if len(strange):
            summary = f"{len(strange):,} pictures left out of {where}: classes not trained on"
            self.findings.append(Finding("classes", summary, strangers))
            part = part.select(np.delete(np.arange(len(part)), strange))
        if absent := np.array(classes, str)[part.counts == 0].tolist():
            self.findings.append(Finding("classes", f"Classes missing from {where}", absent))
        return part, loaded.pixels

    def _tell(self, count: int) -> None:
        if self.progress:
            self.progress(self.done + count, self.total)


def _trainable(manifest: Manifest) -> Manifest:
    if not manifest.kind.trainable:
        raise ValueError(
            f"{manifest.location} has {manifest.kind.meaning} from {manifest.source}, for "
            f"{manifest.task}, which Convolt cannot learn. If folders or names give each whole "
            "picture a label, choose --task classification"
        )
    return manifest


def _duplicates(parts: dict[str, Part]) -> list[Finding]:
    labelled = isinstance(parts["train"].answers, Labels)
    return duplicate_findings(
        {name: part.pictures for name, part in parts.items()},
        [name for part in parts.values() for name in part.names],
        [label for part in parts.values() for label in part.targets.tolist()] if labelled else None,
    )
