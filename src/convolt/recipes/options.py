"""What a user may decide about a training. Whatever is left as None, the recipe decides."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from convolt.data import Augmentation
from convolt.data.pictures import PathLike
from convolt.data.resizing import require_modest_size
from convolt.errors import choice, flag, fraction, invalid, pair, positive, whole
from convolt.model import Model
from convolt.tasks.labels import Label
from convolt.tasks.thresholds import Aim
from convolt.zoo import ARCHITECTURES, PRETRAINED

EFFORTS = ("quick", "normal", "best")

_CHECKS: dict[str, Callable[[str, Any], object]] = {
    "arch": partial(choice, options={**ARCHITECTURES, **PRETRAINED}),
    "effort": partial(choice, options=EFFORTS),
    "scratch": flag,
    "size": pair,
    "epochs": whole,
    "batch_size": whole,
    "lr": positive,
    "validation": fraction,
    "folds": partial(whole, minimum=2),
    "seed": partial(whole, minimum=0),
    "threads": whole,
}


@dataclass(frozen=True, kw_only=True)
class Options:
    effort: str = "normal"
    """One of quick, normal and best, which trade time for accuracy."""
    arch: str | None = None
    """An architecture's name. One that has pretrained weights is fine-tuned."""
    scratch: bool = False
    """Use no pretrained weights."""
    start: Model | PathLike | None = None
    """An earlier model to fine-tune, which may have other classes."""
    weights: PathLike | None = None
    """A local copy of the pretrained weights."""
    size: int | tuple[int, int] | None = None
    epochs: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    """The peak of the learning rate."""
    validation: float | None = None
    """The share to hold back, if the data has no validation part."""
    folds: int | None = None
    """Score the recipe by cross-validation in so many folds, and then train on everything."""
    recall: float | None = None
    false_alarms: float | None = None
    positive: Label | None = None
    """For two classes, these three set a threshold: see `Model.calibrate`."""
    augment: Augmentation | bool = True
    seed: int = 0
    device: str = "cpu"
    threads: int | None = None
    precision: str | None = None
    """By default, a CPU trains in "mixed" precision, and the model then predicts in float32."""

    def __post_init__(self) -> None:
        for name, check in _CHECKS.items():
            if (value := getattr(self, name)) is not None:
                vars(self)[name] = check(name, value)
        Aim(**self.aim)
        if self.folds and self.validation is not None:
            raise ValueError(
                "choose folds or a validation share: folds hold each picture back in turn"
            )
        if self.sides:
            require_modest_size("size", *self.sides)
        if not isinstance(self.augment, Augmentation | bool):
            raise invalid("augment", self.augment, "True, False or like Augmentation(shift=2)")
        if self.start is not None:
            for name in ("arch", "scratch", "weights", "size"):
                if getattr(self, name):
                    raise ValueError(f"{name} cannot be chosen when starting from an earlier model")
        if self.scratch and self.arch not in (None, *ARCHITECTURES):
            raise ValueError(f"{self.arch} is of use only with its pretrained weights")
        if self.weights and self.forbids_pretrained:
            raise ValueError(f"weights are for fine-tuning one of {', '.join(PRETRAINED)}")

    @property
    def sides(self) -> tuple[int, int] | None:
        return None if self.size is None else pair("size", self.size)

    @property
    def forbids_pretrained(self) -> bool:
        return self.scratch or self.arch not in (None, *PRETRAINED)

    @property
    def asks_for_epochs(self) -> bool:
        """Whether an option is given that only training by gradient descent can honour."""
        return bool(
            self.epochs or self.batch_size or self.lr or isinstance(self.augment, Augmentation)
        )

    @property
    def aim(self) -> dict[str, Any]:
        given = {field.name: getattr(self, field.name) for field in fields(Aim)}
        return {name: value for name, value in given.items() if value is not None}

    @property
    def placement(self) -> dict[str, Any]:
        """Where a model computes, as keyword arguments."""
        precision = self.precision or ("mixed" if self.device == "cpu" else "float32")
        return {"device": self.device, "threads": self.threads, "precision": precision}
