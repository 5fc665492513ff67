"""What training changes about a model."""

from __future__ import annotations

from dataclasses import dataclass, field

from convolt import nn
from convolt.training.engine import Engine
from convolt.training.history import History


@dataclass(frozen=True)
class State:
    """Training takes one and gives another. The variables alone change in place, on the device."""

    engine: Engine
    """Holds the weights, and the optimizer's variables."""
    seed: int
    frozen: frozenset[str] = frozenset()
    """The layers that do not learn."""
    epochs: int = 0
    """How many have been begun, so that each has an order and random draws of its own."""
    optimizer: nn.Optimizer | None = None
    optimizer_steps: int = 0
    """How many steps the optimizer's variables have seen. At 0, training starts them afresh."""
    history: History = field(default_factory=History)
    """That of the last run."""

    def random_arguments(self, epoch: int) -> dict[str, int]:
        """With a sample's row number, these decide all that is random about it."""
        return {"seed": self.seed % (2**31 - 1), "epoch": epoch}
