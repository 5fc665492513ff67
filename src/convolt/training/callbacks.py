"""What `fit` calls after each epoch."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

from convolt.errors import choice, not_negative, whole
from convolt.training.history import History

Callback: TypeAlias = Callable[[Any, History], object]
"""Takes the model and the history so far. Returning True stops training."""

_SCORES = ("loss", "accuracy", "validation_loss", "validation_accuracy")


@dataclass(frozen=True)
class EarlyStopping:
    """Stops after `patience` epochs in which `monitor` has not improved by over `min_delta`.

    However training ends, `fit` then puts back the weights of the best epoch.
    """

    patience: int = 3
    _: KW_ONLY
    monitor: str = "validation_loss"
    min_delta: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "monitor", choice("EarlyStopping: monitor", self.monitor, _SCORES))
        whole("EarlyStopping: patience", self.patience, 0)
        not_negative("EarlyStopping: min_delta", self.min_delta)

    def epochs_since_best(self, history: History, margin: float = 0.0) -> int:
        sign = -1 if self.monitor.endswith("accuracy") else 1
        best, since = math.inf, 0
        for score in history[self.monitor]:
            improved = sign * score < best - margin
            best, since = (sign * score, 0) if improved else (best, since + 1)
        return since

    def __call__(self, model: object, history: History) -> bool:
        return self.epochs_since_best(history, self.min_delta) >= max(self.patience, 1)
