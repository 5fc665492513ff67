"""A fair score of a model on a data set: without the pictures that it learned from."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from convolt.data import Manifest, Part, load_evaluation
from convolt.data.pictures import PathLike
from convolt.data.pixels import UNDECIDED
from convolt.findings import Finding
from convolt.model import Model
from convolt.tasks import Evaluation


class Scored(NamedTuple):
    evaluation: Evaluation
    part: Part
    findings: list[Finding]

    def as_dict(self, data: PathLike) -> dict[str, Any]:
        return self.evaluation.as_dict() | {"notes": self._notes(data)}

    def write_report(self, path: PathLike, model: Model, name: PathLike, data: PathLike) -> None:
        """`name` is the model's, and `data` is where the pictures came from."""
        from convolt.report.page import write_report

        files = [file.removeprefix(_parent(data)) for file in self.part.names]
        title, notes = f"{Path(name).name} on {Path(data).resolve().name}", self._notes(data)
        pictures = self.part.originals()["x"]
        write_report(path, model, pictures, self.evaluation, files=files, title=title, notes=notes)

    def _notes(self, data: PathLike) -> list[str]:
        return [finding.summary.replace(_parent(data), "") for finding in self.findings]


def _parent(data: PathLike) -> str:
    """Reports get passed on, so they do not say where on this computer the data is."""
    return f"{Path(data).parent}{os.sep}" if Path(data).parent.name else ""


def score(
    model: Model, data: PathLike | Manifest, *, include_trained: bool = False, **options: Any
) -> Scored:
    """What `convolt evaluate` gives. `options` are those of `load_evaluation`."""
    model.description.require_one_picture()
    classes = model.task.names
    options = {"pixels": model.pixels or UNDECIDED, **options}
    options["task"] = options.get("task") or model.task.learns_from.task
    part, findings = load_evaluation(data, model.input_shape, model.resize, classes, **options)
    if not (fingerprints := model.experience.fingerprints):
        summary = "The model has no record of its training pictures: any among these flatter it"
        findings.append(Finding("duplicates", summary))
    elif (known := fingerprints.contains(part.pictures)).any():
        count = f"{known.sum():,} of the {len(part):,} pictures"
        if include_trained:
            summary = f"The model was trained on {count}, so these scores are too good"
        elif known.all():
            raise ValueError(
                f"the model was trained on all {len(part):,} pictures, so a score says nothing "
                "about new ones: give other pictures, or --include-trained"
            )
        else:
            summary = (
                f"Left out: {count}, which the model was trained on (--include-trained scores them)"
            )
            part = part.select(np.flatnonzero(~known))
        findings.append(Finding("duplicates", summary))
    return Scored(model.evaluate(**part.originals(options.get("progress"))), part, findings)
