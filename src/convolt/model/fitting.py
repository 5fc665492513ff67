"""One call of `fit`: its checked data, and what follows each epoch."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from convolt.backends.device import Arrays
from convolt.data.augmentation import Augmentation
from convolt.data.splits import TooFewPictures, hold_out, split
from convolt.errors import choice, invalid
from convolt.graph import Array
from convolt.model.callbacks import Callback, EarlyStopping, Record
from convolt.model.description import TARGETS, WEIGHTS, Description
from convolt.model.inference import Inference, count_of
from convolt.model.several import separated
from convolt.training.engine import rows_of
from convolt.training.history import History
from convolt.training.holdout import HoldOut
from convolt.training.state import State

Validation: TypeAlias = tuple[Any, Any] | float | None
ClassWeights: TypeAlias = str | Mapping[Any, Any] | Sequence[Any]


class Examples(NamedTuple):
    """Some rows of the tables of samples and of targets."""

    samples: Arrays
    targets: Arrays
    rows: Array

    @classmethod
    def of(
        cls, description: Description, samples: Arrays, y: Any, rows: ArrayLike | None = None
    ) -> Examples:
        if not (count := count_of(samples)):
            raise ValueError("x is empty: there must be at least one sample")
        targets = {}
        given = separated("y", y, description.outputs)
        for (name, task), own in zip(description.named_tasks(), given, strict=True):
            targets[TARGETS + name] = table = task.encode(own)
            if len(table) != count:
                raise ValueError(f"x has {count} samples, but y has {len(table)} labels or targets")
        array = np.arange(count) if rows is None else np.asarray(rows)
        is_list = array.ndim in (1, 2) and array.size and array.dtype.kind in "iu"
        if not (is_list and array.min() >= 0 and array.max() < count):
            raise invalid("fit: rows", rows, f"a list of row numbers from 0 to {count - 1}")
        return cls(samples, targets, np.ascontiguousarray(array, np.int64))


@dataclass(frozen=True)
class Fitting:
    """The data of one `fit`, for a description whose tasks its targets have settled."""

    description: Description
    train: Examples
    validation: Examples | None = None
    holdout: HoldOut | None = None
    """How `validation` came from the training data, if it did."""
    weights: Arrays | None = None

    @property
    def tables(self) -> Arrays:
        return {**self.train.samples, **self.train.targets, **(self.weights or {})}

    @property
    def held_samples(self) -> list[Array]:
        return list(self.validation.samples.values()) if self.validation else []

    def validated(
        self,
        validation: Validation,
        samples: Callable[[Any], Arrays],
        seed: int,
        resumed: Path | None,
    ) -> Fitting:
        """`samples` reads an `x`, and `resumed` is the checkpoint to go on from."""
        if isinstance(validation, tuple | list) and len(validation) == 2:
            held = Examples.of(self.description, samples(validation[0]), validation[1])
            return replace(self, validation=held)
        if not isinstance(validation, Real | None):
            raise invalid("fit: validation", validation, "a pair (x, y) or a fraction")
        if not validation:
            return self
        train, fraction = self.train, float(validation)
        if train.rows.ndim > 1:
            raise invalid("fit: validation", fraction, "a pair (x, y) when epochs differ in rows")
        x = max(
            train.samples.values(), key=lambda table: table[0].size
        )  # Look-alikes are sought here.
        strata = self.description.tasks[0].strata(next(iter(train.targets.values())))
        holdout = HoldOut(x, strata, train.rows, fraction, seed)
        if (rows := holdout.resumed(resumed)) is None:
            try:
                rows = split(x, strata, fraction, seed, rows=train.rows)[1]
            except TooFewPictures:  # Each class is one sample, repeated: its copies must then part.
                own = None if strata is None else strata[train.rows]
                rows = train.rows[hold_out(train.rows, own, fraction, seed)[1]]
        is_held = np.isin(train.rows, rows)
        kept, held = (train._replace(rows=train.rows[side]) for side in (~is_held, is_held))
        return replace(self, train=kept, validation=held, holdout=holdout)

    def weighted(self, class_weights: ClassWeights | None) -> Fitting:
        """With several outputs, `class_weights` has an entry for each that is to be weighted."""
        names, weights = self.description.outputs, {}
        given = {names[0]: class_weights} if len(names) == 1 else class_weights or {}
        if not isinstance(given, Mapping) or not set(names).issuperset(given):
            raise invalid("fit: class_weights", given, f"a dict by output ({', '.join(names)})")
        for name, task in self.description.named_tasks():
            if (own := given.get(name)) is not None:
                targets, rows = self.train.targets[TARGETS + name], self.train.rows.ravel()
                weights[WEIGHTS + name] = task.sample_weights(own, targets, rows)
        return replace(self, weights=weights)

    def score_names(self) -> list[str]:
        outputs = self.description.architecture.structure.outputs
        tallies = self.description.tallies(outputs, rows_of(self.tables))
        names = list(self.description.scores(dict.fromkeys(tallies, 1.0)))
        return names + [f"validation_{name}" for name in names if self.validation]

    def settings(self, augment: Augmentation, stopper: EarlyStopping | None) -> dict[str, Any]:
        """What tells this run from any other. Arrays are stood for by their hashes."""
        architecture, train, held = self.description.architecture, self.train, self.validation
        samples = fingerprint([*train.samples.values(), train.rows])
        others = held and fingerprint([*held.samples.values(), *held.targets.values(), held.rows])
        return {
            "layers": [str(node.layer) for node in architecture.nodes],
            "links": [[node.owner, *node.sources] for node in architecture.nodes],
            "input shape": [size for x in architecture.inputs for size in x.shape],
            "normalization": ", ".join(repr(x.normalization) for x in architecture.inputs),
            "loss": ", ".join(str(task.loss) for task in self.description.tasks),
            "loss weights": [task.weight for task in self.description.tasks],
            "classes": [x for task in self.description.tasks for x in task.labels or ()] or None,
            "augmentation": repr(augment),
            "early stopping": str(stopper),
            "training samples": f"{train.rows.size} rows, {samples}",
            "training labels": fingerprint(train.targets.values()),
            "validation data": f"{held.rows.size} rows, {others}" if held else "none",
            "class weights": fingerprint(self.weights.values()) if self.weights else "none",
        } | (self.holdout.settings(held.rows) if self.holdout and held else {})


class Supervisor:
    """Follows a run for a model: validates it, calls its callbacks, and stops it early."""

    def __init__(
        self,
        fitting: Fitting,
        state: State,
        callbacks: Sequence[Callback | EarlyStopping],
        call: Callable[[State, list[Callback]], tuple[State, list[object]]],
    ) -> None:
        """`call` shows the callbacks a model in a state, and gives the state that they leave."""
        listed = isinstance(callbacks, Sequence)
        if not (listed and all(callable(x) or isinstance(x, EarlyStopping) for x in callbacks)):
            raise invalid("fit: callbacks", callbacks, "a list of functions")
        self._validation = fitting.validation
        self._inference = Inference(fitting.description, state)
        self._callbacks, self._call = [x for x in callbacks if callable(x)], call
        stoppers = [x for x in callbacks if isinstance(x, EarlyStopping)]
        self.stopper = stoppers[0] if stoppers else None
        self._patience = [(_record(x, fitting), max(x.patience, 1)) for x in stoppers]
        self._best = Record(self._patience[0][0].name) if stoppers else None

    def validate(self) -> dict[str, float]:
        scores = self._inference.scores(*self._validation) if self._validation else {}
        return {f"validation_{name}": score for name, score in scores.items()}

    def is_best(self, history: History) -> bool:
        return self._best is not None and not self._best.epochs_since(history)

    def review(self, state: State) -> tuple[frozenset[str], bool]:
        tired = any(record.epochs_since(state.history) >= most for record, most in self._patience)
        state, verdicts = self._call(state, self._callbacks)
        return state.frozen, tired or any(isinstance(x, bool | np.bool_) and x for x in verdicts)


def _record(stopper: EarlyStopping, fitting: Fitting) -> Record:
    names = fitting.score_names()
    if not fitting.validation and stopper.monitor.lower().startswith("val"):
        raise ValueError(
            f"EarlyStopping monitors {stopper.monitor}, but this fit has only "
            f"{', '.join(names)}: choose another monitor, or pass validation"
        )
    return Record(choice("EarlyStopping: monitor", stopper.monitor, names), stopper.min_delta)


def fingerprint(arrays: Iterable[Array]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.data)
    return f"hash {digest.hexdigest()[:16]}"
