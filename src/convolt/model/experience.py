"""What a model remembers of its training pictures. No picture can be rebuilt from it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convolt import nn
from convolt.backends.device import Arrays
from convolt.data.familiarity import Familiarity
from convolt.data.fingerprints import Fingerprints
from convolt.data.memory import take
from convolt.graph import Array

PREFIX = "experience/"
"""How the names of its tensors begin in a model file."""
_FINGERPRINTS, _FAMILIARITY = f"{PREFIX}fingerprints", f"{PREFIX}familiarity/"


@dataclass(frozen=True, eq=False)
class Experience:
    fingerprints: Fingerprints | None = None
    """Which pictures they were."""
    familiarity: Familiarity | None = None
    """What they were like, to the weights as they are. It goes when those change."""

    def after_training(self, samples: Arrays, rows: Array) -> Experience:
        """A record of the training pictures, if there is one, must stay complete to be trusted."""
        if not self.fingerprints:
            return Experience()
        (pictures,), rows = samples.values(), np.unique(rows)
        used = pictures if len(rows) == len(pictures) else take(pictures, rows)
        return Experience(self.fingerprints | Fingerprints.of(used))

    def arrays(self) -> dict[str, Array]:
        known = self.familiarity.arrays() if self.familiarity else {}
        found = {_FAMILIARITY + name: array for name, array in known.items()}
        return found | ({_FINGERPRINTS: self.fingerprints.array} if self.fingerprints else {})

    @classmethod
    def from_arrays(cls, arrays: Arrays, architecture: nn.Architecture) -> Experience:
        others, familiarity = dict(arrays), None
        fingerprints = Fingerprints(others.pop(_FINGERPRINTS)) if _FINGERPRINTS in others else None
        if others:
            features = architecture.structure.layers[architecture.head.name].input.size
            known = {name.removeprefix(_FAMILIARITY): array for name, array in others.items()}
            familiarity = Familiarity.from_arrays(known, features, architecture.inputs[0].shape)
        return cls(fingerprints, familiarity)
