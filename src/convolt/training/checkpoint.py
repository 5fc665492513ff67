"""Saving an unfinished run, so that it can go on to the same bits."""

from __future__ import annotations

import json
import os
import time
import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from convolt.archive import open_archive, write_archive
from convolt.backends.device import Arrays
from convolt.graph import Array
from convolt.storage import remove, require_writable

_KIND = "checkpoint"
_LONGEST_GAP = 50.0
_TIME_SHARE = 0.02


@dataclass(frozen=True)
class Checkpoint:
    """Where `fit` saves its run. `settings` are JSON values that must also match on resuming.

    The file is removed when the run ends, unless `keep` is set: resuming then gives the finished
    model at once, which serves a job that has more to do before it can save the model itself.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    settings: Mapping[str, Any] = field(default_factory=dict)
    keep: bool = False
    unchecked: tuple[str, ...] = ()
    """Names of the settings of `fit` that may differ, because `settings` stand in for them."""

    def remove(self) -> None:
        """Delete the file. The work is done by now, so a failure is only a warning."""
        try:
            remove(Path(self.path))
        except OSError as error:
            message = f"cannot delete the checkpoint {self.path}, which is no longer needed"
            warnings.warn(f"{message}: {error.strerror}", stacklevel=2)


class Saver:
    """Reads and writes one run's checkpoint, and knows when the next is due."""

    def __init__(self, checkpoint: Checkpoint, settings: Mapping[str, Any]) -> None:
        self.path, self.keep = Path(checkpoint.path), checkpoint.keep
        checked = {name: x for name, x in settings.items() if name not in checkpoint.unchecked}
        self._settings = json.loads(json.dumps({**checkpoint.settings, **checked}))
        self._saved_at, self._cost = time.monotonic(), 0.0
        self._has_warned = False
        require_writable(self.path)

    def open(self, resume: bool) -> tuple[dict[str, Any], dict[str, Array]] | None:
        """The state and the arrays to go on from, or None to start from the beginning."""
        if not self.path.exists():
            return None
        with open_archive(self.path, _KIND) as archive:
            arrays = archive.arrays()
            state, settings = archive.description["state"], archive.description["settings"]
        if not resume:
            if state["finished"]:
                return None
            raise FileExistsError(
                f"{self.path} holds an unfinished run: resume it (--resume, or resume=True), "
                "or delete the file to start anew"
            )
        # An earlier version of Convolt recorded other settings than this one does.
        migrated = archive.description.get("migrated")
        differences = [
            _difference(name, settings.get(name), self._settings.get(name))
            for name in settings | self._settings
            if settings.get(name) != self._settings.get(name)
            and not (migrated and (name not in settings or name not in self._settings))
        ]
        if differences:
            raise ValueError(
                f"cannot resume from {self.path}, which was saved with other data or settings: "
                f"{'; '.join(differences)}. Delete the file to start anew"
            )
        return state, arrays

    def is_due(self, *, epoch_ended: bool) -> bool:
        gap = min(self._cost / _TIME_SHARE, _LONGEST_GAP) if epoch_ended else _LONGEST_GAP
        return time.monotonic() - self._saved_at >= gap

    def save(self, state: Mapping[str, Any], arrays: Arrays) -> None:
        """A checkpoint only guards against a crash, so failing to write it does not cause one."""
        began = time.monotonic()
        try:
            write_archive(self.path, _KIND, {"settings": self._settings, "state": state}, arrays)
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                warnings.warn(f"training goes on without a new checkpoint: {error}", stacklevel=2)
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - began

    def remove(self) -> None:
        Checkpoint(self.path).remove()


def _difference(name: str, then: object, now: object) -> str:
    if len(f"{then}{now}") > 400:
        return f"a change in {name}"
    return f"{name}: {then} then, {now} now"
