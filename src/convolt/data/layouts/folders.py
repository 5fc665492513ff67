"""Labels and groups from the names of folders."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from convolt.data.layouts.names import GROUP_WORDS, are_numbered, says, words
from convolt.data.layouts.rows import Grouping, Rows
from convolt.data.layouts.tree import Place
from convolt.data.manifest import ReadOptions
from convolt.findings import Finding, some
from convolt.tasks import evidence
from convolt.tasks.targets import Labels

_CLASS_WORDS = {*evidence.CLASS_WORDS, "label", "grade", "type", "stage", "level"}
_ENOUGH_GROUPS = 5


def read_folders(places: list[Place], options: ReadOptions) -> Rows | None:
    """None if no picture lies in a folder that could be a class."""
    if not (places := nested(places, options)):
        return None
    level = options.level or _known_level(places, options) or _class_level(places)
    labels = [name_at(place, level) for place in places]
    if not any(labels):
        deepest = max(len(place.levels) for place in places)
        raise ValueError(f"--level is {level}, and the levels of folders go up to {deepest}")
    places = [place for place, label in zip(places, labels, strict=True) if label]
    column = np.repeat(list(filter(None, labels)), [len(place.pictures) for place in places])
    deeper = names_at(places, level + 1) if level > 0 else []
    rows = Rows(
        [picture for place in places for picture in place.pictures],
        Labels(column),
        [place.part for place in places for _ in place.pictures],
        "the folders' names" + (f" at level {level}" if deeper or level != 1 else ""),
        groups_around(places, level),
    )
    if deeper and not options.level and not are_numbered(deeper):
        summary = f"Subfolders that are not taken as classes, which --level {level + 1} would do"
        rows.findings.append(Finding("classes", summary, deeper))
    if options.kind in (None, Labels):
        return rows
    targets, kept = evidence.of_columns({"folder": column.tolist()}, options.kind)
    return replace(rows, targets=targets).select(kept)


def nested(places: list[Place], options: ReadOptions) -> list[Place]:
    """The places that have levels, without an outer one that is the same for all."""
    places = [place for place in places if place.levels]
    while len(tops := names_at(places, 1)) == 1 and tops[0] not in options.classes:
        if any(len(place.levels) == 1 for place in places):
            break
        places = [replace(place, levels=place.levels[1:], above_part=0) for place in places]
    return places


def name_at(place: Place, level: int) -> str:
    index = level - 1 if level > 0 else level
    return place.levels[index] if -len(place.levels) <= index < len(place.levels) else ""


def names_at(places: list[Place], level: int) -> list[str]:
    return sorted({name_at(place, level) for place in places} - {""})


def groups_at(places: list[Place], level: int, source: str = "") -> Grouping:
    groups = {picture: name_at(place, level) for place in places for picture in place.pictures}
    return Grouping(groups, source or f"the folders at level {level}")


def named_groups(places: list[Place]) -> Grouping | None:
    """The outermost folders that are named like `patient_07`."""
    for level in range(1, max((len(place.levels) for place in places), default=0) + 1):
        if are_groups(names_at(places, level)):
            return groups_at(places, level)
    return None


def groups_around(places: list[Place], level: int) -> Grouping | None:
    """The numbered folders above the classes at this level, or else the subfolders inside them."""
    if level > 1 and are_numbered(names_at(places, level - 1)):
        return groups_at(places, 1 if are_numbered(names_at(places, 1)) else level - 1)
    deepest = max(len(place.levels) for place in places)
    classes = len(names_at(places, level))
    dividing = [
        inner
        for inner in range(level + 1, deepest + 1 if level > 0 else 0)
        if len({(name_at(place, level), name_at(place, inner)) for place in places}) > classes
    ]
    fine = [inner for inner in dividing if len(names_at(places, inner)) >= _ENOUGH_GROUPS]
    return groups_at(places, (fine or dividing)[0], "subfolder") if dividing else None


def are_groups(names: Collection[str]) -> bool:
    numbered = len(names) > 1 and are_numbered(names)
    return numbered and all(says(name, GROUP_WORDS) for name in names)


def _known_level(places: list[Place], options: ReadOptions) -> int | None:
    """The level whose folders are all named for a model's classes."""
    known = set(map(str, options.classes))
    for level in (1, 2, 3, -1) if known else ():
        if all(name_at(place, level) in known for place in places):
            return level
    return None


def _class_level(places: list[Place], level: int = 1) -> int:
    """The outermost level, unless its folders are folds, patients or the like."""
    if doubt := next((place.doubt for place in places if place.doubt), ""):
        raise ValueError(
            f"cannot tell whether the folder {doubt} is a part or a class: it holds folders as a "
            "part does, but stands beside others. Give the part's own path, or --level 1"
        )
    if not all(name_at(place, level + 1) for place in places):
        return level
    outer, inner = names_at(places, level), names_at(places, level + 1)
    owners, parts = defaultdict(set), defaultdict(set)
    for place in places:
        owners[name_at(place, level + 1)].add(name_at(place, level))
        parts[name_at(place, level + 1)].add(place.part)
    crossed, in_all_parts = (
        2 * sum(len(own) > 1 for own in found.values()) > len(inner) for found in (owners, parts)
    )
    if len(inner) < 2 or _all_say_class(outer) or (_are_serials(inner) and not are_groups(outer)):
        return level
    if are_groups(outer) and are_groups(inner):
        deeper = all(name_at(place, level + 2) for place in places)
        return _class_level(places, level + 1) if deeper else level
    if are_groups(outer) or (crossed and are_numbered(outer) and not _count_up(outer)):
        if any(place.above_part >= level for place in places):
            raise ValueError(
                f"each of the folders {some(outer)} has parts of its own: give the path of one"
            )
        return _class_level(places, level + 1)
    binary = inner == ["0", "1"]
    if (crossed or in_all_parts) and (binary or not are_numbered(inner) or _all_say_class(inner)):
        raise ValueError(f"the classes could be the folders at {_levels(places)}")
    return level


def _levels(places: list[Place]) -> str:
    """Each level's names, after the option that picks it."""
    depths = {len(place.levels) for place in places}
    levels = [*range(1, min(depths) + 1), *[-1] * (len(depths) > 1)]
    found = {level: names_at(places, level) for level in levels}
    return " or ".join(
        f"--level {level} ({len(names):,}: {some(names)})" for level, names in found.items()
    )


def _all_say_class(names: list[str]) -> bool:
    return all(says(name, _CLASS_WORDS) for name in names)


def _are_serials(names: list[str]) -> bool:
    """Like `video3` or `2021`, and unlike the numbers that classes are given."""
    long = all(words(name) or len(name) > 3 for name in names)
    return are_numbered(names) and long and not _all_say_class(names)


def _count_up(names: list[str]) -> bool:
    """Bare numbers from 0 or 1, as both classes and folds can be."""
    return all(map(str.isdecimal, names)) and max(map(int, names)) <= len(names)
