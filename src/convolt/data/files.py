"""Finding files in folders, without the litter that operating systems leave there."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from convolt.data.pictures import PICTURE_SUFFIXES, PathLike
from convolt.findings import Finding, ignored, some

NOT_PICTURES = "Files that are not named like pictures, passed over"
_LITTER = (
    *("__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__"),
    *("$recycle.bin", "system volume information", "lost+found"),
)


def is_picture(name: str) -> bool:
    return name.lower().endswith(PICTURE_SUFFIXES)


def listing(folder: PathLike) -> tuple[list[str], list[str]]:
    """The paths of the folders and of the files in a folder, each sorted.

    A broken link counts as a file, so that it is named as unreadable rather than passed over.
    """
    folders: list[str] = []
    files: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name.lower() in _LITTER:
                continue
            if entry.is_symlink():  # `entry.is_dir` raises an error on a link to itself.
                (folders if Path(entry).is_dir() else files).append(entry.path)
            elif entry.is_dir():
                folders.append(entry.path)
            elif entry.is_file():
                files.append(entry.path)
    return sorted(folders), sorted(files)


def walk(folder: PathLike, above: frozenset[str] = frozenset()) -> Iterator[tuple[str, list[str]]]:
    """Each folder in and below this one, with its files. Links are followed, but not in circles."""
    real = os.path.realpath(folder)
    if real not in above:
        folders, files = listing(folder)
        yield os.fspath(folder), files
        for inner in folders:
            yield from walk(inner, above | {real})


def find_pictures(paths: PathLike | Iterable[PathLike]) -> tuple[list[str], list[Finding]]:
    """The given files and the pictures in and below the given folders, and what was passed over."""
    paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    given = [os.fspath(path) for path in paths]
    found: list[str] = []
    others: list[str] = []
    for path in given:
        if not Path(path).is_dir():
            found.append(path)
            continue
        for _, files in walk(path):
            for file in files:
                (found if is_picture(file) else others).append(file)
    if given and not found:
        only = f", only {some(others)}" if others else ""
        raise ValueError(f"there are no pictures in {some(given)}{only}")
    return found, ignored(NOT_PICTURES, others)


def picture_files(paths: PathLike | Iterable[PathLike]) -> list[str]:
    """The given files, and the pictures in and below the given folders."""
    return find_pictures(paths)[0]
