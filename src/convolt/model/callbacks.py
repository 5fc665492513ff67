"""What `fit` calls after each epoch."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

from convolt.errors import invalid, not_negative, whole
from convolt.training.history import History

Callback: TypeAlias = Callable[[Any, History], object]
"""Takes the model and the history so far. Returning True stops training."""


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
        if not isinstance(self.monitor, str):
            raise invalid("EarlyStopping: monitor", self.monitor, "the name of a score")
        whole("EarlyStopping: patience", self.patience, 0)
        not_negative("EarlyStopping: min_delta", self.min_delta)


class Record:
    """The best value of one score so far. Each epoch is looked at once, however many there are."""

    def __init__(self, name: str, margin: float = 0.0) -> None:
        self.name, self.margin = name, margin
        self._sign = 1 if name.endswith(("loss", "error")) else -1
        self._best, self._best_epoch, self._seen = math.inf, 0, 0

    def epochs_since(self, history: History) -> int:
        for scores in history.epochs[self._seen :]:
            self._seen += 1
            if (score := self._sign * scores[self.name]) < self._best - self.margin:
                self._best, self._best_epoch = score, self._seen
        return self._seen - self._best_epoch
