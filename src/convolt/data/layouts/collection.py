"""A folder of picture files: which of the things in it gives the targets, and what is left."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np

from convolt.data.files import NOT_PICTURES
from convolt.data.layouts import file_names, folders, masks
from convolt.data.layouts.annotations import Annotated, find_annotations
from convolt.data.layouts.columns import Unlabelled
from convolt.data.layouts.finder import Finder
from convolt.data.layouts.names import are_numbered, folder_of, is_storage, stem
from convolt.data.layouts.path_tables import read_tables
from convolt.data.layouts.rows import Grouping, Rows
from convolt.data.layouts.sheets import NoPictures, is_table
from convolt.data.layouts.tables import Tables, claims_labels
from convolt.data.layouts.tree import Place, Tree, by_folder, files_of, places
from convolt.data.manifest import Manifest, ReadOptions
from convolt.findings import Finding, ignored
from convolt.tasks.targets import Annotations, Boxes, Labels, Masks


class Collection:
    def __init__(self, tree: Tree, options: ReadOptions) -> None:
        self.tree, self.options = tree, options
        self.separated = masks.separate(tree.pictures)
        self.photos = files_of(self.separated.photos)
        self.places = places(self.separated.photos)

    def manifest(self) -> Manifest | None:
        """None if nothing gives the pictures targets."""
        if not (rows := next(filter(None, self._readings()), None)):
            return None
        if not any(rows.parts):
            parts, lists = self.tables.part_lists()
            listed = [parts.get(picture, "") for picture in rows.pictures]
            rows = replace(rows, parts=listed, used=rows.used + lists) if any(listed) else rows
        rows = regrouped(rows, self.options, self.tables)
        rows.findings.extend(self._passed_over(rows))
        return rows.manifest(str(self.tree.root))

    @cached_property
    def tables(self) -> Tables:
        """Files that are named for a picture are its annotations, and no tables."""
        found = [(at, f) for at, files in self.tree.others.items() for f in files if is_table(f)]
        stems = set(map(stem, self.photos)) if found else set()
        apart = [(steps, file) for steps, file in found if stem(file) not in stems]
        found = apart if len(found) - len(apart) > 1 else found
        finder = Finder(self.options.pictures, (self.tree.root, self.separated))
        classes = {place.levels[-1] for place in self.places if place.levels}
        return Tables(self.tree.root, finder, self.options, classes).read(found)

    def _readings(self) -> Iterator[Rows | None]:
        """The readings in order of rank. The first that there is, is taken."""
        options = self.options
        if options.pattern:
            yield file_names.read_pattern(self.places, options)
        if options.levels:
            yield folders.read_folders(self.places, options)
            raise ValueError(f"--level names folders, and {self.tree.root} has none of classes")
        yield self._from_tables()
        if options.label or options.pictures:
            raise self.complaint() or ValueError(
                f"--label and --pictures are for tables, and none in {self.tree.root} has labels"
            )
        if fault := self.tables.serious_fault():
            raise fault
        if options.kind and issubclass(options.kind, Annotations):
            yield self._annotated()
            raise ValueError(
                f"found no {options.kind.meaning} for the pictures in {self.tree.root}"
            )
        annotated = None if options.kind else self._annotated()
        if self._has_class_folders(annotated):
            yield folders.read_folders(self.places, options)
        yield annotated
        if options.kind in (None, Labels) and (named := file_names.read_names(self.places)):
            yield replace(named, grouping=folders.named_groups(self.places))
        if not self.tables.pixels and (self._has_class_folders(None) or not self.tables.listing):
            yield folders.read_folders(self.places, options)

    def complaint(self) -> Exception | None:
        """Why the likeliest table gave no labels."""
        for table in self.tables.listing:
            try:
                read_tables([table])
            except ValueError as error:
                return error
        faults = [error for _, error in self.tables.faults if not isinstance(error, NoPictures)]
        return faults[0] if faults else None

    def _has_class_folders(self, annotated: Rows | None) -> bool:
        """Whether most pictures lie in two folders or more that are not merely numbered."""
        found = self.places
        if annotated:
            own = set(annotated.pictures)
            kept = [place for place in found if place.pictures[0] in own]
            apart = [place for place in kept if place.levels and not is_storage(place.levels[0])]
            found = found if apart else kept
        nested = folders.nested(found, self.options)
        names = folders.names_at(nested, 1)
        parts = {place.part for place in nested}
        if len(names) < 2 or 2 * _count(nested) < _count([p for p in found if p.part in parts]):
            return False
        if all(len(place.levels) > 1 for place in nested):
            return True
        if annotated:
            return not are_numbered(names) and _count(nested) >= 2 * len(names)
        return not folders.are_groups(names) or not file_names.read_names(self.places)

    def _from_tables(self) -> Rows | None:
        """A part that no table lists may have class folders."""
        if not (tables := self.tables.labelling()):
            return None
        listed = set(chain.from_iterable(table.listing.pictures for table in tables))
        parts = {place.part for place in self.places if not listed.isdisjoint(place.pictures)}
        few = 2 * len(listed) < _count([place for place in self.places if place.part in parts])
        first = tables[0].listing
        casual = few or first.sheet.path.suffix.lower() == ".txt"  # Such as a list of credits.
        claimed = self.options.label or claims_labels(first.name)
        if casual and not claimed and self._has_class_folders(None):
            return None
        try:
            rows = read_tables(tables, name_numbers=True)
        except Unlabelled:
            return None
        taken = parts | set(rows.parts) | {""}
        rest = [place for place in self.places if place.part not in taken]
        more = isinstance(rows.targets, Labels) and folders.read_folders(rest, self.options)
        if more and (
            len(more.targets.classes) > 1 or more.targets.classes[0] in rows.targets.values
        ):
            if not any(rows.parts) and len(parts) == 1:
                rows = replace(rows, parts=[*parts] * len(rows.parts))
            return _joined(rows, more)
        if len(tables) == 1 and set(rows.parts) == {tables[0].part} != {"train"}:
            return replace(rows, parts=[""] * len(rows.parts))
        return rows

    def _annotated(self) -> Rows | None:
        """The pictures in folders that have annotations. One with none of its own has ""."""
        kind = self.options.kind
        found = [self._masks, self._outlines]
        best = next(
            (own for own in found if own and (not kind or own.kind.task == kind.task)), None
        )
        if not best:
            return None
        kept = [place for place in self.places if not best.files.keys().isdisjoint(place.pictures)]
        pictures = [picture for place in kept for picture in place.pictures]
        bare = [picture for picture in pictures if picture not in best.files]
        nested = folders.nested(kept, self.options)
        shared = nested and _count(nested) >= 2 * len(names := folders.names_at(nested, 1))
        return Rows(
            pictures,
            best.targets(pictures),
            [place.part for place in kept for _ in place.pictures],
            best.source,
            folders.groups_at(nested, 1) if shared and are_numbered(names) else None,
            ignored("Pictures with no boxes", bare) if best.kind is Boxes else [],
            list(best.used),
        )

    @cached_property
    def _masks(self) -> Annotated | None:
        paired, used = self.separated.masks, self.separated.mask_files
        own = set(paired.values())
        used = [file for file in used if file in own or folder_of(file) in own]
        return (
            Annotated("files that are named like them", paired, set(), Masks, used) if own else None
        )

    @cached_property
    def _outlines(self) -> Annotated | None:
        return find_annotations(self.separated.photos, self.tree.others)

    def _passed_over(self, rows: Rows) -> list[Finding]:
        used = {*rows.pictures, *rows.used}

        def unused(files: list[str]) -> list[str]:
            return [file for file in files if file not in used]

        findings = ignored("Pictures with no label, left out", unused(self.photos))
        hint = "" if rows.targets.task == Masks.task else f", which --task {Masks.task} reads"
        findings += ignored(f"Masks passed over{hint}", unused(self.separated.mask_files))
        if self._outlines:
            kind = self._outlines.kind
            summary = f"{self._outlines.source} of {kind.meaning}, which --task {kind.task} reads"
            findings += ignored(summary, unused(self._outlines.used))
            used.update(self._outlines.used)
        findings += self.tables.passed_over(used)
        used.update(self.tables.reported)
        findings += ignored(NOT_PICTURES, unused(files_of(self.tree.others)))
        return findings + ignored("Empty folders", self.tree.empty)


def regrouped(rows: Rows, options: ReadOptions, tables: Tables) -> Rows:
    """With the groups that an option names, or that a table gives beside labels from elsewhere."""
    group = str(options.group or "")
    if options.ungrouped:
        return rows
    if grouping := file_names.pattern_groups(rows.pictures, options):
        return replace(rows, grouping=grouping)
    if groupings := list(filter(None, (table.groups(rows.columns) for table in tables.listing))):
        groupings = [own for own in groupings if own.source == groupings[0].source]
        groups = {picture: name for own in groupings for picture, name in own.groups.items()}
        return replace(rows, grouping=Grouping(groups, groupings[0].source))
    if not group:
        return replace(rows, grouping=rows.grouping or file_names.named_groups(rows.pictures))
    nested = folders.nested(places(by_folder(rows.pictures)), options)
    if not group.removeprefix("-").isdecimal() or not folders.names_at(nested, int(group)):
        for table in tables.listing:
            table.roles.heading(group, "--group")
        raise ValueError(f"--group is {group}, and the data has no such column or level of folders")
    return replace(rows, grouping=folders.groups_at(nested, int(group)))


def _count(found: list[Place]) -> int:
    return sum(len(place.pictures) for place in found)


def _joined(listed: Rows, more: Rows) -> Rows:
    return replace(
        listed,
        pictures=listed.pictures + more.pictures,
        targets=Labels(np.concatenate([listed.targets.values, more.targets.values])),
        parts=listed.parts + more.parts,
        source=f"{listed.source}, and elsewhere from {more.source}",
        grouping=listed.grouping or more.grouping,
        findings=listed.findings + more.findings,
    )
