"""The tables in and below a folder, and which of them give the labels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from convolt.data.files import is_picture
from convolt.data.layouts.columns import LABEL_WORDS, Unlabelled
from convolt.data.layouts.finder import Finder
from convolt.data.layouts.listings import read_listing
from convolt.data.layouts.names import part_named, says, subject, words
from convolt.data.layouts.path_tables import PathTable
from convolt.data.layouts.pixel_tables import holds_pixels
from convolt.data.layouts.sheets import NoPictures, Sheet, open_sheets
from convolt.data.layouts.tree import Steps
from convolt.data.manifest import PARTS, ReadOptions
from convolt.findings import Finding, ignored, some
from convolt.tasks.targets import Annotations

_CLAIMING_WORDS = {*LABEL_WORDS, "metadata", "annotations", "truth", "groundtruth"}
_OUTPUT_WORDS = ("submission", "prediction", "predictions", "predicted", "probability")
_FEW_PIXELS = 64


@dataclass
class Tables:
    """Sheets sorted by what they hold."""

    location: Path
    finder: Finder
    options: ReadOptions
    classes: Set[str] = frozenset()
    """The names of the folders that may be classes."""
    listing: list[PathTable] = field(default_factory=list)
    pixels: list[Sheet] = field(default_factory=list)
    faults: list[tuple[Path, Exception]] = field(default_factory=list)
    """Why each of the others could not be read as either."""

    def read(self, files: Iterable[tuple[Steps, str]]) -> Self:
        """Each file comes with the folders between it and DATA."""
        for steps, file in files:
            try:
                sheets = open_sheets(Path(file))
            except (OSError, ValueError) as error:
                self.faults.append((Path(file), error))
                continue
            for sheet in sheets:
                try:
                    self._add(sheet, steps)
                except (OSError, ValueError) as error:
                    self.faults.append((sheet.path, error))
        return self

    def _add(self, sheet: Sheet, steps: Steps) -> None:
        if holds_pixels(sheet) and not self._has_picture_ids(sheet):
            self.pixels.append(sheet)
            return
        if self._lists_classes(sheet):
            raise NoPictures(f"{sheet} lists the classes")
        listing = read_listing(sheet, self.finder)
        given = sheet.path == self.location
        outputs = [sheet.path.stem, *listing.columns]
        if not given and any(says(name, _OUTPUT_WORDS) for name in outputs):
            raise NoPictures(f"{sheet} holds predictions: give its own path to learn from them")
        around = (part_named(step) for step in reversed(steps) if not subject(step))
        part = part_named(sheet.title) if given else listing.part
        self.listing.append(
            PathTable.of(listing, part or next(filter(None, around), ""), self.options)
        )

    def _has_picture_ids(self, sheet: Sheet) -> bool:
        """Numbers under `id, x1, y1, x2, y2` look like a tiny picture's pixels."""
        if any(len(row.cells) < _FEW_PIXELS and says(row.cell(0), ("id",)) for row in sheet.sample):
            with suppress(NoPictures, FileNotFoundError):
                return bool(read_listing(sheet, self.finder).pictures)
        return False

    def labelling(self) -> list[PathTable]:
        """The tables that make one data set together, with that of the training part first."""
        usable = list(filter(_may_label, self.listing))
        largest = max((len(table.listing.pictures) for table in usable), default=0)
        by_part = defaultdict(list)
        for table in usable:
            # A list of the classes may name a few pictures too.
            if table.part or 10 * len(table.listing.pictures) > largest:
                by_part[table.part].append(table)
        both = [table for table in by_part.get("", ()) if _is_trainval(table.listing.name)]
        if both and "train" not in by_part:
            by_part["train"] = [replace(table, part="train") for table in both]
        whole = any(table.roles.part() for table in by_part.get("", ()))
        chosen = [""] if whole else [part for part in ("", *PARTS) if part in by_part]
        if "train" in chosen:
            chosen = [part for part in chosen if part]
        for part in chosen:
            self._require_one_set(by_part[part])
        return [table for part in chosen for table in by_part[part]]

    def part_lists(self) -> tuple[dict[str, str], list[str]]:
        """Each picture's part by lists such as `train.txt`, and those files, if they agree."""
        parts: dict[str, str] = {}
        lists = [table for table in self.listing if table.listing.part]
        for table in lists:
            if any(parts.setdefault(p, table.part) != table.part for p in table.listing.pictures):
                return {}, []
        return parts, [str(table.listing.sheet) for table in lists]

    def serious_fault(self) -> Exception | None:
        """That of a table which, by its name, holds labels."""
        for path, error in self.faults:
            named = claims_labels(path.stem) and path.suffix.lower() != ".json"
            if named and not isinstance(error, NoPictures):
                return error
        return None

    @property
    def reported(self) -> set[str]:
        """The files that `passed_over` accounts for."""
        sheets = [*self.pixels, *(table.listing.sheet for table in self.listing)]
        faulty = [path for path, _ in self.faults if path.suffix.lower() not in (".txt", ".json")]
        return set(map(str, [*faulty, *(sheet.path for sheet in sheets)]))

    def passed_over(self, used: Collection[str]) -> list[Finding]:
        sheets = [*self.pixels, *(table.listing.sheet for table in self.listing)]
        unused = [str(sheet) for sheet in sheets if str(sheet) not in used]
        reported = self.reported
        faults = [str(error) for path, error in self.faults if str(path) in reported]
        summary = "Tables that are not used; to read one, give its path"
        return ignored(summary, unused) + ignored("Tables that give no labels", faults)

    def _lists_classes(self, sheet: Sheet) -> bool:
        """The classes' numbers may be the names of pictures too."""
        cells = [cell.strip() for row in sheet.sample for cell in row.cells]
        named = [cell for cell in cells if cell in self.classes and not cell.isdecimal()]
        once = len(set(named)) == len(named) >= max(2, len(sheet.sample) - 1)
        return once and not any(map(is_picture, cells))

    def _require_one_set(self, tables: list[PathTable]) -> None:
        """Tables of one part belong together if they are alike, and share no picture."""
        pictures = [set(table.listing.pictures) for table in tables]
        alike = len({tuple(table.listing.columns) for table in tables}) == 1
        if not alike or sum(map(len, pictures)) > len(set().union(*pictures)):
            names = some([table.listing.sheet for table in tables])
            raise ValueError(
                f"{self.location} holds several tables ({names}): give the path of one"
            )


def claims_labels(name: str) -> bool:
    return says(name, _CLAIMING_WORDS) or bool(part_named(name))


def _is_trainval(name: str) -> bool:
    return "trainval" in "".join(words(name))


def _may_label(table: PathTable) -> bool:
    kind = table.roles.options.kind
    if kind and issubclass(kind, Annotations):
        return bool(table.roles.annotations())
    try:
        return bool(table.roles.annotations() or table.roles.targets())
    except ValueError as error:
        return not isinstance(error, Unlabelled)
