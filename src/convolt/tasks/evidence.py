"""Which kind of target some columns of text, or an array, hold."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from convolt.errors import real_array
from convolt.findings import some
from convolt.graph import Array
from convolt.tasks import cells, labels
from convolt.tasks.targets import Annotations, Labels, Masks, Measurements, Tags, Targets

Columns: TypeAlias = Mapping[str, Sequence[str]]
"""Cells by their heading."""
Kind: TypeAlias = type[Targets] | None
"""The kind that the user asked for, if any."""

CLASS_WORDS = ("class", "classes", "category", "digit", "species", "breed", "diagnosis", "choice")
_NEUTRAL_WORDS = {"label", "labels", "target", "y"}
_QUANTITY_WORDS = {
    *("age", "count", "weight", "mass", "price", "length", "width", "height", "area", "volume"),
    *("depth", "distance", "angle", "speed", "temperature", "diameter", "percent", "amount"),
}
_FEW_VALUES = 20
_FEW_ROWS = 0.05


def of_columns(columns: Columns, kind: Kind = None) -> tuple[Targets, Array]:
    """The targets, and which rows have one. The cells have been through `labels.of_cell`."""
    if len(columns) > 1:
        return _of_several(columns, kind)
    ((heading, column),) = columns.items()
    counts = Counter(filter(None, column))
    filled = np.array(list(map(bool, column)))
    if kind is Measurements or (kind is None and is_measured(heading, counts)):
        return _measurements(columns)
    if kind is Tags and cells.flags(counts):
        return _of_several(columns, kind)
    if listed := cells.lists(counts, certain=kind is Tags):
        if kind is Tags or (kind is None and max(map(len, listed.values())) > 1):
            return _tags([listed.get(cell, []) for cell in column]), np.ones(len(column), bool)
        if max(map(len, listed.values())) == 1:
            column = ["".join(listed.get(cell, [])) for cell in column]
            filled = np.array(list(map(bool, column)))
    elif kind is None and cells.may_be_lists(counts):
        readings = "names of several words or lists of labels"
        raise _in_doubt(heading, readings, "classification", "multilabel")
    return Labels(np.array(column)), filled


def is_measured(heading: str, counts: Mapping[str, int]) -> bool:
    """Whether a column holds quantities, given how often each of its cells occurs."""
    if not (said := set(cells.words(heading))).isdisjoint(CLASS_WORDS) or not counts:
        return False
    if _may_be_pairs(counts):
        raise _in_doubt(heading, "fractions or lists of labels", "regression", "multilabel")
    numeric = {cell: count for cell, count in counts.items() if cells.is_number(cell)}
    mostly = 2 * sum(numeric.values()) > sum(counts.values())
    # Mixed units, or a little text among many numbers, are slips that `_measurements` names.
    if not (values := _numbers(heading, numeric if mostly else counts)):
        return mostly and bool(said & _QUANTITY_WORDS or len(numeric) > _FEW_VALUES)
    return _are_quantities(heading, said, np.array(list(values.values())), list(numeric.values()))


def of_array(origin: str, y: ArrayLike, count: int, kind: Kind = None) -> Targets:
    """The targets of `count` pictures, given as an array."""
    array = np.asarray(y, object if np.ndim(y) == 1 and isinstance(y, list | tuple) else None)
    if array.ndim in (3, 4) and len(array) == count and kind in (None, Masks):
        return Masks(real_array(f"the masks of {origin}", array))
    if array.ndim not in (1, 2) or len(array) != count:
        raise ValueError(
            f"{origin} has {count:,} pictures, which need a label, a row of numbers or a mask "
            f"each, but the labels have the shape {array.shape}"
        )
    if kind and issubclass(kind, Annotations):
        raise ValueError(f"{origin} has labels or numbers, and no {kind.meaning}")
    table = array.reshape(count, -1)
    if table.dtype == object and not any(isinstance(cell, str | None) for cell in table.flat):
        table = np.array(table.tolist())
    if table.dtype.kind not in "biuf":
        if table.shape[1] > 1:
            raise ValueError(f"{origin} has several labels of text in a row: give zeros and ones")
        text = labels.clean(table).astype(str)
        return of_columns({"label": text.tolist()}, kind)[0] if kind else Labels(text)
    labels.require_rows(np.isfinite(table), f"of {origin} is NaN or infinite")
    names = list(range(table.shape[1]))
    flagged = kind is not Measurements and np.isin(table, (0, 1)).all()
    if flagged and (len(names) > 1 or kind is Tags):
        if kind is not Tags and (table.sum(axis=1) == 1).all():
            return Labels(table.argmax(axis=1))
        _require_kind(kind, Tags, f"the rows of {origin} have several labels or none")
        return Tags(table.astype(np.uint8), names)
    if kind is None and len(names) == 1:
        values, counts = np.unique(table, return_counts=True)
        measured = _are_quantities(f"the labels of {origin}", set(), values, counts.tolist())
        kind = Measurements if measured else Labels
    if kind is Labels and len(names) == 1:
        return Labels(labels.clean(table).astype(np.int64))
    _require_kind(kind, Measurements, f"{origin} has numbers other than 0 and 1")
    return Measurements(table.astype(np.float64), names)


def _are_quantities(what: str, said: set[str], values: Array, counts: list[int]) -> bool:
    if (values % 1).any() or (said & _QUANTITY_WORDS and len(values) > 2):
        return True
    unnamed = said <= _NEUTRAL_WORDS
    # Classes are numbered from 0 or 1 with hardly a gap, or are planned to be of like size.
    numbered = 0 <= values.min() <= 1 and len(values) >= 0.9 * values.max()
    even = min(counts) >= 5 and max(counts) <= 2 * min(counts)
    if len(values) <= _FEW_VALUES:
        return not unnamed and not numbered and len(values) > max(4, sum(counts) / 2)
    if "id" in said or (unnamed and (numbered or even)):
        return False
    if unnamed or numbered:
        readings = f"{len(values):,} classes or measurements"
        raise _in_doubt(what, readings, "classification", "regression")
    return True


def _may_be_pairs(distinct: Collection[str]) -> bool:
    """Whether "1,2" stands beside "1" and "2", and so may be both of them."""
    pairs = [cell.split(",") for cell in distinct if "," in cell]
    plain = all(cell.replace(",", "", 1).isdecimal() for cell in distinct)
    shared = all(a != b and a in distinct and b in distinct for a, b, *_ in pairs)
    return plain and bool(pairs) and shared


def _of_several(columns: Columns, kind: Kind) -> tuple[Targets, Array]:
    found = [cells.flags({*column, "1"}) for column in columns.values()]
    if kind is Measurements or (kind is None and not all(found)):
        return _measurements(columns)
    marks = []
    for (heading, column), flags in zip(columns.items(), found, strict=True):
        if not flags:
            raise ValueError(f"as one of several labels, the column {heading!r} must hold 0 or 1")
        marks.append([flags[cell] for cell in column])
    table = np.array(marks, np.int8).T
    complete, sums = (table >= 0).all(axis=1), (table > 0).sum(axis=1)
    one_hot = sums.max() == 1 and (kind is Labels or np.mean(sums == 0) <= _FEW_ROWS)
    if one_hot and kind is not Tags:
        return Labels(np.array(list(columns))[table.argmax(axis=1)]), sums == 1
    _require_kind(kind, Tags, f"some rows have several of the labels {some(list(columns))}")
    return Tags((table > 0).astype(np.uint8), list(columns)), np.asarray(complete)


def _tags(rows: list[list[str]]) -> Tags:
    usual = labels.usual_spellings(item for row in rows for item in row)
    rows = [[usual.get(item, item) for item in row] for row in rows]
    names = labels.classes_of(np.array(list({item for row in rows for item in row})), ())
    places = {name: place for place, name in enumerate(names)}
    values = np.zeros((len(rows), len(names)), np.uint8)
    owners = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    values[owners, [places[item] for row in rows for item in row]] = 1
    return Tags(values, names)


def _measurements(columns: Columns) -> tuple[Targets, Array]:
    table = []
    for heading, column in columns.items():
        distinct = [cell for cell in dict.fromkeys(column) if cell not in ("", "NA")]
        if not (values := _numbers(heading, distinct)):
            odd = [cell for cell in distinct if not cells.is_number(cell)] or distinct
            raise ValueError(
                f"the column {heading!r} must hold numbers in one unit, and holds {some(odd)}. "
                "If these are classes, choose --task classification"
            )
        table.append([values.get(cell, np.nan) for cell in column])
    numbers = np.array(table).T
    return Measurements(numbers, list(columns)), np.isfinite(numbers).all(axis=1)


def _numbers(heading: str, distinct: Collection[str]) -> dict[str, float] | None:
    try:
        return cells.numbers(distinct)
    except ValueError as error:
        raise ValueError(f"in the column {heading!r}, {error}: use plain numbers") from None


def _require_kind(asked: Kind, found: type[Targets], evidence: str) -> None:
    if asked and asked is not found:
        raise ValueError(f"{evidence}, which suits --task {found.task}, not {asked.task}")


def _in_doubt(what: str, readings: str, *tasks: str) -> ValueError:
    options = " or ".join(f"--task {task}" for task in tasks)
    return ValueError(f"{what} could be {readings}: choose {options}")
