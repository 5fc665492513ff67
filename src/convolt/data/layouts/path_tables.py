"""Samples from tables that name pictures: one table, or one for each part or folder."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from convolt.data.files import is_picture
from convolt.data.layouts import folders
from convolt.data.layouts.columns import Roles, Unlabelled, agree
from convolt.data.layouts.listings import ROW, Listing
from convolt.data.layouts.names import are_numbered
from convolt.data.layouts.rows import Grouping, Rows
from convolt.data.layouts.tree import Place, by_folder, places
from convolt.data.manifest import ReadOptions
from convolt.findings import Finding, ignored, some
from convolt.graph import Array
from convolt.tasks import evidence, labels
from convolt.tasks.evidence import Columns, Kind
from convolt.tasks.targets import COLUMN_PREFIX, Annotations, Labels, Masks, Tags, Targets, kind_of

_MANY_REPEATS = 0.1


@dataclass(frozen=True)
class PathTable:
    listing: Listing
    part: str
    """The part that its name or its folder gives."""
    roles: Roles
    places: list[Place]

    @classmethod
    def of(cls, listing: Listing, part: str, options: ReadOptions) -> PathTable:
        if len(tasks := set(listing.columns.get("task", ()))) == 1 and not options.task:
            with suppress(ValueError):  # `inspect -o` writes this column. Others' is no task's.
                options = replace(options, task=kind_of(tasks.pop()).task)
        found = places(by_folder(listing.pictures))
        innermost = _by_picture(folders.nested(found, options), -1)
        names = [innermost.get(picture, "") for picture in listing.pictures]
        classes = names if len(set(names)) > 1 and all(names) else ()
        roles = Roles(str(listing.sheet), listing.columns, listing.numbers, options, classes)
        return cls(listing, part, roles, found)

    def parts(self) -> list[str]:
        """From a column, else from the table's name, else from the pictures' folders."""
        listing = self.listing
        if found := self.roles.part():
            heading, parts = found
            for line, cell in zip(listing.lines, listing.columns[heading], strict=True):
                if cell and not parts[cell]:
                    problem = f"the part must be train, validation or test, not {cell!r}"
                    raise listing.sheet.error(line, problem)
            return [parts[cell] for cell in listing.columns[heading]]
        if self.part or not any(place.part for place in self.places):
            return [self.part] * len(listing.pictures)
        own = {picture: place.part for place in self.places for picture in place.pictures}
        return [own[picture] for picture in listing.pictures]

    def groups(self, targets: list[str]) -> Grouping | None:
        columns = self.listing.columns
        heading = self.roles.group(targets) or (ROW if ROW in columns else None)
        if heading is None or (self.roles.options.group and heading == ROW):
            return None
        groups = dict(zip(self.listing.pictures, columns[heading], strict=True))
        return Grouping(groups, "the table's rows" if heading == ROW else f"the column {heading}")


def read_tables(tables: list[PathTable], *, name_numbers: bool = False) -> Rows:
    """The first table decides the columns. Raises `Unlabelled` if it has no targets.

    With `name_numbers`, labels that only number the pictures' folders take those names.
    """
    roles = tables[0].roles
    kind, annotated = roles.options.kind, roles.annotations()
    if annotated and _wants_annotations(roles, annotated[0]):
        return _annotation_rows(tables, *annotated)
    if kind and issubclass(kind, Annotations):
        raise Unlabelled(f"{roles.table} has no column of {kind.meaning}")
    headings = roles.targets()
    tables, columns, findings = _gathered(tables, headings)
    rows = _rows(tables, headings, findings)
    source = f"the column{'s' * (len(headings) > 1)} {some(headings)} of {rows.source}"
    if len(columns) == 1:
        ((heading, cells),) = columns.items()
        names = [name for table in tables for name in table.roles.folders]
        if _are_named_by(cells, names, roles.options, name_numbers):
            columns, source = {heading: names}, f"{source}, named as their folders are"
        elif usual := labels.usual_spellings(cells):
            columns = {heading: [usual.get(cell, cell) for cell in cells]}
            pairs = [f"{name} = {spelling}" for name, spelling in usual.items()]
            rows.findings.append(Finding("classes", "Labels joined across letter case", pairs))
    try:
        targets, kept, labelled = _targets(rows, columns, kind, roles.voters())
    except ValueError as error:
        raise ValueError(f"{roles.table}: {error}") from None
    if not (kept & labelled).any():
        raise Unlabelled(f"no picture in {roles.table} has a label")
    sheets = [table.listing.sheet for table in tables for _ in table.listing.lines]
    lines = [line for table in tables for line in table.listing.lines]
    gaps = np.flatnonzero(kept & ~labelled).tolist()
    items = [f"{sheets[row]}, line {lines[row]}: {rows.pictures[row]}" for row in gaps]
    rows.findings.extend(ignored("Rows without a label, left out", items))
    rows.used.extend(rows.pictures[row] for row in gaps)
    grouping = _folder_groups(tables, targets)
    return replace(rows, targets=targets, source=source, grouping=grouping).select(kept & labelled)


def _gathered(
    tables: list[PathTable], headings: list[str]
) -> tuple[list[PathTable], Columns, list[Finding]]:
    """The tables that have these columns, and all their cells."""
    columns: dict[str, list[str]] = {heading: [] for heading in headings}
    read, findings = [], []
    for table in tables:
        try:
            for heading, cells in _same_columns(table, headings).items():
                columns[heading] += cells
        except Unlabelled as error:
            findings.append(Finding("ignored", f"{error}, and is left out"))
        else:
            read.append(table)
    return read, {name.removeprefix(COLUMN_PREFIX): own for name, own in columns.items()}, findings


def _wants_annotations(roles: Roles, found: type[Annotations]) -> bool:
    """Beside boxes, a column of labels is the boxes'. Beside masks, only one headed so counts."""
    if kind := roles.options.kind:
        return kind.task == found.task
    if roles.options.label or found is not Masks:
        return not roles.options.label
    with suppress(ValueError):
        return not roles.headed(roles.targets())
    return True


def _rows(tables: list[PathTable], headings: list[str], findings: list[Finding]) -> Rows:
    """All but the targets, which are left empty."""
    listings, roles = [table.listing for table in tables], tables[0].roles
    part = roles.part()
    taken = {*headings, roles.group(headings), part and part[0], ROW, "task"}
    unused = [name for name, cells in roles.columns.items() if name not in taken and any(cells)]
    findings = findings + [finding for listing in listings for finding in listing.findings]
    findings += ignored("Columns that are not used, which --label or --group can name", unused)
    names = dict.fromkeys(own.sheet.title or own.sheet.path.name for own in listings)
    return Rows(
        [picture for listing in listings for picture in listing.pictures],
        Labels(np.arange(0)),
        [part for table in tables for part in table.parts()],
        some(list(names)),
        findings=findings,
        used=[str(listing.sheet) for listing in listings],
        columns=headings,
    )


def _annotation_rows(tables: list[PathTable], kind: type[Annotations], heading: str) -> Rows:
    """Boxes and polygons stay in their table, unless it names a file of them."""
    tables = [table for table in tables if heading in table.listing.columns]
    files, classes = [], []
    for table in tables:
        path, columns = table.listing.sheet.path, dict(table.listing.columns)
        for cell in columns.pop(heading):
            file = path.parent / cell if heading == kind.heading else path
            files.append(cell if is_picture(cell) or not cell else str(file))
        classes += [cell for own in table.roles.headed(list(columns)) for cell in columns[own]]
    rows = _rows(tables, [heading], [])
    rows.used.extend(files)
    targets = kind(np.array(files), labels.classes_of(np.array(classes, str), ()))
    firsts = _first_rows(rows, {})
    kept = np.isin(np.arange(len(files)), [own[()] for own in firsts])
    return replace(rows, targets=targets, source=f"the table {rows.source}").select(kept)


def _same_columns(table: PathTable, headings: list[str]) -> dict[str, list[str]]:
    """Another part's table may head its labels differently, or lack a class of one-hot columns."""
    own = table.listing.columns
    present = [heading for heading in headings if any(own.get(heading, ()))]
    if len(present) == len(headings):
        return {heading: own[heading] for heading in headings}
    if present and all(set(own[heading]) <= {"0", "1"} for heading in present):
        zeros = ["0"] * len(table.listing.pictures)
        return {heading: own.get(heading, zeros) for heading in headings}
    other = table.roles.headed(list(own)) or (list(own) if not table.listing.headed else [])
    if len(headings) == len(other) == 1 and any(own[other[0]]):
        return {headings[0]: own[other[0]]}
    raise Unlabelled(f"{table.listing.sheet} has no column {some(headings)}")


def _are_named_by(
    cells: Sequence[str], names: list[str], options: ReadOptions, usual: bool
) -> bool:
    if not (all(map(str.isdecimal, set(cells))) and agree(cells, names)):
        return False
    if options.classes:
        return set(map(labels.plain, names)) <= set(options.classes)
    return usual and options.kind in (None, Labels) and not are_numbered(set(names))


def _targets(
    rows: Rows, columns: Columns, kind: Kind, voters: str | None
) -> tuple[Targets, Array, Array]:
    """The targets, the rows that repeat no other, and the rows that have a target.

    If many pictures have rows with different labels, each picture has all of its own.
    """
    kept = np.ones(len(rows.pictures), bool)
    if len(set(rows.pictures)) < len(kept):
        firsts = _first_rows(rows, columns)
        kept = np.isin(np.arange(len(kept)), [row for own in firsts for row in own.values()])
        many = sum(len(own) > 1 for own in firsts) > max(1, _MANY_REPEATS * len(firsts))
        (heading, column), *more = columns.items()
        likely = kind is None and many and not evidence.is_measured(heading, Counter(column))
        if likely and voters:
            raise ValueError(
                f"a picture's rows could be several labels, or disagreements by {voters}: "
                "choose --task multilabel or --task classification"
            )
        if not more and (likely or kind is Tags):
            column = list(column)
            for own in firsts:
                first, *rest = own.values()
                column[first], kept[rest] = "|".join(cells[0] for cells in own), False
            columns, kind = {heading: column}, Tags
    targets, labelled = evidence.of_columns(columns, kind)
    return targets, kept, labelled


def _first_rows(rows: Rows, columns: Columns) -> list[dict[tuple[str, ...], int]]:
    """For each picture of each part, the first row that has each of its answers."""
    firsts: dict[tuple[str, str], dict[tuple[str, ...], int]] = defaultdict(dict)
    table = zip(rows.pictures, rows.parts, *columns.values(), strict=True)
    for row, (picture, part, *cells) in enumerate(table):
        firsts[picture, part].setdefault(tuple(cells), row)
    return list(firsts.values())


def _folder_groups(tables: list[PathTable], targets: Targets) -> Grouping | None:
    """Subfolders inside folders that agree with the labels, or folders named for groups."""
    pictures = [picture for table in tables for picture in table.listing.pictures]
    found = places(by_folder(pictures)) if len(tables) > 1 else tables[0].places
    found = folders.nested(found, ReadOptions())
    deepest = max((len(place.levels) for place in found), default=0)
    for level in range(1, deepest + 1) if deepest > 1 and isinstance(targets, Labels) else ():
        names = _by_picture(found, level)
        if agree([names.get(picture, "") for picture in pictures], targets.values.tolist()):
            return folders.groups_around(found, level)
    return folders.named_groups(found)


def _by_picture(found: list[Place], level: int) -> dict[str, str]:
    return folders.groups_at(found, level).groups
