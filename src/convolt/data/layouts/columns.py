"""Which of a table's columns hold the targets, the parts and the groups."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from convolt.data.files import is_picture
from convolt.data.layouts.names import GROUP_WORDS, part_named, says, subject, words
from convolt.data.manifest import ReadOptions
from convolt.errors import suggestion
from convolt.findings import some
from convolt.tasks import cells, evidence
from convolt.tasks.evidence import Columns
from convolt.tasks.targets import COLUMN_PREFIX, Annotations, Boxes, Masks, Measurements, Outlines

LABEL_WORDS = ("label", "labels", "tags", *evidence.CLASS_WORDS, "target", "y")
"""Of columns that agree, the one with the earliest word is taken."""

_PART_HEADINGS = ("split", "part", "set", "subset", "partition", "usage", "dataset")
_DESCRIPTIVE_WORDS = {
    *("id", "index", "unnamed", "width", "height", "size", "channels", "format", "hash", "url"),
    *("date", "time", "timestamp", "created", "updated", "path", "filename", "filepath", "source"),
    *("author", "photographer", "license", "licence", "annotator", "note", "notes", "comment"),
    *("comments", "description", "caption"),
}
_VOTER_WORDS = ("annotator", "labeler", "labeller", "rater", "reader", "grader", "worker", "expert")
_CORNERS = ({"xmin", "ymin", "xmax", "ymax"}, {"x1", "y1", "x2", "y2"}, {"x", "y", "w", "h"})
_SHAPES = {"rectanglelabels": Boxes, "polygonlabels": Outlines}


class Unlabelled(ValueError):
    """A table has pictures and no labels, as a competition's test table does."""


@dataclass(frozen=True)
class Roles:
    """The evidence in one table's columns, other than its pictures."""

    table: str
    columns: Columns
    numbers: dict[str, str]
    """The heading of each column's number."""
    options: ReadOptions
    folders: Sequence[str] = ()
    """The folder of each row's picture, if those could be classes."""

    def heading(self, given: str | int, option: str) -> str:
        """The column that an option names, by its heading in any letter case or by its number."""
        text = str(given).strip()
        folded = {heading.casefold(): heading for heading in self.columns}
        for found in (text, folded.get(text.casefold()), self.numbers.get(text)):
            if found is not None and found in self.columns:
                return found
        raise Unlabelled(
            f"{option} names {text!r}, and the columns of {self.table} are "
            f"{', '.join(self.columns) or 'only its pictures'}{suggestion(text, self.columns)}"
        )

    def part(self) -> tuple[str, dict[str, str]] | None:
        """The column of parts, and the part that each of its cells stands for."""
        for heading, column in self.columns.items():
            said, distinct = words(heading), set(column)
            if said[:1] == ("is",) and part_named(heading) and (flags := cells.flags(distinct)):
                other = "test" if part_named(heading) == "train" else "train"
                return heading, {c: part_named(heading) if flags[c] > 0 else other for c in flags}
            parts = {cell: part_named(cell) for cell in distinct} if len(distinct) < 20 else {}
            filled = [part for cell, part in parts.items() if cell]
            # A lone column holds the labels, even if they are "train" and "test".
            plain = filled and all(filled) and not any(map(subject, parts))
            named = says(heading, _PART_HEADINGS) and any(filled)
            if named or (plain and len(self.columns) > 1 and not says(heading, LABEL_WORDS)):
                return heading, parts
        return None

    def group(self, targets: Sequence[str] = ()) -> str | None:
        if self.options.group:
            with suppress(Unlabelled):  # It may name a level of folders, or a field of a pattern.
                return self.heading(self.options.group, "--group")
            return None
        for word in GROUP_WORDS:
            for heading, column in self.columns.items():
                rest = set(words(heading)) - {"id", "uid", "no", "nr", "number", "name"}
                if rest in ({word}, {f"{word}id"}) and heading not in targets and any(column):
                    return heading
        return None

    def voters(self) -> str | None:
        """The column of those who gave the labels, if they are several."""
        found = (heading for heading in self.columns if says(heading, _VOTER_WORDS))
        return next((heading for heading in found if len(set(self.columns[heading])) > 1), None)

    def annotations(self) -> tuple[type[Annotations], str] | None:
        """The kind and column of masks, boxes or polygons."""
        plain = {"".join(filter(str.isalnum, heading.lower())): heading for heading in self.columns}
        for heading, column in self.columns.items():
            first = next(filter(None, column), "")
            if heading in (Masks.heading, Outlines.heading, Boxes.heading) and "task" in plain:
                return next(k for k in (Masks, Outlines, Boxes) if k.heading == heading), heading
            if heading == Masks.heading and is_picture(first):
                return Masks, heading
            if kinds := [kind for mark, kind in _SHAPES.items() if mark in first]:
                return kinds[0], heading
            if says(heading, ("bbox", "bboxes")):
                return Boxes, heading
        for corners in _CORNERS:
            if corners <= plain.keys():
                return Boxes, plain[min(corners)]
        return None

    def targets(self) -> list[str]:
        """The headings of the targets, by the strongest evidence that there is."""
        if self.options.label:
            return [self.heading(own, "--label") for own in self.options.labels(self.columns)]
        if marked := [heading for heading in self.columns if heading.startswith(COLUMN_PREFIX)]:
            return marked
        taken = [own and own[index] for own, index in ((self.part(), 0), (self.annotations(), 1))]
        usable = [h for h, column in self.columns.items() if any(column) and h not in taken]
        if self.options.kind is Measurements:
            usable = [heading for heading in usable if _is_numeric(self.columns[heading])]
        telling = list(filter(self._is_telling, usable))
        found = (
            self._known(usable)
            or self.headed(usable)
            or [heading for heading in telling if agree(self.columns[heading], self.folders)][:1]
            or self._block(telling)
            or self._sole(telling)
        )
        if not found and len(usable) == 1 and not self.folders and self._repeats(usable[0]):
            return usable
        if not found:
            hint = f": name it with --label, if it is one of {some(usable)}" if usable else ""
            raise Unlabelled(f"{self.table} has no column of labels{hint}")
        return found

    def _known(self, usable: list[str]) -> list[str]:
        """The columns that a model's classes head, or the one that holds them."""
        known = list(map(str, self.options.classes))
        if len(known) > (self.options.kind is not Measurements) and set(known) <= set(usable):
            flags = self._flags(usable)
            return flags if set(known) <= set(flags) else known
        holding = [heading for heading in usable if {*self.columns[heading]} <= {*known, ""}]
        return holding if len(holding) == 1 and not "".join(known).isdecimal() else []

    def headed(self, usable: list[str]) -> list[str]:
        """The column headed like "class" or "class_name", or failing that "Finding Labels"."""
        coordinates = any(words(heading) == ("x",) for heading in self.columns)
        wanted = [word for word in LABEL_WORDS if word != "y" or not coordinates]
        by_words = [(words(heading), heading) for heading in usable]
        forms = [(word, *more) for word in wanted for more in ((), ("name",), ("label",), ("id",))]
        plain = [heading for form in forms for said, heading in by_words if said == form]
        found = plain or [heading for heading in usable if says(heading, {*wanted} - {"y"})]
        if [heading.lower() for heading in found[:1]] in (["label"], ["labels"]):
            return found[:1]
        if len(found) > 1 and len(self._flags(found)) == len(found):
            return []
        return self._sole(found)

    def _flags(self, usable: list[str]) -> list[str]:
        """Columns of zeros and ones. Two of them among other columns could be anything."""
        found = list(filter(self._is_flag, usable))
        enough = len(found) > 2 or len(found) == len(usable) == 2
        if len(found) == 2 and not enough:
            enough = all(a != b for a, b in zip(*map(self.columns.__getitem__, found), strict=True))
        return found if enough and self.options.kind is not Measurements else []

    def _block(self, telling: list[str]) -> list[str]:
        """Zeros and ones are the labels, unless they may only describe a measured target."""
        flags = self._flags(telling)
        others = [own for own in telling if own not in flags and not says(own, ("age",))]
        if flags and not self.options.kind and (rivals := list(filter(self._is_measured, others))):
            raise ValueError(
                f"the targets in {self.table} could be the labels {some(flags)} or the measurement "
                f"{rivals[0]}: choose --task multilabel or --label {_quoted(rivals[0])}"
            )
        return flags

    def _sole(self, headings: list[str]) -> list[str]:
        """The one reading that these columns leave."""
        if len(headings) < 2:
            return headings
        measured = list(filter(self._is_measured, headings))
        if self.options.kind in (None, Measurements) and measured == headings:
            return headings
        # Small counts look like classes, until the user says that the targets are numbers.
        varied = [h for h in headings if _is_numeric(self.columns[h]) and not self._is_flag(h)]
        if self.options.kind is Measurements and varied == headings:
            return headings
        first, *others = (self.columns[heading] for heading in headings)
        named_alike = len({words(heading)[:1] for heading in headings}) == 1
        if (named_alike or len(set(first)) < len(first)) and all(agree(first, c) for c in others):
            return headings[:1]
        rest = [heading for heading in headings if heading not in measured]
        if self.options.kind not in (None, Measurements) and len(rest) == 1:
            return rest
        choices = [
            f"--label {_quoted(heading)} ({some(list(dict.fromkeys(self.columns[heading]))[:3])})"
            for heading in headings[:10]
        ]
        if len(varied) > 1 and self.options.kind in (None, Measurements):
            choices.append(f"--task regression --label {_quoted(','.join(varied))}")
        if self.folders:
            choices.append("--level 1 for the folders' names")
        raise ValueError(
            f"cannot tell which column of {self.table} holds the labels: "
            f"choose {' or '.join(choices)}"
        )

    def _is_telling(self, heading: str) -> bool:
        """Whether it says more of a picture than where it is from, and is no mere identifier."""
        column = self.columns[heading]
        if self._is_flag(heading) and not says(heading, ("id", "unnamed", "annotator")):
            return True
        if says(heading, _DESCRIPTIVE_WORDS) or heading in (self.group(), "row", "task"):
            return False
        last = list(self.columns)[-4:]  # Four whole numbers without headings are a box's corners.
        box = len(last) == 4 and all((own + self.columns[own][0]).isdecimal() for own in last)
        if box and heading in last:
            return False
        serial = any(all(c == str(n) for n, c in enumerate(column, start)) for start in (0, 1))
        return self._repeats(heading) or (_is_numeric(column) and not serial)

    def _is_flag(self, heading: str) -> bool:
        return bool(cells.flags({*self.columns[heading], "1"}))

    def _repeats(self, heading: str) -> bool:
        column = self.columns[heading]
        return len(column) <= 10 or len(set(column)) < 0.9 * len(column)

    def _is_measured(self, heading: str) -> bool:
        with suppress(ValueError):
            return evidence.is_measured(heading, Counter(filter(None, self.columns[heading])))
        return False


def agree(a: Sequence[str], b: Sequence[str]) -> bool:
    """Whether two columns are the same classes under other names."""
    return len(a) == len(b) and len(set(a)) == len(set(b)) == len(set(zip(a, b, strict=True)))


def _is_numeric(column: Sequence[str]) -> bool:
    return 2 * sum(map(cells.is_number, column[:100])) > len(list(filter(None, column[:100])))


def _quoted(heading: str) -> str:
    return heading if heading.replace("_", "").isalnum() else repr(heading)
