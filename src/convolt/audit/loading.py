"""All the parts of a data set as one, in 8 bits, with a label of some kind for every picture."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from convolt.data import ResizeRule
from convolt.data.dataset import Loader, Progress
from convolt.data.manifest import PARTS, Manifest
from convolt.data.memory import allocate, blocks
from convolt.data.part import Part
from convolt.data.survey import survey
from convolt.findings import Finding
from convolt.graph import Array
from convolt.tasks.labels import look_alikes
from convolt.tasks.targets import Labels, Measurements, Tags, Targets

_SAMPLED_VALUES = 2**22


class Whole(NamedTuple):
    samples: Part
    parts: Array
    """The name of the part that each picture came from."""
    findings: list[Finding]


def load_whole(manifest: Manifest, workers: int | None, progress: Progress) -> Whole:
    """Unlike training, this keeps the classes that only a test part has."""
    names = sorted(manifest.parts, key=PARTS.index)
    given = {name: manifest.parts[name] for name in names}
    labelled = {name: replace(one, targets=_as_labels(one.targets)) for name, one in given.items()}
    first, *others = labelled.values()
    classes = first.targets.classes
    for other in others:
        classes += other.targets.select(other.targets.matched(classes).strangers).classes
    strata = given[names[0]].targets.strata
    shape = survey(first.pictures, np.zeros(len(first)) if strata is None else strata).shape

    loader = Loader(
        replace(manifest, parts=labelled), names, shape, ResizeRule(), workers, progress
    )
    parts, pixels = [], None
    for name in names:
        part, pixels = loader.part(name, classes, pixels)
        parts.append(part)
    whole, findings = reduce(Part.joined, parts), loader.findings + look_alikes(classes)
    if manifest.kind is not Labels:
        findings = [finding for finding in findings if finding.kind != "classes"]
    origins = np.repeat(names, list(map(len, parts)))
    return Whole(replace(whole, pictures=_in_eight_bits(whole.pictures)), origins, findings)


def _as_labels(targets: Targets) -> Labels:
    """Other targets become text, which is enough to show them and to tell if two are the same."""
    match targets:
        case Labels():
            return targets
        case Tags():
            names = np.array(targets.names, str)
            texts = [", ".join(names[row > 0]) for row in targets.values]
        case Measurements():
            texts = [", ".join(f"{number:g}" for number in row) for row in targets.values.tolist()]
        case _:
            texts = [""] * len(targets)
    return Labels(np.array(texts))


def _in_eight_bits(pictures: Array) -> Array:
    """Each channel of deep or float pictures is stretched, alike for all pictures."""
    if pictures.dtype == np.uint8:
        return pictures
    sample = pictures[:: -(-pictures.size // _SAMPLED_VALUES)]
    low, high = np.quantile(sample, [0.0001, 0.9999], axis=(0, 1, 2)).astype(np.float32)
    factor = 255 / np.where(high > low, high - low, 1)
    shallow = allocate(pictures.shape, np.uint8)
    for block in blocks(pictures):
        shallow[block] = np.rint((pictures[block] - low) * factor).clip(0, 255)
    return shallow
