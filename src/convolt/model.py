"""`Model`: what users hold. Each method checks its arguments and hands the work on."""

from __future__ import annotations

import copy
import dataclasses
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from convolt import model_file, nn
from convolt.backends import open_device
from convolt.backends.device import Arrays
from convolt.data import Augmentation
from convolt.errors import flag, invalid, whole
from convolt.graph import Array, Program
from convolt.training import inference, step
from convolt.training.calibration import best_temperature
from convolt.training.callbacks import Callback
from convolt.training.checkpoint import Checkpoint
from convolt.training.history import History
from convolt.training.inputs import checked_scale, in_pieces, joined
from convolt.training.loop import Run
from convolt.training.metrics import Evaluation, truth_of
from convolt.training.network import Network
from convolt.training.parallel import World, writes_files
from convolt.training.plan import ClassWeights, Plan, Validation, prepare
from convolt.training.progress import is_watched
from convolt.training.summary import Profile, Summary, profile, summarize

PathLike: TypeAlias = str | os.PathLike[str]


class Model(Network):
    """Layers with their weights. Shapes are inferred and checked here.

    Arrays are NHWC. `uint8` and `uint16` arrays are pixels, which are scaled to 0–1, and floats are
    taken as they are. Methods also take picture files, folders and Pillow images.
    """

    def fit(
        self,
        x: Any,
        y: ArrayLike,
        *,
        epochs: int = 1,
        batch_size: int = 32,
        optimizer: nn.Optimizer | str | None = None,
        validation: Validation = None,
        augment: Augmentation | None = None,
        class_weights: ClassWeights | None = None,
        callbacks: Sequence[Callback] = (),
        shuffle: bool = True,
        rows: ArrayLike | None = None,
        checkpoint: Checkpoint | PathLike | None = None,
        resume: bool = False,
        progress: bool | None = None,
    ) -> History:
        """Train, going on from the present weights. Nothing happens that is not asked for.

        Args:
            optimizer: by default the last one used, or else Adam. Its state carries over from
                the last call if only the rate differs.
            validation: a pair `(x, y)`, or the fraction of each class to hold back.
            class_weights: "balanced", or factors of the loss, by label or in the classes' order.
            callbacks: called as `callback(model, history)` after each epoch. True stops training.
            rows: train on these rows of `x` and `y` only, which saves copying them. Several
                lists of equal length take turns, one for each epoch.
            checkpoint: a file that the run is saved to. `resume` goes on from it, if it exists.
            progress: by default, shown in a terminal or a notebook.
        """
        plan = Plan(
            whole("fit: epochs", epochs),
            whole("fit: batch_size", batch_size),
            self._optimizer(optimizer),
            augment or Augmentation(),
            flag("fit: shuffle", shuffle),
            callbacks,
        )
        if resume and checkpoint is None:
            raise ValueError("fit: resume=True needs the checkpoint to resume from")
        if isinstance(checkpoint, str | os.PathLike):
            checkpoint = Checkpoint(checkpoint)
        run = Run(self, prepare(self, x, y, rows, validation, class_weights), plan)
        return run.train(checkpoint, resume, is_watched() if progress is None else progress)

    def __call__(self, x: Any, *, training: bool = False) -> Array:
        """The raw outputs. In training mode, `x` is one batch, and nothing in the model changes."""
        samples = self.samples(x, pictures=not isinstance(x, np.ndarray))
        checked_scale(samples, self.pixels)
        return (step.training_outputs if training else inference.outputs)(self, samples)

    def predict(self, x: Any) -> Array:
        """A label for each sample; 0 or 1 for each of several labels; or a regression's outputs."""
        outputs, classes = self._each(x, inference.outputs), self.classes
        if classes is None:
            return outputs
        if self.task == "multilabel":
            return (outputs > 0).astype(int)
        return np.asarray(classes[inference.class_scores(self, outputs).argmax(axis=1)])

    def predict_proba(self, x: Any) -> Array:
        """A row for each sample, with the probability of each of `classes`."""
        return inference.probabilities(self, self._each(x, inference.outputs))

    def evaluate(self, x: Any, y: ArrayLike) -> Evaluation:
        samples = self.inputs(x)
        targets = self.targets(y, len(samples))
        return inference.evaluate(self, samples, targets, np.arange(len(samples)), World())

    def calibrate(self, x: Any, y: ArrayLike) -> float:
        """Set the `temperature` of the probabilities from held-out data. No label changes."""
        if self.task != "classification":
            raise ValueError("calibrate is for models that give each sample one class")
        logits = self._each(x, inference.outputs)
        truth = truth_of(self.targets(y, len(logits)), self.task)
        self.temperature = best_temperature(inference.class_scores(self, logits), truth)
        return self.temperature

    def embed(self, x: Any) -> Array:
        """The features that the head takes, as a row for each sample."""
        head = self.layer_names[self.head_place()]
        return self._each(x, lambda model, samples: inference.features(model, samples, head))

    def activations(self, x: Any) -> dict[str, Array]:
        """Each layer's output in inference mode, by name, in the order they are computed."""
        return inference.activations(self, self.inputs(x))

    def gradients(self, x: Any, y: ArrayLike) -> tuple[float, dict[str, Array]]:
        """The mean loss in training mode, and its gradient for each trainable weight."""
        samples = self.inputs(x)
        return step.gradients(self, {"x": samples, "y": self.targets(y, len(samples))})

    def run(self, program: Program, tables: Arrays) -> dict[str, Array]:
        """Run a program that reads the weights, such as one made from `trace`, on every row."""
        if program.updates:
            raise ValueError("run takes programs that update nothing: use set_weights or fit")
        if unknown := program.variables.keys() - self.structure.weights.keys():
            raise ValueError(f"the program reads {min(unknown)!r}, which is no weight of the model")
        return inference.run(self, "given", lambda: program, tables, settings=program.digest)

    def summary(self) -> Summary:
        """A table, as text, of each layer's settings, output, parameters and multiply-adds."""
        return summarize(self)

    def profile(self, batch_size: int = 32, optimizer: nn.Optimizer | str | None = None) -> Profile:
        """A table, as text, of the time and GFLOP/s of each kernel in a training step."""
        batch = whole("profile: batch_size", batch_size)
        return profile(copy.deepcopy(self), batch, self._optimizer(optimizer))

    def save(self, path: PathLike) -> None:
        """Write the model for `convolt.load`. After a `fit` under MPI, only the first rank does."""
        if writes_files():
            model_file.write_model(self, Path(path))

    def export(self, path: PathLike) -> None:
        """Write ONNX that takes float32 NHWC, and gives probabilities if the model has classes."""
        if writes_files():
            model_file.write_onnx(self, Path(path))

    def to(self, device: str, *, threads: int | None = None, precision: str = "float32") -> Model:
        """A copy on another device."""
        moved = self.engine.reopened(device, threads, precision)
        return copy.deepcopy(self, {id(self.engine): moved})

    def head_place(self) -> int:
        """The place of the last Dense or Conv in `layers`."""
        for place, layer in reversed(list(enumerate(self.layers))):
            if isinstance(layer, nn.Dense | nn.Conv):
                return place
        raise ValueError("the model has no head: none of its own layers is a Dense or a Conv")

    def with_head(self, classes: int | Iterable[Any]) -> Model:
        """A copy with a new, untrained head for so many classes, or for these labels."""
        labels = list(classes) if isinstance(classes, Iterable) else None
        count = whole("with_head: classes", classes if labels is None else len(labels))
        layers, place = nn.named(self.layers), self.head_place()
        match layers[place]:
            case nn.Dense() as head:
                layers[place] = dataclasses.replace(head, units=count)
            case nn.Conv() as head:
                layers[place] = dataclasses.replace(head, filters=count)
        loss = self.loss
        if isinstance(loss, nn.CrossEntropy):
            loss = dataclasses.replace(loss, class_weights=None)
        return self._derived(layers, 0, self.layer_names[:place], loss=loss, classes=labels)

    def slice(self, start: int = 0, stop: int | None = None) -> Model:
        """A copy of `layers[start:stop]`. Names stay, so `set_weights` takes its weights back."""
        places = range(len(self.layers))[start:stop]
        if not places:
            raise invalid("slice: start and stop", (start, stop), "such that some layer is left")
        layers, names = nn.named(self.layers)[start:stop], self.layer_names[start:stop]
        classes = self.given_classes if places.stop == len(self.layers) else None
        return self._derived(layers, places.start, names, loss=self.loss, classes=classes)

    def __repr__(self) -> str:
        summary = self.summary()
        shapes = f"{self.input_shape} to {self.output_shape}"
        return f"<Model of {len(self.layers)} layers, {shapes}, {summary.parameters:,} parameters>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _optimizer(self, given: nn.Optimizer | str | None) -> nn.Optimizer:
        return (self.optimizer or nn.Adam()) if given is None else nn.as_optimizer(given)

    def _each(self, x: Any, compute: Callable[[Network, Array], Array]) -> Array:
        """Many files are decoded a piece at a time."""
        return joined([compute(self, self.inputs(part)) for part in in_pieces(x, self.input_shape)])

    def _derived(self, layers: list[nn.Layer], start: int, kept: list[str], **others: Any) -> Model:
        """A model that begins at layer `start`, and has the weights of the layers `kept`."""
        shape = self.structure.layers[self.layer_names[start]].input.shape[1:]
        if not start:
            others |= {"resize": self.given_resize, "normalization": self.normalization}
        device, threads, precision = self.engine.options
        model = Model(
            layers,
            shape,
            seed=self.seed,
            device=device,
            threads=threads,
            precision=precision,
            **others,
        )
        model.pixels = None if start else self.pixels
        model.notes = copy.deepcopy(self.notes)
        model.frozen = frozenset(name for name in self.frozen if name.partition(".")[0] in kept)
        names = [name for name in model.variable_names if name.partition(".")[0] in kept]
        model.engine.write(self.engine.read(names))
        return model


def load(
    path: PathLike, *, device: str = "cpu", threads: int | None = None, precision: str = "float32"
) -> Model:
    """The model that `save` wrote. No code from the file is run."""
    open_device(device, threads, precision)  # A wrong option must not be blamed on the file.
    options = {"device": device, "threads": threads, "precision": precision}
    return model_file.read_model(Model, Path(path), **options)
