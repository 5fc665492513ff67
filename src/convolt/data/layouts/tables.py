"""CSV and TSV files: one table, or a table for each part."""

from __future__ import annotations

from pathlib import Path

from convolt.data.layouts.arrays import from_numbers
from convolt.data.layouts.path_tables import names_files, read_paths
from convolt.data.layouts.pixel_tables import holds_pixels, read_pixels
from convolt.data.layouts.sheets import Sheet, Unlabelled
from convolt.data.source import WHOLE, Source, part_named
from convolt.findings import Finding, some


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv")


def read_table(path: Path) -> Source:
    sheet = Sheet(path)
    if holds_pixels(sheet) and not names_files(sheet):
        return from_numbers(str(path), {WHOLE: read_pixels(sheet)})
    return read_paths(sheet)


def read_tables(folder: Path, files: list[Path]) -> Source:
    if len(files) == 1:
        return read_table(files[0])
    named = {part: file for file in files if (part := part_named(file.name))}
    unnamed = [str(file) for file in files if not part_named(file.name)]
    if not named or len(named) + len(unnamed) < len(files):
        raise ValueError(f"{folder} holds several tables ({some(files)}): give the path of one")
    source = Source(str(folder), {})
    if unnamed:
        source.findings.append(Finding("ignored", "Tables that are named for no part", unnamed))
    for part, file in named.items():
        try:
            table = read_table(file)
        except Unlabelled as error:
            if part == "train" or len(named) == 1:
                raise
            source.findings.append(Finding("ignored", f"{error}, and is left out"))
            continue
        source.findings.extend(table.findings)
        for inner, listing in table.parts.items():
            if source.parts.setdefault(part if inner == WHOLE else inner, listing) is not listing:
                raise ValueError(f"two tables in {folder} have rows of the same part")
    if not source.parts:
        raise ValueError(f"no table in {folder} has a column of labels")
    return source
