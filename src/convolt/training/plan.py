"""The arguments of one `fit`, checked before anything about the model changes."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from convolt import nn
from convolt.data import Augmentation
from convolt.data.splits import TooFewPictures, fingerprints, split_groups
from convolt.errors import choice, invalid, not_negative, suggestion
from convolt.graph import Array
from convolt.training.callbacks import Callback, EarlyStopping
from convolt.training.inputs import checked_scale
from convolt.training.metrics import truth_of
from convolt.training.network import Network

Validation: TypeAlias = tuple[Any, ArrayLike] | float | None
ClassWeights: TypeAlias = str | Mapping[Any, float] | Sequence[float]


class Part(NamedTuple):
    """Some rows of a table of samples and of its targets."""

    x: Array
    y: Array
    rows: Array


@dataclass(frozen=True)
class Data:
    train: Part
    validation: Part | None
    weights: Array | None
    """A factor for each sample's loss."""
    classes: list[Any] | None
    pixels: bool | None

    @property
    def tables(self) -> dict[str, Array]:
        weights = {} if self.weights is None else {"weight": self.weights}
        return {"x": self.train.x, "y": self.train.y, **weights}

    def fingerprints(self) -> dict[str, str]:
        """A short description of each array, which changes if the array does."""
        train, held = self.train, self.validation
        return {
            "training samples": f"{train.rows.size} rows, {fingerprint([train.x, train.rows])}",
            "training labels": fingerprint([train.y]),
            "validation data": f"{held.rows.size} rows, {fingerprint(held)}" if held else "none",
            "class weights": "none" if self.weights is None else fingerprint([self.weights]),
        }


@dataclass(frozen=True)
class Plan:
    epochs: int
    batch_size: int
    optimizer: nn.Optimizer
    augment: Augmentation
    shuffle: bool
    callbacks: Sequence[Callback]

    def __post_init__(self) -> None:
        if not isinstance(self.augment, Augmentation):
            raise invalid("fit: augment", self.augment, "like Augmentation(shift=2, flip=True)")
        if not (isinstance(self.callbacks, Sequence) and all(map(callable, self.callbacks))):
            raise invalid("fit: callbacks", self.callbacks, "a list of functions")

    @property
    def stopper(self) -> EarlyStopping | None:
        return next((one for one in self.callbacks if isinstance(one, EarlyStopping)), None)


def prepare(
    network: Network,
    x: Any,
    y: ArrayLike,
    rows: ArrayLike | None,
    validation: Validation,
    class_weights: ClassWeights | None,
) -> Data:
    samples = network.samples(x)
    pixels = checked_scale(samples, network.pixels)
    classes = network.given_classes or network.loss.classes(y, network.output_shape)
    targets = network.targets(y, len(samples), classes)
    train, held = Part(samples, targets, _checked_rows(rows, len(samples))), None
    pixels = pixels if network.pixels is None else network.pixels
    if isinstance(validation, Real):
        if validation:
            train, held = _split(network, train, float(validation))
    elif isinstance(validation, tuple | list) and len(validation) == 2:
        others = network.samples(validation[0])
        checked_scale(others, pixels)
        answers = network.targets(validation[1], len(others), classes)
        held = Part(others, answers, np.arange(len(others)))
    elif validation is not None:
        raise invalid("fit: validation", validation, "a pair (x, y) or a fraction")
    weights = None
    if class_weights is not None:
        if network.task != "classification" or classes is None:
            raise ValueError("fit: class_weights are for models that give each sample one class")
        truth = truth_of(targets, network.task)[train.rows.ravel()]
        factors = _class_factors(class_weights, classes, truth)
        weights = factors[targets] if targets.ndim == 1 else targets @ factors
    return Data(train, held, weights, classes, pixels)


def _checked_rows(rows: ArrayLike | None, count: int) -> Array:
    if rows is None:
        return np.arange(count)
    array = np.asarray(rows)
    is_list = array.ndim in (1, 2) and array.size and array.dtype.kind in "iu"
    if not (is_list and array.min() >= 0 and array.max() < count):
        raise invalid("fit: rows", rows, f"a list of row numbers from 0 to {count - 1}")
    return array.astype(np.int64)


def _split(network: Network, part: Part, fraction: float) -> tuple[Part, Part]:
    if part.rows.ndim > 1:
        raise invalid("fit: validation", fraction, "a pair (x, y) when epochs differ in their rows")
    classifies = network.task == "classification"
    labels = truth_of(part.y, network.task)[part.rows] if classifies else None
    try:
        kept, held = split_groups(fingerprints(part.x)[part.rows], labels, fraction, network.seed)
    except TooFewPictures:  # Each class is one sample, repeated: its copies must then part.
        kept, held = split_groups(part.rows, labels, fraction, network.seed)
    return part._replace(rows=part.rows[kept]), part._replace(rows=part.rows[held])


def _class_factors(weights: ClassWeights, classes: list[Any], truth: Array) -> Array:
    if isinstance(weights, str):
        choice("fit: class_weights", weights, ["balanced"])
        counts = np.bincount(truth, minlength=len(classes))
        return np.float32(len(truth) / np.count_nonzero(counts)) / counts.clip(1).astype(np.float32)
    if not isinstance(weights, Mapping):
        if np.shape(weights) != (len(classes) - classes.count(None),):
            raise invalid("fit: class_weights", weights, "a number for each class")
        weights = dict(zip(classes, weights, strict=False))
    if unknown := [label for label in weights if label not in classes]:
        near = suggestion(unknown[0], map(str, classes))
        raise ValueError(f"fit: class_weights names {unknown[0]!r}, which is no class{near}")
    factors = [not_negative("fit: a class weight", weights.get(label, 1)) for label in classes]
    return np.array(factors, np.float32)


def fingerprint(arrays: Sequence[Array]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.data)
    return f"hash {digest.hexdigest()[:16]}"
