"""Labels and groups from the names of the files themselves."""

from __future__ import annotations

import re
from collections import Counter

import numpy as np

from convolt.data.layouts.names import (
    GROUP_WORDS,
    STORAGE_WORDS,
    file_name,
    original,
    part_named,
    stem,
    words,
)
from convolt.data.layouts.rows import Grouping, Rows
from convolt.data.layouts.tree import NEARLY_ALL, Place
from convolt.data.manifest import ReadOptions
from convolt.errors import invalid
from convolt.findings import some
from convolt.tasks import evidence, labels
from convolt.tasks.targets import Labels

_LABEL_AND_NUMBER = re.compile(r"(\D*[^\W\d_])[\W_]*\d[\d\W_]*")
_NO_LABELS = {
    *STORAGE_WORDS,
    *GROUP_WORDS,
    *("dsc", "dscn", "dscf", "pxl", "dji", "gopr", "p", "imgp", "mvimg", "vid", "wa"),
    *("photo", "picture", "pic", "frame", "scan", "screenshot", "screen", "shot", "whatsapp"),
    *("download", "untitled", "copy", "figure", "fig", "sample", "file", "tile", "slice"),
}
_MOST_FIELDS = 8
_SAMPLE = 200


def read_names(places: list[Place]) -> Rows | None:
    """Names like `cat.12.jpg`, in each part where nearly all pictures have one."""
    found = [
        (picture, label, place.part)
        for place in places
        for picture in place.pictures
        for label in [_label(original(picture) or stem(picture))]
    ]
    totals = Counter(part for _, _, part in found)
    named = Counter(part for _, label, part in found if label)
    found = [row for row in found if row[1] and named[row[2]] >= NEARLY_ALL * totals[row[2]]]
    if not found or not 2 <= len({label for _, label, _ in found}) <= len(found) / 2:
        return None
    pictures, column, parts = map(list, zip(*found, strict=True))
    return Rows(pictures, Labels(np.array(column)), parts, "the files' names, before their number")


def read_pattern(places: list[Place], options: ReadOptions) -> Rows | None:
    """None if the pattern has no field for the targets."""
    pictures = [picture for place in places for picture in place.pictures]
    columns = _fields(pictures, options)
    wanted = [name for name in columns if name != (options.group or "group")]
    if options.label:
        wanted = [name for name in options.labels(columns) if name in columns]
    if not wanted:
        return None
    chosen = {name: columns[name] for name in (["label"] if "label" in wanted else wanted)}
    targets, kept = evidence.of_columns(chosen, options.kind)
    parts = [place.part for place in places for _ in place.pictures]
    rows = Rows(pictures, targets, parts, f"{some(list(chosen))} in the files' names")
    matching = np.array(list(map(bool, next(iter(chosen.values())))))
    return rows.select(kept & matching)


def pattern_groups(pictures: list[str], options: ReadOptions) -> Grouping | None:
    field = str(options.group or "group")
    if not options.pattern or f"{{{field}}}" not in options.pattern:
        return None
    groups = dict(zip(pictures, _fields(pictures, options)[field], strict=True))
    return Grouping(groups, f"{field} in the files' names")


def named_groups(pictures: list[str]) -> Grouping | None:
    """Groups that names speak of, as `patient07_left.png` and `video3_frame12.jpg` do."""
    sample = " ".join(map(stem, pictures[:: len(pictures) // _SAMPLE + 1]))
    for word in GROUP_WORDS:
        form = re.compile(rf"(?<![a-z]){word}[ _-]?0*(\d+)", re.IGNORECASE)
        if form.search(sample):
            found = {own: match[1] for own in pictures if (match := form.search(stem(own)))}
            if 1 < len(set(found.values())) < len(found):
                return Grouping(found, f"the {word} numbers in the files' names")
    return None


def _label(name: str) -> str:
    match = _LABEL_AND_NUMBER.fullmatch(name)
    if not match or all(word in _NO_LABELS or part_named(word) for word in words(match[1])):
        return ""
    return match[1]


def _fields(pictures: list[str], options: ReadOptions) -> dict[str, list[str]]:
    """What each name has in the place of each `{field}`, or "" if it is of another form."""
    pieces = re.split(r"(\{\w+\}|\*)", str(options.pattern))
    fields = [piece[1:-1] for piece in pieces[1::2] if piece != "*"]
    if not fields or len(set(fields)) < len(fields) or len(pieces) > 2 * _MOST_FIELDS + 1:
        expected = f'like "{{label}}_*", with 1 to {_MOST_FIELDS} different fields and stars'
        raise invalid("the pattern", options.pattern, expected)
    expression = re.escape(pieces[0])
    for index in range(1, len(pieces), 2):
        field = ".*?" if pieces[index] == "*" else "(.+?)"
        step = field + re.escape(pieces[index + 1])
        # A field ends at the first separator for good, so no name takes long to match.
        expression += step if index == len(pieces) - 2 else f"(?>{step})"
    form = re.compile(expression, re.IGNORECASE)
    matches = [
        form.fullmatch(stem(picture)) or form.fullmatch(file_name(picture)) for picture in pictures
    ]
    if not any(matches):
        names = some([stem(picture) for picture in pictures[:6]])
        raise ValueError(f"the pattern {options.pattern} matches no picture's name ({names})")
    return {
        field: [labels.of_cell(match[number]) if match else "" for match in matches]
        for number, field in enumerate(fields, 1)
    }
