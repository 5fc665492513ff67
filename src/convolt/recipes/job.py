"""One training from beginning to end: read, choose, fit, calibrate, save."""

from __future__ import annotations

import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from convolt import nn
from convolt.backends import open_device
from convolt.data import Augmentation, Manifest, Survey, from_arrays, load_dataset, open_dataset
from convolt.data.pictures import PathLike
from convolt.errors import invalid, suggestion
from convolt.graph import Array
from convolt.model import Model
from convolt.recipes.features import Features
from convolt.recipes.fine_tuning import FineTuning
from convolt.recipes.narration import Narrator
from convolt.recipes.options import Options
from convolt.recipes.rare_classes import give_head_starts, has_rare_classes
from convolt.recipes.recipe import SMALL_SIDE, Approach, side_of
from convolt.recipes.scratch import Scratch
from convolt.storage import require_writable
from convolt.training.checkpoint import Checkpoint
from convolt.training.parallel import world
from convolt.training.plan import fingerprint
from convolt.training.progress import is_watched

Data: TypeAlias = PathLike | Manifest | tuple[ArrayLike, ArrayLike]

_WARMUP = 0.06


def train(
    data: Data,
    output: PathLike | None = None,
    *,
    resume: bool = False,
    progress: bool | None = None,
    **options: Any,
) -> Model:
    """A classifier of `data`, as `convolt train` makes it.

    Args:
        data: what `convolt train` takes, or a pair `(pictures, labels)` of arrays.
        output: where to save the model. A checkpoint lies beside it until then.
        resume: go on from that checkpoint, if there is one.
        progress: by default, shown in a terminal or a notebook.
        options: arch, scratch, start, weights, size, epochs, batch_size, lr, validation, augment,
            seed, device, threads and precision, as `convolt.recipes.Options` describes them.
    """
    known = [field.name for field in fields(Options)]
    for name in options.keys() - known:
        raise TypeError(f"train has no option {name!r}{suggestion(name, known)}")
    if resume and output is None:
        raise ValueError("resume needs the output path, beside which the checkpoint lies")
    return Job(data, output, Options(**options), progress).run(resume)


class Job:
    """Data that has been read, and the recipe chosen for it."""

    def __init__(
        self, data: Data, output: PathLike | None, options: Options, progress: bool | None = None
    ) -> None:
        self.first = world().first
        self.narrator = Narrator(self.first and (is_watched() if progress is None else progress))
        self.options, self.output = options, None if output is None else Path(output)
        if self.output and self.first:
            require_writable(self.output)
        # A GPU that is not there is reported before any picture is decoded.
        open_device(options.device, options.threads, options.precision)
        source = _source(data)
        survey = source.survey()
        approach = _approach(survey, options)
        with self.narrator.progress("Reading pictures") as advance:
            self.data = load_dataset(
                source,
                approach.shape,
                approach.rule,
                validation=_held_back(survey) if options.validation is None else options.validation,
                seed=options.seed,
                workers=options.threads,
                progress=advance,
            )
        self.narrator.found(self.data)
        self.recipe = approach.recipe(self.data).overruled(options)
        model, pictures = self.recipe.model, self.data.train.pictures
        if pictures.dtype != np.float32:
            model.resize = self.data.rule
        elif model.pixels is None:  # A model of other floats must refuse picture files.
            model.pixels = bool(pictures.min() >= 0 and pictures.max() <= 1)
        self.narrator.chose(approach.description, self.recipe, self.data.train)

    @property
    def checkpoint(self) -> Path | None:
        return self.output and self.output.with_name(f"{self.output.name}.checkpoint")

    def run(self, resume: bool = False) -> Model:
        """Only one `fit` changes weights, and all before it repeats exactly, so it can resume."""
        recipe, model = self.recipe, self.recipe.model
        if resume and self.checkpoint:
            exists = self.checkpoint.exists()
            self.narrator.say("Resuming." if exists else "There is no run to resume: starting one.")
        if recipe.views:
            tail = self._fit_on_features(resume)
            model.set_weights(tail.weights)
            model.history, model.temperature = tail.history, tail.temperature
        else:
            if recipe.cut:
                model.freeze(*model.layer_names[: recipe.cut])
            held = self.data.validation.pictures if self.data.validation else None
            self._fit(model, self.data.train.pictures, held, recipe.augment, resume)
        model.unfreeze()
        if self.output and self.checkpoint and self.first:
            model.save(self.output)
            self.checkpoint.unlink(missing_ok=True)
        return model

    def _fit_on_features(self, resume: bool) -> Model:
        recipe, data = self.recipe, self.data
        features, held = Features(recipe.model, recipe.cut), None
        with self.narrator.progress("Running the frozen layers") as advance:
            x = features.of(data.train.pictures, recipe.augment, recipe.views, advance)
            if data.validation:
                held = features.of(data.validation.pictures, Augmentation(), 1, advance)
        tail = recipe.model.slice(recipe.cut)
        self._fit(tail, x, held, Augmentation(), resume)
        return tail

    def _fit(
        self, model: Model, x: Array, held: Array | None, augment: Augmentation, resume: bool
    ) -> None:
        """`x` has one view or more of each training picture, and `held` the validation part."""
        recipe, train, classes = self.recipe, self.data.train, np.array(self.data.classes)
        rare, validation = has_rare_classes(train), None
        if self.data.validation and held is not None:
            validation = held, classes[self.data.validation.labels]
        history = model.fit(
            x,
            np.resize(classes[train.labels], len(x)),
            rows=np.arange(len(x)).reshape(-1, len(train)),
            epochs=recipe.epochs,
            batch_size=recipe.batch_size,
            optimizer=replace(recipe.optimizer, lr=nn.LinearDecay(recipe.lr, warmup=_WARMUP)),
            validation=validation,
            augment=augment,
            class_weights="balanced" if rare else None,
            checkpoint=self._checkpoint(),
            resume=resume,
            progress=self.narrator.aloud,
        )
        if rare:
            give_head_starts(model, x, train.counts)
        if rare and validation:  # The history must end with the scores of the model as it is saved.
            final = model.evaluate(*validation)
            history[-1].update(validation_loss=final.loss, validation_accuracy=final.accuracy)
            model.history = history
        if validation:
            model.calibrate(*validation)

    def _checkpoint(self) -> Checkpoint | None:
        """It outlives the `fit`, until the model is saved. Its settings add to those of `fit`."""
        if not self.checkpoint:
            return None
        settings = {
            "arch": self.options.arch,
            "size": self.data.shape[:2],
            "lr": self.recipe.lr,
            "augment": str(self.recipe.augment),
        }
        if self.options.start is not None or self.options.weights:
            settings["first weights"] = fingerprint(list(self.recipe.model.weights.values()))
        return Checkpoint(self.checkpoint, settings=settings, keep=True)


def _source(data: Data) -> Manifest:
    match data:
        case str() | os.PathLike() | Manifest():
            return open_dataset(data)
        case (pictures, labels):
            return from_arrays(pictures, labels)
    raise invalid("train: data", data, "a path, a data set's name, or a pair (pictures, labels)")


def _approach(survey: Survey, options: Options) -> Approach:
    """Photos are worth a pretrained network, unless they are to be shrunk to thumbnails."""
    own = side_of((survey.height, survey.width))
    wanted = side_of(options.sides) if options.sides else own
    photos = survey.channels in (1, 3) and max(own, wanted) > SMALL_SIDE <= wanted
    asked = options.start is not None or options.weights or options.arch
    fine_tunes = (photos or asked) and not options.forbids_pretrained
    return (FineTuning if fine_tunes else Scratch)(survey, options)


def _held_back(survey: Survey) -> float:
    """A tenth, or less where that is more than a fair estimate of the accuracy needs."""
    return min(0.1, max(1000, 5 * survey.classes) / survey.count)
