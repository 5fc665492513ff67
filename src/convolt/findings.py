"""What is worth telling about a data set, though it does not stop the work."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from convolt.display.text import lines, printable

_EXAMPLES = 5


@dataclass(frozen=True)
class Finding:
    kind: Literal["unreadable", "ignored", "classes", "duplicates", "conflicts"]
    summary: str
    items: Sequence[str] = ()
    """All the files, rows or classes concerned."""

    def __str__(self) -> str:
        """The summary with a few items, or with all of them if they are unreadable files."""
        if not self.items:
            return lines(self.summary)
        shown = list(self.items if self.kind == "unreadable" else self.items[:_EXAMPLES])
        if len(shown) < len(self.items):
            shown.append(f"and {len(self.items) - len(shown):,} more")
        return lines(f"{self.summary} ({len(self.items):,}):", *(f"  {item}" for item in shown))


def ignored(summary: str, items: Sequence[str]) -> list[Finding]:
    """The finding that these were passed over, if there are any."""
    return [Finding("ignored", summary, items)] if items else []


def some(names: Sequence[object]) -> str:
    """The first few names, for an error message."""
    shown = ", ".join(map(printable, names[:_EXAMPLES]))
    return shown + (", ..." if len(names) > _EXAMPLES else "")
