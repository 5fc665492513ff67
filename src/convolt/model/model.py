"""`Model`: what users hold. Each method checks its arguments and hands the work on."""

from __future__ import annotations

import copy
import operator
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from convolt import backends, nn
from convolt.backends.device import Arrays
from convolt.data.augmentation import Augmentation
from convolt.display.terminal import is_watched
from convolt.errors import flag, invalid, whole
from convolt.graph import Array, Program
from convolt.model import file, onnx_file
from convolt.model.callbacks import Callback, EarlyStopping
from convolt.model.contents import Contents, new_state
from convolt.model.description import TARGETS, Description, Supervised
from convolt.model.experience import Experience
from convolt.model.fitting import ClassWeights, Examples, Fitting, Supervisor, Validation
from convolt.model.inference import FEATURES, Inference, count_of, joined
from convolt.model.loading import opened
from convolt.model.maps import Maps
from convolt.model.preprocessing import Preprocessing
from convolt.model.profile import Profile, profile
from convolt.model.summary import Summary, summarize
from convolt.nn.symbols import are_symbols
from convolt.training.checkpoint import Checkpoint
from convolt.training.engine import filled
from convolt.training.history import History
from convolt.training.loop import Course, Run
from convolt.training.parallel import writes_files
from convolt.training.state import State

PathLike: TypeAlias = str | os.PathLike[str]
UNFAMILIAR = "input/unfamiliar"


class Model(Contents):
    """Layers with their weights: `Model([layers], input_shape)`, or `Model(inputs, outputs)`.

    Arrays are NHWC. `uint8` and `uint16` arrays are pixels, which are scaled to 0–1, and floats are
    taken as they are. Methods also take picture files, folders and Pillow images. Their `white` is
    the value of white in deep pictures, where that differs from the training data's.

    Args:
        loss: a name or a `Loss`. It decides the task, unless `task` names one.
        loss_weights: with several outputs, the factor of each one's loss.
        classes: a label for each output.
        resize: the `ResizeRule` for picture files.
        normalization: a `Normalization`, applied after pixels are scaled.
    """

    def __init__(
        self,
        layers: Any = None,
        input_shape: Any = None,
        *,
        inputs: Any = None,
        outputs: Any = None,
        loss: Any = None,
        loss_weights: Any = None,
        task: Any = None,
        classes: Any = None,
        resize: Any = None,
        normalization: Any = None,
        seed: int = 0,
        device: str = "cpu",
        threads: int | None = None,
        precision: str = "float32",
    ) -> None:
        first, second = inputs or layers, input_shape if outputs is None else outputs
        description = Description.of(first, second, loss, loss_weights, task, normalization)
        state = new_state(description.architecture, seed, device, threads, precision)
        preprocessing = Preprocessing.of(description.architecture).with_setting("resize", resize)
        super().__init__(description, preprocessing, state, Experience(), {})
        self.classes = classes

    def fit(
        self,
        x: Any,
        y: Any,
        *,
        epochs: int = 1,
        batch_size: int = 32,
        optimizer: nn.Optimizer | str | None = None,
        validation: Validation = None,
        augment: Augmentation | None = None,
        class_weights: ClassWeights | None = None,
        callbacks: Sequence[Callback | EarlyStopping] = (),
        shuffle: bool = True,
        rows: ArrayLike | None = None,
        checkpoint: Checkpoint | PathLike | None = None,
        resume: bool = False,
        progress: bool | None = None,
        white: int | None = None,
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
        epochs, batch_size = whole("fit: epochs", epochs), whole("fit: batch_size", batch_size)
        if not isinstance(augment := augment or Augmentation(), Augmentation):
            raise invalid("fit: augment", augment, "like Augmentation(shift=2, flip=True)")
        if resume and checkpoint is None:
            raise ValueError("fit: resume=True needs the checkpoint to resume from")
        if isinstance(checkpoint, str | os.PathLike):
            checkpoint = Checkpoint(checkpoint)
        with self.state.engine.turn:
            samples, preprocessing = self.preprocessing.first_tables(x, white)
            description = self.description.settled(y)
            fitting = Fitting(description, Examples.of(description, samples, y, rows))
            fitting = fitting.validated(
                validation,
                lambda x: preprocessing.tables(x, white),
                self.state.seed,
                Path(checkpoint.path) if checkpoint and resume else None,
            ).weighted(class_weights)
            supervisor = Supervisor(fitting, self.state, callbacks, self._call_back)
            course = Course(
                Supervised(description, augment),
                fitting.tables,
                fitting.train.rows,
                epochs,
                batch_size,
                self._optimizer(optimizer),
                flag("fit: shuffle", shuffle),
            )
            run = Run(self.state, course, supervisor)
            run.prepare(checkpoint, resume, lambda: fitting.settings(augment, supervisor.stopper))
            self.experience = self.experience.after_training(samples, fitting.train.rows)
            self.description, self.preprocessing = description, preprocessing
            try:
                with self.state.engine.device.holding(*fitting.held_samples):
                    run.train(is_watched() if progress is None else progress)
            finally:
                self.state = run.state
            return self.state.history

    def __call__(self, x: Any, *, training: bool = False, white: int | None = None) -> Any:
        """The raw outputs. In training mode, `x` is one batch, and nothing in the model changes."""
        if not isinstance(x, np.ndarray) and are_symbols(x):
            raise ValueError("a Model cannot be called as a layer: put its layers in a Block")
        inference = self.inference
        samples = self.preprocessing.tables(x, white, resize_arrays=False)
        outputs = (inference.training_outputs if training else inference.outputs)(samples)
        return self._by_output(outputs.values())

    def predict(self, x: Any, *, white: int | None = None) -> Any:
        """A label for each sample; 0 or 1 for each of several labels; measurements; or masks.

        Masks have their pictures' sizes, and so come in a list if those differ.
        """
        if maps := Maps.of(self):
            return maps.results(x, white, maps.task.decode)
        outputs = self._each(x, white, self.inference.outputs)
        tasks = self.description.named_tasks()
        return self._by_output(task.decode(outputs[name]) for name, task in tasks)

    def predict_proba(self, x: Any, *, white: int | None = None) -> Any:
        """A row for each sample, with the probability of each of `classes`."""
        if maps := Maps.of(self):
            return maps.results(x, white, maps.task.probabilities)
        if all(task.classes is None for task in self.description.tasks):
            raise ValueError(
                f"the model gives {self.output_shape}, not a score for each class, so it has no "
                "probabilities: use predict()"
            )
        outputs = self._each(x, white, self.inference.outputs)
        tasks = self.description.named_tasks()
        return self._by_output(self.inference.answers(task, outputs[name]) for name, task in tasks)

    def predict_interval(self, x: Any, *, white: int | None = None) -> tuple[Array, Array]:
        """For a calibrated regression: a low and a high end that hold 90% of true values."""
        if not hasattr(self.task, "interval"):
            raise ValueError("intervals are for models that have one output, of measurements")
        ends: tuple[Array, Array] = self.task.interval(self.predict(x, white=white))
        return ends

    def evaluate(
        self, x: Any, y: Any, *, groups: ArrayLike | None = None, white: int | None = None
    ) -> Any:
        """An `Evaluation`. Its intervals allow for the samples of each group being alike."""
        if maps := Maps.of(self):
            evaluation = maps.evaluation(x, y, white)
            return replace(evaluation, groups=_numbered(groups, evaluation.count))
        outputs = self._each(x, white, self.inference.outputs)
        targets = Examples.of(self.description, outputs, y).targets
        numbers = _numbered(groups, count_of(outputs))
        return self._by_output(self.inference.evaluations(outputs, targets, numbers))

    def calibrate(
        self,
        x: Any,
        y: Any,
        *,
        groups: ArrayLike | None = None,
        white: int | None = None,
        **aim: Any,
    ) -> Any:
        """Set the `temperature` of the probabilities from held-out data, and give it.

        No label changes, unless a threshold between two classes is asked for: with `recall=0.95` or
        `false_alarms=0.05`, and `positive=` for the class that is to be found. Of several labels,
        each gets its threshold. A regression gets the intervals of `predict_interval`.
        """
        self.calibrate_on(self._each(x, white, self.inference.outputs), y, groups, **aim)
        return self.temperature

    def calibrate_on(self, outputs: Arrays, y: Any, groups: ArrayLike | None, **aim: Any) -> None:
        """`calibrate`, from raw outputs by name. They may be those of other, similar models."""
        targets = Examples.of(self.description, outputs, y).targets
        numbers = _numbered(groups, count_of(outputs))
        tasks = tuple(
            task.calibrated(outputs[name], targets[TARGETS + name], numbers, **aim)
            for name, task in self.description.named_tasks()
        )
        if all(map(operator.is_, tasks, self.description.tasks)):
            raise ValueError("the model's task has nothing to calibrate")
        self.description = replace(self.description, tasks=tasks)

    def embed(self, x: Any, *, white: int | None = None) -> Array:
        """The features that the head takes, as a row for each sample."""
        return self._each(x, white, self.inference.outputs_and_features)[FEATURES]

    def unfamiliar(self, x: Any, *, white: int | None = None) -> Array:
        """Whether each picture is unlike those that `convolt.train` made the model from."""
        if not self.experience.familiarity:
            raise ValueError("the model does not know what its training pictures were like")
        return self._each(x, white, self.judged)[UNFAMILIAR]

    def judged(self, samples: Arrays) -> Arrays:
        """The outputs by name, and `UNFAMILIAR` if the model can tell."""
        if not (familiarity := self.experience.familiarity):
            return self.inference.outputs(samples)
        found = self.inference.outputs_and_features(samples)
        return found | {UNFAMILIAR: familiarity.unfamiliar(found.pop(FEATURES), *samples.values())}

    def activations(self, x: Any, *, white: int | None = None) -> dict[str, Array]:
        """Each layer's output in inference mode, by name, in the order they are computed."""
        return self.inference.activations(self.preprocessing.tables(x, white))

    def gradients(self, x: Any, y: Any) -> tuple[float, dict[str, Array]]:
        """The mean loss in training mode, and its gradient for each trainable weight."""
        samples, targets, _ = Examples.of(self.description, self.preprocessing.tables(x), y)
        return self.inference.gradients({**samples, **targets})

    def inputs(self, x: Any, *, white: int | None = None) -> Any:
        """An array, file, folder or Pillow image, or a list of those, as a checked array."""
        return self._by_input(self.preprocessing.tables(x, white).values())

    def trace(self) -> nn.Trace:
        """The inference graph, from a float32 table for each input: by default, "x"."""
        return self.architecture.trace()

    def run(self, program: Program, tables: Arrays) -> dict[str, Array]:
        """Run a program that reads the weights, such as one made from `trace`, on every row."""
        if program.updates:
            raise ValueError("run takes programs that update nothing: use set_weights or fit")
        if unknown := program.variables.keys() - self.architecture.structure.weights.keys():
            raise ValueError(f"the program reads {min(unknown)!r}, which is no weight of the model")
        return self.inference.given(program, tables)

    def summary(self) -> Summary:
        """A table, as text, of each layer's settings, output, parameters and multiply-adds."""
        return summarize(self.architecture, self.state.frozen)

    def profile(
        self,
        batch_size: int = 32,
        optimizer: nn.Optimizer | str | None = None,
        *,
        detailed: bool = False,
    ) -> Profile:
        """A table, as text, of a training step's time: by kind of kernel and by layer.

        `detailed` lists every kernel instead.
        """
        batch, state = whole("profile: batch_size", batch_size), copy.deepcopy(self.state)
        unknown = {x.name: None for x in self.architecture.inputs if not x.takes_pixels}
        description = self.description.with_normalization(unknown)
        return profile(description, state, batch, self._optimizer(optimizer), detailed)

    def save(self, path: PathLike) -> None:
        """Write the model for `convolt.load`. After a `fit` under MPI, only the first rank does."""
        if writes_files():
            file.write_model(self, Path(path))

    def export(self, path: PathLike) -> None:
        """Write ONNX that takes float32 NHWC, and gives probabilities if the model has classes."""
        if writes_files():
            onnx_file.write_onnx(self, Path(path))

    def to(self, device: str, *, threads: int | None = None, precision: str = "float32") -> Model:
        """A copy on another device."""
        placement = {"device": device, "threads": threads, "precision": precision}
        engine = self.state.engine
        return copy.deepcopy(self, {id(engine): filled(placement, engine.read())})

    def with_head(self, classes: int | Iterable[Any]) -> Model:
        """A copy with a new, untrained head for so many classes, or for these labels."""
        description = self.description.with_head(classes)
        return self.derived(description, self.preprocessing, self.architecture.head.owner)

    def slice(self, start: int | str = 0, stop: int | str | None = None) -> Model:
        """A copy of the layers from `start` up to `stop`, which are places in `layers` or names.

        Names stay, so `set_weights` takes its weights back.
        """
        description = self.description.slice(start, stop)
        own = description.architecture.nodes[0].name == self.architecture.nodes[0].name
        return self.derived(
            description, self.preprocessing if own else Preprocessing.of(description.architecture)
        )

    @property
    def inference(self) -> Inference:
        return Inference(self.description, self.state)

    def __repr__(self) -> str:
        shapes, size = f"{self.input_shape} to {self.output_shape}", self.summary().parameters
        return f"<Model of {len(self.layers)} layers, {shapes}, {size:,} parameters>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _optimizer(self, given: nn.Optimizer | str | None) -> nn.Optimizer:
        return (self.state.optimizer or nn.Adam()) if given is None else nn.as_optimizer(given)

    def _call_back(self, state: State, callbacks: list[Callback]) -> tuple[State, list[object]]:
        self.state = state
        verdicts = [callback(self, state.history) for callback in callbacks]
        return self.state, verdicts

    def _each(self, x: Any, white: int | None, compute: Callable[[Arrays], Arrays]) -> Arrays:
        parts = [compute(samples) for samples in self.preprocessing.batches(x, white)]
        return {name: joined([part[name] for part in parts]) for name in parts[0]}


def load(
    path: PathLike,
    *,
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "float32",
    normalization: nn.Normalization | str | None = None,
    classes: Any = None,
    **importing: Any,
) -> Model:
    """The model that `save` wrote, or the network in an ONNX file. No code from the file is run.

    Args:
        normalization: how pictures are prepared, where the file does not say: a `Normalization`,
            or the name of a convention such as "imagenet".
        classes: a label for each output.
        importing: for ONNX, any of `input_shape`, `layout`, `outputs` and `task`.
    """
    backends.open_device(device, threads, precision)  # A wrong option is not the file's fault.
    placement = {"device": device, "threads": threads, "precision": precision}
    return Model.of(opened(Path(path), placement, normalization, classes, importing))


def _numbered(groups: ArrayLike | None, count: int) -> Array | None:
    if groups is None:
        return None
    if (names := np.asarray(groups)).shape != (count,):
        raise invalid("groups", groups, f"a name or number for each of the {count:,} samples")
    named = np.array([x is not None and x == x for x in names.tolist()])  # NaN equals nothing.
    if not named.all():
        raise ValueError(
            f"the group of sample {named.argmin()} is missing: give it a name of its own"
        )
    return np.unique(names.astype(str) if names.dtype == object else names, return_inverse=True)[1]
