"""What a model is: layers, weights on a device, and what its inputs and outputs stand for."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from convolt import graph, nn
from convolt.data import ResizeRule, unit_pixels
from convolt.data.resizing import deepened
from convolt.errors import invalid, real_array, suggestion, whole
from convolt.graph import Array, Program, Shape, Value
from convolt.machine import available_memory
from convolt.training.engine import Compiled, Engine
from convolt.training.history import History
from convolt.training.inputs import Normalization, are_pictures, as_samples, checked_scale, decoded


@dataclass(frozen=True)
class Trace:
    """A model's graph in inference mode."""

    input: Value
    activations: dict[str, Value]
    output: Value


class Weights(dict[str, Array]):
    """Copies of a model's weights. To assign to one would change nothing, so that is refused."""

    def __setitem__(self, name: str, array: Array) -> NoReturn:
        raise TypeError(f"weights are read-only copies: use set_weights({{{name!r}: array}})")

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Network:
    """The state of a `Model`, which the rest of this package works on."""

    def __init__(
        self,
        layers: Sequence[nn.Layer],
        input_shape: Sequence[int],
        *,
        loss: str | nn.Loss = "cross_entropy",
        seed: int = 0,
        device: str = "cpu",
        threads: int | None = None,
        precision: str = "float32",
        classes: Iterable[Any] | None = None,
        resize: ResizeRule | None = None,
        normalization: Normalization | None = None,
    ) -> None:
        self.layers = nn.checked_layers("Model: layers", layers)
        self.input_shape = _checked_shape(input_shape)
        self.loss = nn.as_loss(loss)
        nn.describe([*self.layers, self.loss])  # Refuses now what could not be saved later.
        self.seed = whole("Model: seed", seed, 0)
        if not isinstance(normalization, Normalization | None):
            raise invalid("Model: normalization", normalization, "like Normalization(mean, std)")
        if not isinstance(resize, ResizeRule | None):
            raise invalid("Model: resize", resize, 'like ResizeRule("crop")')
        self.normalization = normalization
        self.given_resize = resize
        self.given_classes: list[Any] | None = None
        """The label of each output, once settled; None for each spare output at the end."""
        self.pixels: bool | None = True if resize else None
        """Whether the model has learned from values of 0–1, from far larger ones, or neither."""
        self.frozen: frozenset[str] = frozenset()
        self.temperature = 1.0
        self.history: History | None = None
        self.notes: dict[str, Any] = {}
        self.epochs_trained = 0
        self.optimizer: nn.Optimizer | None = None
        self.optimizer_steps = 0
        """How many steps the optimizer's state has seen. At 0, `fit` starts it afresh."""

        self.output_shape = self.structure.output.shape[1:]
        _require_memory(4 * sum(weight.value.size for weight in self.structure.weights.values()))
        if classes is not None:
            self.classes = classes
        threads = None if threads is None else whole("Model: threads", threads)
        self.engine = Engine(device, threads, precision)
        for name, weight in self.structure.weights.items():
            self.engine.declare(name, partial(weight.initial, self.seed))
        self.engine.write(dict.fromkeys(self.structure.counters, np.zeros((), np.float32)))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "structure"}

    # The graph

    @cached_property
    def structure(self) -> nn.Trace:
        """Every layer and weight, with its shape."""
        return self.forward(graph.rows("x", self.input_shape))

    @cached_property
    def widest(self) -> int:
        """The most values that one sample has, in the input or after any layer."""
        traced = self.structure
        return max([traced.input.size, *(layer.output.size for layer in traced.layers.values())])

    @property
    def layer_names(self) -> list[str]:
        return [name for name, traced in self.structure.layers.items() if not traced.depth]

    @property
    def variable_names(self) -> list[str]:
        """The weights, and the counters of batch norms' updates."""
        return [*self.structure.weights, *self.structure.counters]

    def forward(self, x: Value, key: Value | None = None) -> nn.Trace:
        """The graph on pixels or floats. Random keys, one a sample, turn training mode on."""
        with graph.labelled("input"):
            x = unit_pixels(x)
            if self.normalization:
                x = self.normalization.apply(x)
        return nn.trace(self.layers, x, training=key is not None, frozen=self.frozen, key=key)

    def trace(self, x: Value | None = None) -> Trace:
        """The inference graph from `x`, which by default is the float32 table "x"."""
        x = graph.rows("x", self.input_shape) if x is None else x
        traced = self.forward(x)
        in_order = sorted(traced.layers.values(), key=lambda one: (one.output.serial, -one.depth))
        return Trace(x, {one.name: one.output for one in in_order}, traced.output)

    def compile(
        self, job: Hashable, settings: object, build: Callable[[], Program], batch: int
    ) -> Compiled:
        own = (self.normalization, self.loss, self.spare_outputs)
        return self.engine.compile(job, (settings, own), build, batch)

    # Weights

    @property
    def weights(self) -> Weights:
        """Read-only copies, by name, in layer order."""
        arrays = self.engine.read(self.structure.weights)
        for array in arrays.values():
            array.flags.writeable = False
        return Weights(arrays)

    def set_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        """Replace some or all weights. If one of them is wrong, none is replaced."""
        if not isinstance(weights, Mapping):
            raise invalid("set_weights: weights", weights, "a mapping from names to arrays")
        self.require_weights({name: np.shape(array) for name, array in weights.items()})
        arrays = {}
        for name, array in weights.items():
            with np.errstate(over="ignore"):
                arrays[name] = np.asarray(real_array(repr(name), array), np.float32, order="C")
            if not np.isfinite(arrays[name]).all():
                raise ValueError(f"the weight {name!r} holds NaN or infinite values")
            if counter := self.structure.weights[name].counter:
                arrays[counter] = np.array(nn.SETTLED, np.float32)
        self.engine.write(arrays)
        self.optimizer_steps = 0

    def require_weights(self, shapes: Mapping[str, Shape]) -> None:
        known = self.structure.weights
        for name, shape in shapes.items():
            if name not in known:
                raise ValueError(f"the model has no weight {name!r}{suggestion(name, known)}")
            if shape != known[name].value.shape:
                raise invalid(f"the shape of {name!r}", shape, str(known[name].value.shape))

    def freeze(self, *names: str) -> None:
        """Stop these layers, or all, from learning. Batch norms keep to their stored statistics."""
        self._set_frozen(self.frozen | self._owners_within(names))

    def unfreeze(self, *names: str) -> None:
        self._set_frozen(self.frozen - self._owners_within(names))

    def _set_frozen(self, frozen: frozenset[str]) -> None:
        if frozen != self.frozen:
            self.frozen, self.optimizer_steps = frozen, 0

    def _owners_within(self, names: Sequence[str]) -> frozenset[str]:
        layers = self.structure.layers
        for name in names:
            if not isinstance(name, str) or name not in layers:
                raise ValueError(f"the model has no layer {name!r}{suggestion(name, layers)}")
        owners = frozenset(weight.layer for weight in self.structure.weights.values())
        if not names:
            return owners
        return frozenset(one for one in owners if any(nn.is_within(one, name) for name in names))

    # Inputs

    @property
    def resize(self) -> ResizeRule:
        """How files and images become inputs."""
        return self.given_resize or _DEFAULT_RULE

    @resize.setter
    def resize(self, rule: ResizeRule) -> None:
        self.given_resize = rule

    def inputs(self, x: Any) -> Array:
        """An array, file, folder or Pillow image, or a list of those, as a checked array."""
        samples = self.samples(x)
        checked_scale(samples, self.pixels)
        return samples

    def samples(self, x: Any, *, pictures: bool = True) -> Array:
        """`inputs`, with the values not yet checked. Only `pictures` are ever resized."""
        if pictures:
            x = list(x) if isinstance(x, Iterator) else x
            if are_pictures(x, self.input_shape, has_rule=self.given_resize is not None):
                x = decoded(x, self.input_shape, self.resize)
        samples = as_samples(x, self.input_shape)
        white = self.resize.white
        return samples if white == _DEFAULT_RULE.white else deepened(samples, white)

    # Outputs

    @property
    def task(self) -> str:
        """The loss's task, or "regression" if the outputs are not one score for each class."""
        *others, count = self.output_shape or (1,)
        no_scores = count < 2 or math.prod(others) > 1
        return "regression" if self.loss.task == "classification" and no_scores else self.loss.task

    @property
    def classes(self) -> Array | None:
        """The label of each output: its index, until labels are set or `fit` has mapped them."""
        if self.task == "regression":
            return None
        if not self.given_classes:
            return np.arange(math.prod(self.output_shape))
        return np.array([label for label in self.given_classes if label is not None])

    @classes.setter
    def classes(self, classes: Iterable[Any]) -> None:
        given, count = list(classes), math.prod(self.output_shape)
        labels = np.array([label for label in given if label is not None])
        spare = given[len(labels) :]
        distinct = labels.dtype.kind in "biuU" and labels.shape == np.unique(labels).shape
        if not distinct or len(given) != count or any(label is not None for label in spare):
            expected = f"{count} different integers or strings, one for each output"
            raise invalid("Model: classes", given, expected)
        self.given_classes = labels.tolist() + spare

    @property
    def spare_outputs(self) -> int:
        """How many of the last outputs stand for no class, since `fit` met too few labels."""
        spare = (self.given_classes or []).count(None)
        return spare if spare and self.task == "classification" else 0

    def targets(self, y: ArrayLike, count: int, classes: list[Any] | None = None) -> Array:
        """Labels or targets for `count` samples, checked, as the table that the loss reads."""
        if not count:
            raise ValueError("x is empty: there must be at least one sample")
        classes = classes or self.given_classes
        has_names = classes and all(isinstance(c, str) and not c.isdigit() for c in classes)
        if has_names and np.asarray(y).dtype.kind in "iu":
            classes = None  # Integers can then only be indices.
        table = self.loss.encode(y, self.output_shape, classes)
        if len(table) != count:
            raise ValueError(f"x has {count} samples, but y has {len(table)} labels or targets")
        return table


_DEFAULT_RULE = ResizeRule()


def _require_memory(size: int) -> None:
    if size > (memory := available_memory()):
        raise MemoryError(
            f"the model's weights need {size / 2**30:,.1f} GiB, and "
            f"{memory / 2**30:,.1f} GiB are free: use fewer units, or pool before Dense"
        )


def _checked_shape(shape: Any) -> Shape:
    sizes = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    if not 1 <= len(sizes) <= 3:
        raise invalid(
            "Model: input_shape", shape, "one sample's, such as (height, width, channels)"
        )
    return tuple(whole("Model: each size of input_shape", size) for size in sizes)
