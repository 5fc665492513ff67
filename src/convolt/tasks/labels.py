"""Labels: cleaned, put in order, and matched by name between parts, data sets and models."""

from __future__ import annotations

import re
import string
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from convolt.findings import Finding
from convolt.graph import Array

Label: TypeAlias = str | int
UNKNOWN = -1

_NO_VALUE = re.compile(r"#[A-Z/0]+[!?]|#?N/A|n/a|NaN|nan|NULL|null")
_REFORMATTED_NUMBER = re.compile(r"-?\d+([.,]0+|([.,]\d+)?[eE]\+\d\d)?")
_INVISIBLE = dict.fromkeys(map(ord, "\0\u00ad\u200b\u200e\u200f\u2060\ufeff"))
_FULL_WIDTH = {ord(c) + 0xFEE0: c for c in string.ascii_letters + string.digits + "+-."}
_PLAIN = _INVISIBLE | _FULL_WIDTH


def clean(y: ArrayLike) -> Array:
    """One integer, boolean or string for each sample. Raises ValueError for anything else."""
    if np.ma.is_masked(y):
        raise ValueError("y has masked labels: leave their samples out")
    # NumPy would turn a list's missing values into the string "nan".
    array = np.asarray(y, object if isinstance(y, list | tuple) else None).ravel()
    if array.dtype == object:
        kinds = [isinstance(label, str) for label in array]
        if any(kinds):
            require_rows(np.array(kinds), "is missing, or is no string like the others")
        array = np.array(array.tolist())
    if array.dtype.kind == "f":
        require_rows(abs(array) < np.float64(2**63), "is NaN, or too large for a class")
        require_rows(array % 1 == 0, 'is a fraction, not a class; for regression use loss="mse"')
        array = array.astype(np.int64)
    if array.dtype.kind == "S":
        array = np.strings.decode(array)
    if array.dtype.kind not in "biuUT":
        raise ValueError("labels must all be integers or all be strings, with none missing")
    return array


def of_cell(text: str) -> str:
    """A table's cell as a label: "7.0" is "7", and a spreadsheet's "#N/A" is no label."""
    text = plain(text)
    if _REFORMATTED_NUMBER.fullmatch(text) and not (text.isascii() and text.isdecimal()):
        number = float(text.replace(",", "."))
        return f"{number:.0f}" if number.is_integer() else text
    return "" if _NO_VALUE.fullmatch(text) else text


def usual_spellings(names: Iterable[str]) -> dict[str, str]:
    """The commonest spelling of each name that is also typed in another letter case.

    Names of one or two letters stay apart: "a" and "A" may well be two classes.
    """
    counts, usual = Counter(names), dict[str, str]()
    for name, _ in counts.most_common():
        usual.setdefault(name.casefold(), name)
    found = {name: usual[name.casefold()] for name in counts if len(name) > 2}
    return {name: spelling for name, spelling in found.items() if name != spelling}


def plain(label: Label) -> str:
    """Text that looks the same is the same, whatever its spaces, or how macOS spells accents."""
    return " ".join(unicodedata.normalize("NFC", str(label).translate(_PLAIN)).split())


def is_colour(label: Label) -> bool:
    """Whether it names a colour as the web does, as the classes of coloured masks do."""
    return bool(re.fullmatch("#[0-9a-f]{6}", str(label)))


def require_rows(good: Array, fault: str) -> None:
    """Name the first sample for which anything in `good` is false."""
    if not good.all():
        row = np.unravel_index(good.argmin(), good.shape)[0]
        raise ValueError(f"the label or target of sample {row} {fault}")


def classes_of(labels: Array, names: Sequence[Label]) -> list[Label]:
    """The classes that appear, with numbers in order of value: "2" comes before "10"."""
    present: list[Label] = np.unique(labels).tolist()
    if labels.dtype.kind != "U":
        return _named(present, names)
    return [*sorted({plain(label) for label in present}, key=_natural)]


def match(
    labels: Array, names: Sequence[Label], classes: Sequence[Label]
) -> tuple[Array, list[Finding]]:
    """Each label's place among the classes, or `UNKNOWN`."""
    distinct, inverse = np.unique(labels, return_inverse=True)
    exact = {plain(label): place for place, label in enumerate(classes)}
    alike = _alike(classes)

    def place(label: Label) -> int:
        near = alike.get(_loose(label), [])
        return exact.get(plain(label), near[0] if len(near) == 1 else UNKNOWN)

    places = [place(label) for label in _named(distinct.tolist(), names)]
    findings = []
    if max(places, default=0) == UNKNOWN and labels.dtype.kind != "U":
        # Only one side has names, as with IDX files and a model of "fashion-mnist".
        if any(plain(label).isdecimal() for label in classes):
            places = [place(number) for number in distinct.tolist()]
        elif not names and distinct[0] >= 0 and distinct[-1] < len(classes):
            places = distinct.tolist()
            pairs = [f"{number} = {classes[number]}" for number in places]
            findings.append(Finding("classes", "Numbers taken as the classes in order", pairs))
    return np.array(places, np.int32)[inverse], findings


def look_alikes(classes: Sequence[Label]) -> list[Finding]:
    groups = [places for places in _alike(classes).values() if len(places) > 1]
    pairs = [" and ".join(str(classes[place]) for place in places) for places in groups]
    return [Finding("classes", "Separate classes with like names", pairs)] if pairs else []


def _named(labels: list[Label], names: Sequence[Label]) -> list[Label]:
    return [names[int(label)] for label in labels] if names else labels


def _alike(classes: Sequence[Label]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for place, label in enumerate(classes):
        places[_loose(label)].append(place)
    return places


def _loose(label: Label) -> str:
    """A name without its case or full stop, or a number without its zeros: "07.0" is "7"."""
    return re.sub(r"^0*(\d+)(\.0*)?$", r"\1", plain(label).casefold().rstrip("."))


def _natural(name: str) -> tuple[list[str | int], str]:
    pieces = re.split(r"(\d+)", name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name
