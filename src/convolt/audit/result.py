"""What an audit found, as data, as text and as a page."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from convolt.data.pictures import PathLike
from convolt.display.tables import Table, Tabular
from convolt.display.text import lines
from convolt.findings import Finding
from convolt.graph import Array
from convolt.tasks.labels import Label

_SHOWN = 15
"""Of each kind, in the table."""
HEADINGS = {"label": "doubtful labels", "duplicate": "duplicates", "stranger": "strangers"}


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong with one picture. A picture may have several."""

    path: str
    """Its file, or its row in a file of many."""
    label: Label | None
    problem: Literal["label", "duplicate", "stranger"]
    suggested: Label | None
    """A likelier label."""
    reason: str
    part: str
    chance: float | None = None
    """That the label is wrong."""
    copy_of: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Tabular):
    location: str
    problems: list[Problem]
    """Worst first."""
    method: list[str]
    """Sentences that say how the data was read and judged, and what was not checked."""
    findings: list[Finding]
    names: list[str] = field(repr=False)
    pictures: Array = field(repr=False)
    """The picture of each of `names`, as it was judged."""

    def as_list(self) -> list[dict[str, Any]]:
        return [dict(vars(problem)) for problem in self.problems]

    def summary(self) -> str:
        counts = Counter[str](problem.problem for problem in self.problems)
        found = ", ".join(
            f"{heading}: {counts[kind]:,}" for kind, heading in HEADINGS.items() if counts[kind]
        )
        return (
            f"Of {len(self.names):,} pictures, {found or 'none has a problem that was looked for'}."
        )

    def table(self) -> Table:
        """The worst problems of each kind."""
        cells, seen = [["picture", "label", "problem", "why"]], Counter[str]()
        for one in self.problems:
            seen[one.problem] += 1
            if seen[one.problem] <= _SHOWN:
                label = "" if one.label is None else str(one.label)
                copy = f": {one.copy_of}" if one.copy_of else ""
                cells.append([one.path, label, one.problem, one.reason + copy])
        more = [f"These are the worst {_SHOWN} of each kind."] * (len(cells) <= len(self.problems))
        return Table.of(cells, lines(self.summary(), *more), text_columns=4)

    def write_report(self, path: PathLike) -> None:
        """Write one HTML page that shows the pictures."""
        from convolt.audit.page import write_page  # It loads Matplotlib.

        write_page(self, path)
