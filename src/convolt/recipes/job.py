"""One training from beginning to end: read, choose, fit, calibrate, save."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from convolt import backends
from convolt.data import (
    Manifest,
    Part,
    ReadOptions,
    Survey,
    from_arrays,
    load_dataset,
    open_dataset,
)
from convolt.data.pictures import PathLike
from convolt.data.splits import folds
from convolt.display.terminal import is_watched, progress
from convolt.errors import invalid, suggestion
from convolt.findings import Finding
from convolt.graph import Array
from convolt.model import Model
from convolt.model.fitting import fingerprint
from convolt.recipes.choosing import approach_for, reconsidered
from convolt.recipes.frozen_learner import FrozenLearner
from convolt.recipes.learner import Learner
from convolt.recipes.narration import Narrator
from convolt.recipes.options import Options
from convolt.recipes.recipe import Recipe
from convolt.recipes.resumed import Resumed
from convolt.recipes.segmentation import CropLearner
from convolt.recipes.transfer import FEW, FrozenRecipe, Transfer
from convolt.report.scoring import Scored
from convolt.storage import claiming
from convolt.training.checkpoint import Checkpoint
from convolt.training.holdout import HoldOut
from convolt.training.parallel import world

Data: TypeAlias = PathLike | Manifest | tuple[ArrayLike, ArrayLike]


def train(
    data: Data,
    output: PathLike | None = None,
    *,
    groups: ArrayLike | None = None,
    resume: bool = False,
    progress: bool | None = None,
    **options: Any,
) -> Model:
    """A model of `data`, as `convolt train` makes it. `model.notes["validation"]` has its scores.

    Args:
        data: what `convolt train` takes, or a pair `(pictures, labels)`. The pictures are an
            array, or a list of paths.
        output: where to save the model. A checkpoint lies beside it until then.
        groups: for such a pair, a name for each picture. No split parts a group.
        resume: go on from that checkpoint, if there is one.
        progress: by default, shown in a terminal or a notebook.
        options: those of `convolt.recipes.Options`, such as epochs and folds, and those of
            `convolt.data.ReadOptions`, such as label and group.
    """
    own, reading = ({field.name for field in fields(kind)} for kind in (Options, ReadOptions))
    for name in options.keys() - own - reading:
        raise TypeError(f"train has no option {name!r}{suggestion(name, own | reading)}")
    if resume and output is None:
        raise ValueError("resume needs the output path, beside which the checkpoint lies")
    read = {name: options.pop(name) for name in reading & options.keys()}
    if groups is not None:
        if not isinstance(data, tuple | list):
            raise ValueError("groups are for a pair (pictures, labels): name a column with group=")
        read["groups"] = groups
    with claimed(output):
        return Job(data, output, Options(**options), progress, resume=resume, **read).run()[0]


@contextmanager
def claimed(output: PathLike | None) -> Iterator[None]:
    """Keep any other run from writing to the same path."""
    with claiming(Path(output)) if output is not None and world().first else nullcontext():
        yield


class Job:
    """Data that has been read, and the recipe chosen for it."""

    def __init__(
        self,
        data: Data,
        output: PathLike | None,
        options: Options,
        shown: bool | None = None,
        *,
        resume: bool = False,
        **reading: Any,
    ) -> None:
        self.first, self.options, self.resume = world().first, options, resume
        self.narrator = Narrator(self.first and (is_watched() if shown is None else shown))
        self.output = None if output is None else Path(output)
        # A GPU that is not there is reported before any picture is decoded.
        backends.open_device(*options.placement.values())
        if (resumed := self._resumed(0)) and resumed.is_whole and not options.folds:
            self.options = options = resumed.continued(options)
        manifest = _manifest(data, **reading)
        self.narrator.say(manifest.description(notes=False))
        survey = manifest.survey()
        self.approach = approach_for(manifest, survey, options, self.narrator.aloud)
        self._learner = CropLearner if manifest.kind.per_pixel else Learner
        with progress("Reading pictures", shown=self.narrator.aloud) as advance:
            shape, rule = self.approach.shape, self.approach.rule
            self.data = load_dataset(
                manifest, shape, rule, validation=0, workers=options.threads, progress=advance
            )
        self._settings: dict[str, Any] = {}
        self.narrator.found(self.data)
        self.approach = reconsidered(
            self.approach, self.data.train, survey, options, self.narrator.aloud
        )
        fraction = _usual_fraction(survey) if options.validation is None else options.validation
        scores_itself = (
            isinstance(self.approach, Transfer)
            and len(self.data.train) <= FEW
            and not (options.validation is not None or options.folds or self.data.validation)
        )
        known = len(self.data.findings)
        self._divide(0 if scores_itself else fraction)
        self.narrator.found(self.data, known)
        self.recipe = self._recipe(self.train, 0)
        if scores_itself and isinstance(self.recipe, FrozenRecipe):
            fresh = self._fresh(self.train)
            self.recipe, self.split = self.recipe.scoring_itself(self.train, fresh, options.seed)
            self.held = None if (rows := self.recipe.judged) is None else self.train.select(rows)
        if self.split:
            self.narrator.say(self.split)
        if options.aim:
            judged = self.held or (self.train if self.folds else None)
            y, groups = (judged.targets, judged.groups) if judged else (np.empty(0), None)
            self.recipe.task.require_aim(y, groups, **options.aim)
        self.narrator.chose(self.approach.description, self.recipe)

    def checkpoint(self, fold: int = 0) -> Path | None:
        ending = f".fold{fold}.checkpoint" if fold else ".checkpoint"
        return self.output and self.output.with_name(self.output.name + ending)

    @property
    def can_resume(self) -> bool:
        return any(path and path.exists() for path in map(self.checkpoint, (0, 1)))

    def run(self) -> tuple[Model, Scored | None]:
        """The model, and a score from pictures that were judged without being learned from."""
        if self.resume:
            self.narrator.say(
                "Resuming." if self.can_resume else "There is no run to resume: starting one."
            )
        tried = [self._fold(number) for number in range(1, len(self.folds) + 1)]
        if tried:
            self.narrator.say("Training on all the pictures.")
        learner, result = self._fit(self.recipe, self.train, self.held, 0)
        model, part, scored = learner.finished(), self.held, None
        if tried:
            part = self.train.select(np.concatenate(self.folds))
        if part:
            evaluation = learner.scored(model, tried or [result], part, **self.options.aim)
            scored = Scored(evaluation, part, [Finding("ignored", self.split), *self.data.findings])
            model.notes["validation"] = evaluation.brief()
            self.narrator.calibrated(model)
        self.narrator.cost(model)
        if self.output and self.first:
            model.save(self.output)
            for path in filter(None, map(self.checkpoint, range(len(tried) + 1))):
                Checkpoint(path).remove()
        if not self.options.precision:  # It is to answer as its file will.
            model = model.to(self.options.device, threads=self.options.threads)
        return model, scored

    def _divide(self, fraction: float) -> None:
        """Settle `train`, and either `held` or the rows of each of its `folds`."""
        data, options, self.folds = self.data, self.options, []
        if options.folds:
            whole = data.train.joined(data.validation) if data.validation else data.train
            self.train, self.held = whole, None
            fresh = self._fresh(whole)
            chosen = folds(whole.groups, whole.strata, options.folds, options.seed)
            self.folds = [rows[fresh[rows]] for rows in chosen if fresh[rows].any()]
            self.split = f"Cross-validated in {options.folds} folds, {whole.grouping}."
            return
        if fraction and not data.validation:
            train, path = data.train, self.checkpoint() if self.resume else None
            task = HoldOut(
                train.pictures, train.strata, np.arange(len(train)), fraction, options.seed
            )
            self.data = data.holding_out(fraction, options.seed, task.resumed(path))
            self._settings = {} if self.data.held is None else task.settings(self.data.held)
        self.train, self.held, self.split = (
            self.data.train,
            self.data.validation,
            self.data.split or "The validation part is scored." * bool(self.data.validation),
        )
        if self.held and not (fresh := self._fresh(self.held)).all():
            self.held = self.held.select(np.flatnonzero(fresh)) if fresh.any() else None

    def _fresh(self, part: Part) -> Array:
        """Which pictures can be scored on: those that no earlier model was trained on."""
        if not self.approach.fingerprints:
            return np.ones(len(part), bool)
        if (known := self.approach.fingerprints.contains(part.pictures)).any():
            count = f"{known.sum():,} of the {len(part):,} pictures to be scored"
            self.narrator.say(f"The earlier model was trained on {count}: they do not count.")
        return ~known

    def _resumed(self, fold: int) -> Resumed | None:
        return Resumed.of(self.checkpoint(fold) if self.resume else None)

    def _recipe(self, train: Part, fold: int) -> Recipe | FrozenRecipe:
        resumed = self.approach.resumed = self._resumed(fold)
        options = resumed.continued(self.options) if resumed else self.options
        return self.approach.recipe(train, self.data.pixels).overruled(options)

    def _fold(self, number: int) -> Any:
        """The result for one fold, of a model whose every choice was made without it."""
        self.narrator.say(f"Fold {number} of {len(self.folds)}.")
        held = self.folds[number - 1]
        train = self.train.select(np.delete(np.arange(len(self.train)), held))
        return self._fit(self._recipe(train, number), train, self.train.select(held), number)[1]

    def _fit(
        self, recipe: Recipe | FrozenRecipe, train: Part, held: Part | None, fold: int
    ) -> tuple[Learner | CropLearner | FrozenLearner, Any]:
        """Checkpoints outlive their `fit`, until the model is saved."""
        settings = self._settings | {
            "arch": self.options.arch,
            "size": self.data.shape[:2],
            "effort": self.options.effort,
            "augment": str(recipe.augment),
        }
        if isinstance(recipe, Recipe):
            settings["lr"] = recipe.lr
        if self.options.start is not None or self.options.weights:
            settings["first weights"] = fingerprint(recipe.model.weights.values())
        path = self.checkpoint(fold)
        learner = (
            FrozenLearner(recipe, train, held, self.narrator.aloud, self.options)
            if isinstance(recipe, FrozenRecipe)
            else self._learner(recipe, train, held, self.narrator.aloud)
        )
        return learner, learner.fit(
            Checkpoint(path, settings=settings, keep=True) if path else None, self.resume
        )


def _manifest(data: Data, **reading: Any) -> Manifest:
    match data:
        case str() | os.PathLike() | Manifest():
            return open_dataset(data, **reading)
        case (pictures, labels):
            return from_arrays(pictures, labels, **reading)
    raise invalid("train: data", data, "a path, a data set's name, or a pair (pictures, labels)")


def _usual_fraction(survey: Survey) -> float:
    """A tenth, or less where that is more than a fair estimate of the accuracy needs."""
    return min(0.1, max(1000, 5 * survey.classes) / survey.count)
