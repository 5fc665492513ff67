"""One audit from beginning to end: read, describe each picture, judge it, and rank the problems."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from convolt.audit import features, strangers
from convolt.audit.labels import DOUBTFUL, doubts
from convolt.audit.loading import Whole, load_whole
from convolt.audit.result import Audit, Problem
from convolt.backends import open_device
from convolt.data import from_arrays, open_dataset
from convolt.data.copies import copy_pairs
from convolt.data.manifest import Manifest
from convolt.data.memory import take
from convolt.data.pairs import components, equal_pairs
from convolt.data.pictures import PathLike
from convolt.data.sketches import digests
from convolt.data.splits import TooFewPictures
from convolt.display import terminal
from convolt.errors import flag, whole
from convolt.findings import Finding
from convolt.graph import Array
from convolt.recipes.linear_head import LinearHead
from convolt.tasks.targets import Labels


def audit(
    data: PathLike | Manifest | tuple[ArrayLike, ArrayLike],
    *,
    weights: PathLike | None = None,
    scratch: bool = False,
    seed: int = 0,
    device: str = "cpu",
    threads: int | None = None,
    progress: bool | None = None,
    **reading: Any,
) -> Audit:
    """The wrong labels, duplicates and strangers in all the parts of a data set, worst first.

    Args:
        data: what `convolt train` takes, or a pair `(pictures, labels)` of arrays.
        weights: a local copy of the pretrained weights.
        scratch: use no pretrained weights, which finds less in photos.
        progress: by default, shown in a terminal or a notebook.
        reading: task, label, group, white and the other options of `open_dataset`.
    """
    if flag("scratch", scratch) and weights:
        raise ValueError("scratch uses no pretrained weights: give it or weights, not both")
    seed = whole("seed", seed, minimum=0)
    open_device(device, threads, "float32")  # A missing GPU is reported before any decoding.
    if isinstance(data, tuple):
        data = from_arrays(*data, task=reading.get("task"), white=reading.get("white"))
    manifest = open_dataset(data, **reading)
    shown = terminal.is_watched() if progress is None else progress

    with terminal.progress("Reading pictures", shown=shown) as advance:
        loaded = load_whole(manifest, threads, advance)
    judge = _Judge(loaded, manifest.kind is Labels)
    pictures = loaded.samples.pictures
    extractors, source = features.extractors(
        pictures, weights, scratch, seed, device=device, threads=threads
    )
    with terminal.progress("Computing features", shown=shown) as advance:
        everything, main = features.extract(pictures, extractors, advance)
    judge.method += [manifest.sentence(), source]
    if judge.classified:
        labels = judge.labels(everything, seed)
    else:
        labels = []
        judge.method.append(
            f"Targets are not judged: that is for classification, not {manifest.task}."
        )
    harmful, harmless = judge.duplicates()
    problems = labels + harmful + judge.strangers(main, seed) + harmless
    return Audit(
        manifest.location, problems, judge.method, judge.findings, loaded.samples.names, pictures
    )


class _Judge:
    """Looks for each kind of problem, and keeps an account of how."""

    def __init__(self, loaded: Whole, classified: bool) -> None:
        self.samples, self.parts, self.findings = loaded
        self.classified, count = classified, len(self.samples)
        self.method: list[str] = []
        self.strata = self.samples.labels if classified else np.zeros(count, int)
        self.keys = digests(self.samples.pictures)
        copies = copy_pairs(self.samples.pictures)
        self.originals = components(count, copies)
        # A copy under another label is no witness either.
        grouped = replace(self.samples, answers=Labels(self.strata))
        self.groups = components(count, np.concatenate([equal_pairs(grouped.groups), copies]))
        self.grouping = grouped.grouping

    def labels(self, features: Array, seed: int) -> list[Problem]:
        classes, given = self.samples.classes, self.samples.labels
        cells = np.unique(np.column_stack([given, self.groups]), axis=0)
        witnessed = np.bincount(cells[:, 0], minlength=len(classes)) > 1
        if witnessed.sum() < 2:
            self.method.append("Labels are not judged: that needs two classes of two groups each.")
            return []
        if not witnessed.all():
            summary = "Classes whose labels are not judged, since all their pictures are one group"
            lone = [str(classes[place]) for place in np.unique(given[~witnessed[given]])]
            self.findings += [Finding("classes", summary, lone)] if lone else []
        rows, known = np.flatnonzero(witnessed[given]), np.flatnonzero(witnessed)
        labels = np.searchsorted(known, given[rows])
        features = features if len(rows) == len(given) else take(features, rows)
        scores = LinearHead.fit(features, labels, self.groups[rows], seed).held_scores
        chances, suggested = doubts(scores, labels, self.keys[rows])
        self.method += [
            "Each label is judged by a linear classifier from which its picture was held back, "
            f"{self.grouping}.",
            f"It agrees with {np.mean(scores.argmax(axis=1) == labels):.1%} of the labels. Listed "
            f"are those with a chance of {DOUBTFUL:.0%} or more of being wrong.",
        ]
        problems = []
        for place in _worst_first(chances, DOUBTFUL):
            other, chance = classes[known[suggested[place]]], float(chances[place])
            reason = f"looks like {other} ({min(chance, 0.99):.0%} chance of a wrong label)"
            details = {"suggested": other, "chance": round(min(chance, 1), 4)}
            problems.append(self._problem(rows[place], "label", reason, **details))
        return problems

    def duplicates(self) -> tuple[list[Problem], list[Problem]]:
        """Those that contradict their original or leak into another part, and then the rest."""
        ranked: list[list[Problem]] = [[], [], []]
        for row in np.flatnonzero(self.originals != np.arange(len(self.originals))).tolist():
            first = self.originals[row]
            reason = (
                "identical to a picture"
                if self.keys[row] == self.keys[first]
                else "a copy of a picture"
            )
            if leaks := self.parts[row] != self.parts[first]:
                reason += f" of the {self.parts[first]} part"
            if differs := self.samples.labels[row] != self.samples.labels[first]:
                reason += f" that is labelled {self._label(first) or 'with nothing'}"
            problem = self._problem(row, "duplicate", reason, copy_of=self.samples.names[first])
            ranked[0 if differs else 1 if leaks else 2].append(problem)
        self.method.append("Duplicates are identical, resaved, scaled, mirrored or turned copies.")
        return ranked[0] + ranked[1], ranked[2]

    def strangers(self, features: Array, seed: int) -> list[Problem]:
        pictures = self.samples.pictures
        try:
            scores = strangers.strangeness(features, pictures, self.strata, self.groups, seed)
        except TooFewPictures as error:
            self.method.append(f"Strangers are not looked for: {error}.")
            return []
        self.method.append("Strangers are unlike the pictures of other groups, whatever the label.")
        return [
            self._problem(row, "stranger", f"unlike the others (strangeness {scores[row]:.1f})")
            for row in _worst_first(scores, strangers.least_listed(scores))
        ]

    def _problem(self, row: int, kind: Any, reason: str, **details: Any) -> Problem:
        details = {"suggested": None, "reason": reason, "part": str(self.parts[row])} | details
        return Problem(self.samples.names[row], self._label(row), kind, **details)

    def _label(self, row: int) -> Any:
        label = self.samples.classes[self.samples.labels[row]]
        return None if label == "" else label


def _worst_first(scores: Array, least: float) -> list[int]:
    rows = np.flatnonzero(scores >= least)
    return list(rows[np.argsort(-scores[rows], kind="stable")])
