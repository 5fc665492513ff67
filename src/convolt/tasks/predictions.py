"""What a model says of one picture file, in each form that `convolt predict` prints."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from convolt.tasks.labels import Label

UNSURE = "unsure"


@dataclass(frozen=True, eq=False)
class Prediction(ABC):
    """Each task has its own kind."""

    heading: ClassVar[str]
    """Of the numbers in `lines`, and as wide as they are."""

    path: str
    unfamiliar: bool | None
    """Whether the picture is unlike the training pictures. None if the model cannot tell."""

    def as_dict(self) -> dict[str, Any]:
        """For JSON."""
        return {"path": self.path, "unfamiliar": self.unfamiliar}

    @abstractmethod
    def cells(self) -> dict[str, object]:
        """For a spreadsheet, by heading."""

    @abstractmethod
    def lines(self) -> list[tuple[str, Label]]:
        """For a terminal: numbers, each with what it is of."""


@dataclass(frozen=True, eq=False)
class Ranked(Prediction):
    """The likeliest classes."""

    heading = "probability"
    sure_enough: ClassVar[float] = 0.8
    """The probability that sorting into folders asks for by default."""

    top: list[tuple[Label, float]]
    """Classes with their probabilities, the answer first and then the likeliest."""
    unsure: bool

    @property
    def answers(self) -> list[tuple[Label, float]]:
        """`top`, with "unsure" in place of a best class that is not likely enough."""
        return [(UNSURE, self.top[0][1]), *self.top[1:]] if self.unsure else self.top

    @property
    def labels(self) -> list[Label]:
        """The classes that the picture is sorted into."""
        return [self.top[0][0]]

    def as_dict(self) -> dict[str, Any]:
        label, probability = self.answers[0]
        return super().as_dict() | {
            "label": label,
            "probability": probability,
            "unsure": self.unsure,
            "top": [{"label": label, "probability": share} for label, share in self.top],
        }

    def cells(self) -> dict[str, object]:
        found: dict[str, object] = {}
        for rank, (label, share) in enumerate(self.answers, 1):
            ending = f"_{rank}" * (rank > 1)
            found |= {f"label{ending}": label, f"probability{ending}": round(share, 6)}
        return found

    def lines(self) -> list[tuple[str, Label]]:
        return [(f"{share:.1%}", label) for label, share in self.answers]
