"""What the text in a table's column spells: numbers, yes and no, or lists of labels.

Each function takes a column's distinct cells, since one cell alone seldom shows how to read it.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection

from convolt.tasks import labels

_NUMBER = re.compile(
    r"(?P<before>[$€£¥]? ?)(?P<sign>[-+−]?)"
    r"(?P<digits>\d{1,3}(?:[ ',.]\d{3})+(?:[.,]\d+)?|\d+[.,]?\d*|[.,]\d+)"
    r"(?P<power>[eE][-+]?\d+)?(?P<after> ?(?:[%°$€£¥]|°?[^\W\d_]{1,5})?)"
)
_THOUSANDS = {mark: re.compile(rf"[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in ".,"}
_YES, _NO = {"1", "true", "yes", "y", "x"}, {"0", "false", "no", "n"}
_LIST = re.compile(r"""(?:\{"choices": ?)?\[(.*)\]\}?""")
_ITEM = re.compile(r""""([^"]*)"|'([^']*)'|([^,\s][^,]*)""")


def words(name: str) -> list[str]:
    """A name's words, in lower case and without its numbers: "PatientID_2" has two."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def numbers(cells: Collection[str]) -> dict[str, float] | None:
    """Each cell's value, if all are numbers in one unit. Raises ValueError if in doubt."""
    found = {}
    for cell in cells:
        if not (match := _NUMBER.fullmatch(cell)):
            return None
        found[cell] = match
    units = {(match["before"] + match["after"]).strip() for match in found.values()}
    if len(units) != 1:
        return None
    digits = {cell: re.sub("[ ']", "", match["digits"]) for cell, match in found.items()}
    point = _decimal_mark(list(digits.values()))
    plain = str.maketrans({",": None, ".": None, "−": "-"} | {point: "."})
    return {
        cell: float(f"{match['sign']}{digits[cell]}{match['power'] or ''}".translate(plain))
        for cell, match in found.items()
    }


def _decimal_mark(texts: list[str]) -> str:
    """A mark is decimal if anywhere it cannot be a separator of thousands."""
    marked = [text for text in texts if not text.isdecimal()]
    last = {text: text.rstrip("0123456789")[-1] for text in marked}
    proven = {mark for text, mark in last.items() if not _THOUSANDS[mark].fullmatch(text)}
    if len(proven) > 1:
        raise ValueError("it has both decimal points and decimal commas")
    if proven:
        return proven.pop()
    if repeated := [mark for text, mark in last.items() if text.count(mark) > 1]:
        return "," if repeated[0] == "." else "."
    if marked and (len(marked) < len(texts) or "," in last.values()):
        raise ValueError(f"values like {marked[0]} could be thousands or fractions")
    return "."


def flags(cells: Collection[str]) -> dict[str, int] | None:
    """1 for yes and 0 for no, if the cells say nothing else. Beside a no, a blank is -1."""
    said = {cell.lower() for cell in cells} - {""}
    if not said or not (said <= _YES | _NO or said <= {"1", "-1"}):
        return None
    blank = 0 if said <= _YES else -1
    return {cell: int(cell.lower() in _YES) if cell else blank for cell in cells}


def lists(cells: Collection[str], *, certain: bool = False) -> dict[str, list[str]] | None:
    """Each cell's labels, if the cells are lists. Unless that is `certain`, they must show it."""
    if any(map(_LIST.fullmatch, cells)):
        return {cell: _items(cell) for cell in cells}
    for mark in "|;, ":
        if any(mark in cell for cell in cells):
            split = {cell: _split(cell, mark) for cell in cells}
            alone = {items[0] for items in split.values() if len(items) == 1}
            shared = any(alone.intersection(items) for items in split.values() if len(items) > 1)
            if _recombine(split.values(), mark) or (certain and (mark != " " or shared)):
                return split
    return {cell: [cell] if cell else [] for cell in cells} if certain else None


def may_be_lists(cells: Collection[str]) -> bool:
    """Whether, of the cells of several words, a fair few are made of other cells."""
    return _composed({frozenset(cell.split()) for cell in cells}) >= 1 / 5


def _composed(sets: set[frozenset[str]]) -> float:
    """The share of the sets of several items whose items all occur alone too."""
    several = [items for items in sets if len(items) > 1]
    composed = sum(all(frozenset([item]) in sets for item in items) for items in several)
    return composed / max(1, len(several))


def _recombine(found: Collection[list[str]], mark: str) -> bool:
    """Tags recur in many combinations. The words of "red fox" and "grey wolf" do not."""
    sets = {frozenset(items) for items in found if items}
    uses = Counter(item for items in sets for item in items)
    recurring = sum(count > 1 for count in uses.values())
    if mark in "|;":
        return recurring > 0
    varied = len(set(map(len, sets))) > 1
    if _composed(sets) >= 1 / 2:
        return True
    return varied and (len(sets) > len(uses) or (mark == "," and 2 * recurring >= len(uses)))


def _split(cell: str, mark: str) -> list[str]:
    return list(filter(None, map(labels.plain, cell.split(mark))))


def _items(cell: str) -> list[str]:
    """Lists as Python, JSON and Label Studio write them."""
    inside = _LIST.fullmatch(cell)
    found = map("".join, _ITEM.findall(inside[1])) if inside else [cell]
    return list(filter(None, map(labels.plain, found)))
