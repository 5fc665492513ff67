"""What a model consists of, with the settings and weights that users read and change."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from convolt import nn
from convolt.errors import invalid, real_array, suggestion, whole
from convolt.graph import Array, Shape
from convolt.machine import available_memory
from convolt.model.description import Description
from convolt.model.experience import Experience
from convolt.model.preprocessing import Preprocessing
from convolt.model.several import gathered
from convolt.training.engine import Engine
from convolt.training.history import History
from convolt.training.state import State


class Weights(dict[str, Array]):
    """Copies of a model's weights. To assign to one would change nothing, so that is refused."""

    def __setitem__(self, name: str, array: Array) -> NoReturn:
        raise TypeError(f"weights are read-only copies: use set_weights({{{name!r}: array}})")

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def new_state(
    architecture: nn.Architecture, seed: int, device: str, threads: int | None, precision: str
) -> State:
    """Weights get their first values only when they are needed: most models load theirs."""
    structure, seed = architecture.structure, whole("Model: seed", seed, 0)
    size = 4 * sum(weight.value.size for weight in structure.weights.values())
    if size > (memory := available_memory()):
        raise MemoryError(
            f"the model's weights need {size / 2**30:,.1f} GiB, and "
            f"{memory / 2**30:,.1f} GiB are free: use fewer units, or pool before Dense"
        )
    threads = None if threads is None else whole("Model: threads", threads)
    engine = Engine(device, threads, precision)
    for name, weight in structure.weights.items():
        engine.declare(name, partial(weight.initial, seed))
    engine.write(dict.fromkeys(structure.counters, np.zeros((), np.float32)))
    return State(engine, seed)


@dataclass(eq=False, repr=False)
class Contents:
    """Each part is frozen, and is replaced whole.

    With several inputs or outputs, a setting of each is read as a tuple that also takes names. It
    is given as a list, or as a dict of those that are to change.
    """

    description: Description
    preprocessing: Preprocessing
    state: State
    experience: Experience
    notes: dict[str, Any]
    """Any JSON values, to be saved with the model."""

    @classmethod
    def of(cls, contents: Contents) -> Self:
        made = cls.__new__(cls)
        vars(made).update(vars(contents))
        return made

    @property
    def architecture(self) -> nn.Architecture:
        return self.description.architecture

    @property
    def layers(self) -> tuple[nn.Layer, ...]:
        return tuple(node.layer for node in self.architecture.nodes)

    @property
    def history(self) -> History | None:
        return self.state.history or None

    @property
    def input_shape(self) -> Any:
        return self._by_input(x.shape for x in self.architecture.inputs)

    @property
    def output_shape(self) -> Any:
        return self._by_output(task.shape for task in self.description.tasks)

    @property
    def task(self) -> Any:
        """What the outputs and their targets mean."""
        return self._by_output(self.description.tasks)

    @property
    def loss(self) -> Any:
        return self._by_output(task.loss for task in self.description.tasks)

    @property
    def classes(self) -> Any:
        """The label of each output: its index, until labels are set or `fit` has mapped them."""
        return self._by_output(task.classes for task in self.description.tasks)

    @classes.setter
    def classes(self, classes: Any) -> None:
        self.description = self.description.with_tasks("labels", classes, "classes")

    @property
    def temperature(self) -> Any:
        """What logits are divided by for probabilities."""
        return self._by_output(getattr(task, "temperature", 1.0) for task in self.description.tasks)

    @temperature.setter
    def temperature(self, temperature: Any) -> None:
        self.description = self.description.with_tasks("temperature", temperature, "temperature")

    @property
    def normalization(self) -> Any:
        return self._by_input(x.normalization for x in self.architecture.inputs)

    @normalization.setter
    def normalization(self, normalization: Any) -> None:
        self.description = self.description.with_normalization(normalization)

    @property
    def resize(self) -> Any:
        """How files and images become inputs."""
        return self._by_input(x.rule for x in self.preprocessing.readers)

    @resize.setter
    def resize(self, rule: Any) -> None:
        self.preprocessing = self.preprocessing.with_setting("resize", rule)

    @property
    def pixels(self) -> Any:
        """The pixel format that the model learned from. None lets the next `fit` decide anew."""
        return self._by_input(x.pixels for x in self.preprocessing.readers)

    @pixels.setter
    def pixels(self, pixels: Any) -> None:
        self.preprocessing = self.preprocessing.with_setting("pixels", pixels)

    @property
    def weights(self) -> Weights:
        """Read-only copies, by name, in layer order."""
        arrays = self.state.engine.read(self.architecture.structure.weights)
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
            if counter := self.architecture.structure.weights[name].counter:
                arrays[counter] = np.array(nn.SETTLED, np.float32)
        with self.state.engine.turn:
            self.state.engine.write(arrays)
            self.state = replace(self.state, optimizer_steps=0)
            self.experience = Experience(self.experience.fingerprints)

    def require_weights(self, shapes: Mapping[str, Shape]) -> None:
        known = self.architecture.structure.weights
        for name, shape in shapes.items():
            if name not in known:
                raise ValueError(f"the model has no weight {name!r}{suggestion(name, known)}")
            if shape != known[name].value.shape:
                raise invalid(f"the shape of {name!r}", shape, str(known[name].value.shape))

    def freeze(self, *names: str) -> None:
        """Stop these layers, or all, from learning. Batch norms keep to their stored statistics."""
        with self.state.engine.turn:
            self._set_frozen(self.state.frozen | self._owners_within(names))

    def unfreeze(self, *names: str) -> None:
        with self.state.engine.turn:
            self._set_frozen(self.state.frozen - self._owners_within(names))

    def adopt(self, tail: Contents, experience: Experience) -> None:
        """Take over what a slice of this model has learned, and thaw all layers."""
        if tail is not self:
            self.set_weights(tail.weights)
        self.state = replace(
            self.state, history=tail.state.history, frozen=frozenset(), optimizer_steps=0
        )
        self.experience = experience

    def derived(
        self,
        description: Description,
        preprocessing: Preprocessing,
        fresh: str = "",
        **options: Any,
    ) -> Self:
        """Another model with this one's weights, but for the layer `fresh` and all after it.

        `options` may give it another seed, device, threads or precision.
        """
        options = {"seed": self.state.seed, **self.state.engine.options, **options}
        architecture = description.architecture
        state, structure = new_state(architecture, **options), architecture.structure
        is_head = fresh and fresh == architecture.head.owner
        renewed = architecture.downstream(*architecture.heads if is_head else [fresh])

        def kept(names: Iterable[str]) -> list[str]:
            return [name for name in names if name.partition(".")[0] not in renewed]

        state.engine.write(self.state.engine.read(kept([*structure.weights, *structure.counters])))
        owners = kept(weight.layer for weight in structure.weights.values())
        state = replace(state, frozen=self.state.frozen.intersection(owners))
        shapes = [[x.shape for x in one.inputs] for one in (architecture, self.architecture)]
        experience = Experience(self.experience.fingerprints if shapes[0] == shapes[1] else None)
        notes = copy.deepcopy(self.notes)
        return self.of(Contents(description, preprocessing, state, experience, notes))

    def _set_frozen(self, frozen: frozenset[str]) -> None:
        if frozen != self.state.frozen:
            self.state = replace(self.state, frozen=frozen, optimizer_steps=0)

    def _owners_within(self, names: Sequence[str]) -> frozenset[str]:
        structure = self.architecture.structure
        owners = {one.owner: one.owner for one in structure.layers.values()}
        owners |= {name: one.owner for name, one in structure.layers.items()}
        for name in names:
            if not isinstance(name, str) or name not in owners:
                raise ValueError(f"the model has no layer {name!r}{suggestion(name, owners)}")
        weighted = {weight.layer for weight in structure.weights.values()}
        chosen = (x for x in weighted if any(nn.is_within(x, owners[name]) for name in names))
        return frozenset(chosen if names else weighted)

    def _by_input(self, items: Iterable[Any]) -> Any:
        return gathered(self.description.inputs, list(items))

    def _by_output(self, items: Iterable[Any]) -> Any:
        return gathered(self.description.outputs, list(items))
