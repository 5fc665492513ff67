"""The rows that a run holds back. Its checkpoint keeps them, so that resuming never splits anew.

Another machine or release might split otherwise, and would then score on what was trained on.
"""

from __future__ import annotations

import base64
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from convolt import migration
from convolt.archive import open_archive
from convolt.graph import Array
from convolt.training.parallel import world

_ROWS = "rows held back"


@dataclass(frozen=True)
class HoldOut:
    """The task of holding back a fraction of some rows of a table."""

    samples: Array
    strata: Array | None
    rows: Array
    fraction: float
    seed: int

    def resumed(self, checkpoint: Path | None) -> Array | None:
        """The rows that the run in a checkpoint held back, if there is one that fits."""
        held = None
        if checkpoint and world().first and checkpoint.exists():
            with open_archive(checkpoint, "checkpoint") as archive:
                saved = archive.description
                bits = np.frombuffer(base64.b64decode(saved["settings"].get(_ROWS, "")), np.uint8)
            if saved.get("migrated"):
                held = migration.held_back(**vars(self))
            elif len(bits) == -(-len(self.samples) // 8):
                held = np.flatnonzero(np.unpackbits(bits, count=len(self.samples)))
        return world().broadcast(held) if checkpoint else None

    def settings(self, held: Array) -> dict[str, Any]:
        """What a checkpoint must record for `resumed`."""
        bits = np.packbits(np.isin(np.arange(len(self.samples)), held))
        return {"validation fraction": self.fraction, _ROWS: base64.b64encode(bits.data).decode()}
