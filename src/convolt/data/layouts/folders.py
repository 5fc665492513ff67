"""Labels and groups from the names of folders."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from convolt.data.layouts.names import GROUP_WORDS, STORAGE_WORDS, are_numbered, says, words
from convolt.data.layouts.rows import Grouping, Rows
from convolt.data.layouts.tree import Place
from convolt.data.manifest import ReadOptions
from convolt.findings import Finding, some
from convolt.tasks import evidence, labels
from convolt.tasks.targets import Labels

_CLASS_WORDS = {*evidence.CLASS_WORDS, "label", "grade", "type", "stage", "level"}
_NO_CLASS_WORDS = {"unlabelled", "unlabeled", "unsorted"}
_ENOUGH_GROUPS = 5


def read_folders(places: list[Place], options: ReadOptions) -> Rows | None:
    """None if no picture lies in a folder that could be a class."""
    if not options.levels:
        places = [place for place in places if not _is_unlabelled(name_at(place, 1), options)]
    if not (places := nested(places, options)):
        return None
    levels = options.levels or _known_levels(places, options) or [_class_level(places)]
    if not (kept := [place for place in places if all(name_at(place, own) for own in levels)]):
        deepest = max(len(place.levels) for place in places)
        raise ValueError(f"--level is {options.level}, and the levels of folders end at {deepest}")
    names = [_label(place, levels) for place in kept]
    column, level = np.repeat(names, [len(place.pictures) for place in kept]), levels[-1]
    deeper = names_at(kept, level + 1) if level > 0 else []
    at = f" at level {','.join(map(str, levels))}" if deeper or levels != [1] else ""
    rows = Rows(
        [picture for place in kept for picture in place.pictures],
        Labels(column),
        [place.part for place in kept for _ in place.pictures],
        f"the folders' names{at}",
        groups_around(kept, level) if len(levels) == 1 or deeper else None,
    )
    if not options.levels:
        rows.findings.extend(_other_level(kept, level))
    if options.kind in (None, Labels):
        return rows
    targets, filled = evidence.of_columns({"folder": column.tolist()}, options.kind)
    return replace(rows, targets=targets).select(filled)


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
    groups: dict[str, str] = {}
    for place in places:
        groups |= dict.fromkeys(place.pictures, name_at(place, level))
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


def _is_unlabelled(folder: str, options: ReadOptions) -> bool:
    said = set(words(folder)) - STORAGE_WORDS
    return len(said) == 1 and said <= _NO_CLASS_WORDS and folder not in options.classes


def _label(place: Place, levels: list[int]) -> str:
    return "/".join(name_at(place, level) for level in levels)


def _other_level(places: list[Place], level: int) -> list[Finding]:
    """Subfolders could be finer classes, unless they are numbered through."""
    inner = [place for place in places if level > 0 and name_at(place, level + 1)]
    names = names_at(inner, level + 1)
    shared = len({_label(place, [level, level + 1]) for place in inner}) > len(names)
    if not any(map(words, names)) or are_groups(names) or (are_numbered(names) and not shared):
        return []
    option = f"{level},{level + 1}" if shared else level + 1
    summary = f"Subfolders that are not taken as classes, which --level {option} would do"
    return [Finding("classes", summary, names)]


def _known_levels(places: list[Place], options: ReadOptions) -> list[int]:
    """The levels whose folders are mostly named for a model's classes."""
    known = set(map(str, options.classes))
    shares = [
        (sum(labels.plain(_label(place, levels)) in known for place in places), levels)
        for levels in ([1], [2], [3], [-1], [1, 2])
    ]
    count, levels = max(shares, key=lambda share: share[0])
    return levels if 2 * count > len(places) else []


def _class_level(places: list[Place], level: int = 1) -> int:
    """The outermost level, unless its folders are folds, patients or the like."""
    if doubt := next((place.doubt for place in places if place.doubt), ""):
        raise ValueError(
            f"cannot tell whether the folder {doubt} is a part or a class: it holds folders as a "
            "part does, but stands beside others. Give the part's own path, or --level 1"
        )
    if not all(name_at(place, level + 1) for place in places):
        _refuse_second_set(places, level)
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


def _refuse_second_set(places: list[Place], level: int) -> None:
    """A folder that holds the classes again, as a copy or as more pictures, is no class."""
    classes, inside = set(), defaultdict(set)
    for place in places:
        if inner := name_at(place, level + 1):
            inside[name_at(place, level)].add(inner)
        else:
            classes.add(name_at(place, level))
    for folder, names in inside.items():
        if folder not in classes and len(again := sorted(names & classes)) > 1:
            raise ValueError(
                f"the folder {folder} stands beside the classes {some(again)}, and holds them "
                "again: give its own path, --level -1 to read both, or --level 1 if it is a class"
            )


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
