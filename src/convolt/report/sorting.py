"""Copying pictures into a folder for each answer. No file is ever moved or overwritten."""

from __future__ import annotations

import filecmp
import itertools
import os
import re
import shutil
import unicodedata
import zlib
from collections.abc import Iterable
from pathlib import Path

from convolt.display.text import printable
from convolt.tasks.predictions import UNSURE, Ranked

UNFAMILIAR, NO_LABEL = "unfamiliar", "no label"
_LONGEST_NAME = 60
# What Windows refuses in a name, and the names that it keeps for devices.
_FORBIDDEN = re.compile(r'[<>:"/\\|?*]|^[. ]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))', re.I)


class Sorter:
    def __init__(self, root: Path, classes: Iterable[object]) -> None:
        root.mkdir(parents=True, exist_ok=True)
        self.root, self._used = root, set[Path]()
        self._folders: dict[object, str] = {}
        taken = {UNSURE, UNFAMILIAR, NO_LABEL}
        for label in classes:
            stem = _FORBIDDEN.sub("_", printable(label)[:_LONGEST_NAME]) or "_"
            names = itertools.chain([stem], (f"{stem} ({n})" for n in itertools.count(2)))
            self._folders[label] = next(name for name in names if _folded(name) not in taken)
            taken.add(_folded(self._folders[label]))

    def copy(self, prediction: Ranked) -> None:
        """A picture that an earlier run has copied there is not copied again."""
        names = [self._folders[label] for label in prediction.labels] or [NO_LABEL]
        if prediction.unfamiliar or prediction.unsure:
            names = [UNFAMILIAR if prediction.unfamiliar else UNSURE]
        for name in names:
            self._copy(Path(prediction.path), self.root / name)

    def _copy(self, source: Path, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        # Pictures of one name are told apart by where they came from.
        tags = (f"-{number:08x}" for number in itertools.count(zlib.crc32(os.fsencode(source))))
        for tag in itertools.chain([""], tags):
            target = folder / f"{source.stem}{tag}{source.suffix}"
            if target not in self._used and _copied(source, target):
                self._used.add(target)
                return


def _copied(source: Path, target: Path) -> bool:
    try:
        target.touch(0o600, exist_ok=False)
    except FileExistsError:
        return target.is_file() and filecmp.cmp(source, target, shallow=False)
    try:
        shutil.copy2(source, target)
    except BaseException:
        target.unlink()
        raise
    return True


def _folded(name: str) -> str:
    """Windows and macOS take names that differ only in case, or in their accents' form, as one."""
    return unicodedata.normalize("NFC", name).casefold()
