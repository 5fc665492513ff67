"""Convolt as a scikit-learn estimator."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import Tags, check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )
except ModuleNotFoundError as error:
    raise ImportError(
        f"convolt.sklearn needs the sklearn extra ({error}): pip install scikit-learn"
    ) from error

from convolt import nn
from convolt.data import Augmentation, PixelFormat, pixel_statistics, read_pictures
from convolt.data.layouts.arrays import paths_of
from convolt.errors import choice, invalid
from convolt.graph import Array, Shape
from convolt.model import Model
from convolt.recipes import train
from convolt.tasks.labels import match
from convolt.zoo import ARCHITECTURES

_CHECKS = {"allow_nd": True, "dtype": "numeric"}


class Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A network that is built and trained anew by each `fit`, and then kept as `model_`.

    `X` holds pictures, (N, H, W) or (N, H, W, C), their paths, or rows of features. Pictures of
    `uint8` and `uint16` are pixels. Each channel, or each feature, is standardised in the model.

    Args:
        layers: the name of an architecture, or a list of layers, to which a `Dense` with an
            output for each class is added unless it ends in one. By default, a small
            convolutional network for pictures and one hidden layer for features.
        input_shape: the shape that a row of `X` is given, as for flattened pictures.
        effort: quick, normal or best. With it, `convolt.train` chooses the network and how to train
            it, in place of the settings from `epochs` to `class_weight`. Paths without `layers`
            get the normal effort.
        optimizer: by default, AdamW at `learning_rate`, which decays along a cosine.
        class_weight: "balanced", or factors of the loss by label.
    """

    def __init__(
        self,
        layers: str | Sequence[nn.Layer] | None = None,
        input_shape: Sequence[int] | None = None,
        *,
        effort: str | None = None,
        epochs: int = 20,
        batch_size: int = 32,
        learning_rate: float = 5e-3,
        optimizer: nn.Optimizer | str | None = None,
        augment: Augmentation | None = None,
        class_weight: str | dict[Any, float] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        device: str = "cpu",
        threads: int | None = None,
    ) -> None:
        self.layers = layers
        self.input_shape = input_shape
        self.effort = effort
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.optimizer = optimizer
        self.augment = augment
        self.class_weight = class_weight
        self.random_state = random_state
        self.device = device
        self.threads = threads

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """`groups` has a name for each picture. The recipe's own folds keep each group whole."""
        x: Any = paths_of(X)
        if are_paths := x is not None:
            check_consistent_length(x, labels := column_or_1d(y))
        else:
            x, labels = validate_data(self, X, y, **_CHECKS)
        check_classification_targets(labels)
        classes, indices = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes[0]}, and there must be at least two")
        names = classes.astype(int if classes.dtype.kind == "f" else classes.dtype).tolist()
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        if self.effort or (are_paths and self.layers is None):
            x = x if are_paths else self._samples(x)
            model = self._by_recipe(x, np.array(names)[indices], groups, seed)
        else:
            if are_paths and self.input_shape is None:
                raise ValueError("Classifier: to read paths for these layers, give an input_shape")
            x = read_pictures(x, tuple(self.input_shape or ())) if are_paths else x
            model = self._by_settings(self._samples(x), names, indices, seed)
        self.classes_, self.model_ = classes, model
        return self

    def _by_recipe(self, x: Any, y: Array, groups: ArrayLike | None, seed: int) -> Model:
        if not isinstance(self.layers, str | None):
            raise ValueError("Classifier: with an effort, layers is None or an architecture's name")
        if np.ndim(x) == 2:
            raise ValueError(
                "Classifier: an effort is for pictures. Give these rows an input_shape"
            )
        return train(
            (x, y),
            groups=groups,
            progress=False,
            task="classification",
            effort=self.effort or "normal",
            arch=self.layers,
            size=None
            if self.input_shape is None or np.ndim(x) > 1
            else tuple(self.input_shape[:2]),
            seed=seed,
            device=self.device,
            threads=self.threads,
        )

    def _by_settings(self, x: Array, names: list[Any], indices: Array, seed: int) -> Model:
        pixels = PixelFormat.of(x)
        model = Model(
            self._layers(x.shape[1:], len(names)),
            x.shape[1:],
            seed=seed,
            device=self.device,
            threads=self.threads,
            classes=names,
            normalization=nn.Normalization(*pixel_statistics(pixels.conform(x))),
        )
        model.pixels = pixels
        model.fit(
            x,
            np.array(names)[indices],
            epochs=self.epochs,
            batch_size=self.batch_size,
            optimizer=self.optimizer or nn.AdamW(nn.Cosine(self.learning_rate)),
            augment=self.augment,
            class_weights=self.class_weight,
            progress=False,
        )
        return model

    def predict_proba(self, X: ArrayLike) -> Array:
        check_is_fitted(self, "model_")
        x = paths_of(X) or self._samples(validate_data(self, X, reset=False, **_CHECKS))
        found, names = np.asarray(self.model_.predict_proba(x)), self.model_.task.names
        if names == self.classes_.tolist():
            return found
        # A recipe has its own order of classes, and lacks any that has no readable picture.
        places = match(self.classes_, (), names)[0]
        return np.where(places >= 0, found[:, places], 0)

    def predict(self, X: ArrayLike) -> Array:
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _samples(self, x: Array) -> Array:
        shape = x.shape[1:] if self.input_shape is None else tuple(self.input_shape)
        if x.ndim == 2 and x.shape[1] == math.prod(shape):
            x = x.reshape(len(x), *shape)
        elif x.shape[1:] not in (shape, shape[:2] if shape[2:] == (1,) else shape):
            raise invalid("Classifier: input_shape", shape, f"that of a sample of X, {x.shape[1:]}")
        if x.ndim == 2:  # Features are numbers, and never pixels, whatever their type.
            return x.astype(np.float32, copy=False)
        return x[..., None] if x.ndim == 3 else x

    def _layers(self, shape: Shape, classes: int) -> list[nn.Layer]:
        if isinstance(self.layers, str):
            name = choice("Classifier: layers", self.layers, ARCHITECTURES)
            return ARCHITECTURES[name].layers(classes)
        given = _default_layers(shape) if self.layers is None else self.layers
        layers = list(nn.checked_layers("Classifier: layers", given))
        match layers:
            case [*_, nn.Dense(units, activation=None)] if units == classes:
                return layers
        return [*layers, nn.Dense(classes)]


def _default_layers(shape: Shape) -> list[nn.Layer]:
    """Pictures are halved until they are at most 8 pixels a side."""
    layers: list[nn.Layer] = []
    if len(shape) == 3:
        for stage in range(max(1, math.ceil(math.log2(max(shape[:2]) / 8)))):
            conv = nn.Conv(min(16 << stage, 128), 3, activation="relu")
            layers += [conv, nn.MaxPool(2, padding="same")]
    return [*layers, nn.Dense(64, activation="relu")]
