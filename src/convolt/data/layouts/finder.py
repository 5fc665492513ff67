"""Finding the pictures that a table names."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

from convolt.data.files import is_picture, listing
from convolt.data.layouts.masks import Separated, separate, without_masks
from convolt.data.layouts.names import (
    file_name,
    folder_of,
    holds_pictures,
    part_named,
    stem,
    subject,
)
from convolt.data.layouts.sheets import Sheet
from convolt.data.layouts.tree import NEARLY_ALL, Steps, Tree, files_of
from convolt.data.pictures import PathLike
from convolt.tasks import labels

Search: TypeAlias = Callable[[str], Sequence[str]]
"""Gives the files that a cell may mean."""
Index: TypeAlias = dict[tuple[str, ...], list[str]]

_DEEPEST_TAIL = 3
_UPLOADED = re.compile(r"(?<=/upload/)(\d+/)?[0-9a-f]{8}-")


class Finder:
    """Looks where a table's paths lead, then for their names in ever wider areas around it."""

    def __init__(self, folder: PathLike | None, known: tuple[Path, Separated] | None = None):
        """Only `folder` is searched, if given. `known` is DATA's own folder, with its pictures."""
        self.folder = None if folder is None else Path(folder).expanduser()
        if self.folder and not self.folder.is_dir():
            raise FileNotFoundError(f"--pictures names {folder}, which is no folder")
        self.known = known
        self._area = cache(self._pictures_in)
        self._index = cache(self._make_index)
        self._names = cache(_names_in)
        self._keys = cache(self._keys_in)

    def masks(self, sheet: Sheet) -> dict[str, str]:
        """The mask of each photo around a table."""
        home = self.known[0] if self.known else self.folder or sheet.path.parent
        return self._area(home, True).masks

    def others(self, folders: Iterable[str], listed: Set[str]) -> list[str]:
        """The photos in these folders that are not listed."""
        found = []
        for folder in folders:
            files = self._names(folder or ".").values()
            if not all(file in listed for file in files):
                found += without_masks(list(filter(is_picture, files)))
        return [photo for photo in found if photo not in listed]

    def search(self, sheet: Sheet, cells: list[str]) -> Search | None:
        """The first way that finds these cells, or else the one that finds most of them."""
        best, most = None, (0, 0)
        for search in self._searches(sheet, cells):
            counts = [len(search(cell)) for cell in cells]
            found = len(counts) - counts.count(0), counts.count(1)
            # A looser way must do far better, or it only finds namesakes of missing files.
            if found[0] > 2 * most[0] or (found[0] >= most[0] and found[1] > 2 * most[1]):
                best, most = search, found
            if most[1] >= (1 if "/" in cells[0] else NEARLY_ALL * len(cells)):
                break
        return best

    def _searches(self, sheet: Sheet, cells: list[str]) -> Iterator[Search]:
        home = self.folder or sheet.path.parent
        yield partial(self._follow, str(home))
        yield from self._by_name(sheet, cells, home, whole=True)
        if self.folder:
            return
        above = home.parent if home.name not in ("", "..") else home / ".."
        if any(is_picture(cell) or "/" in cell for cell in cells):
            yield partial(self._follow, str(above))
            yield partial(self._follow, "")
        if self.known and self.known[0] != home:
            yield from self._by_name(sheet, cells, self.known[0], whole=True)
        elif not self._area(home, True).photos:
            yield from self._by_name(sheet, cells, above, whole=False)

    def _follow(self, start: str, cell: str) -> Sequence[str]:
        inner, _, name = cell.rpartition("/")
        folder = _joined(start, inner or "/" * cell.startswith("/"))
        if name in (names := self._names(folder)):
            return (names[name],)
        return self._keys(folder).get(_key(name), ())

    def _keys_in(self, folder: str) -> dict[str, list[str]]:
        found = defaultdict(list)
        for photo in without_masks(list(filter(is_picture, self._names(folder).values()))):
            found[_key(file_name(photo))].append(photo)
        return found

    def _by_name(self, sheet: Sheet, cells: list[str], area: Path, whole: bool) -> Iterator[Search]:
        """Paths that begin elsewhere are matched by as many of their last folders as agree."""
        depth = min(_DEEPEST_TAIL, *(cell.strip("/").count("/") for cell in cells))
        name = sheet.title or sheet.path.stem
        part = part_named(name) or part_named(sheet.path.parent.name)

        @cache
        def is_alike(folder: str) -> bool:
            steps = Path(folder).parts[len(area.parts) :]
            named = (re.search(rf"\b{re.escape(step)}\b", name, re.IGNORECASE) for step in steps)
            return any(named) or bool(part and part in map(part_named, steps))

        def search(depth: int, cell: str) -> Sequence[str]:
            index = self._index(area, whole, depth)
            if not (found := index.get(_tail(cell, depth), [])):  # It may be a web address.
                path = unquote(cell.rpartition("?d=")[2].partition("?")[0])
                forms = (_tail(form, depth) for form in (path, _UPLOADED.sub("", path)))
                found = next(filter(None, map(index.get, forms)), [])
            if len(found) > 1:
                found = [file for file in found if is_alike(folder_of(file))] or found
                last = cell.rpartition("/")[2]
                found = [file for file in found if last in (file_name(file), stem(file))] or found
            return found

        return (partial(search, own) for own in range(depth, -1, -1))

    def _make_index(self, area: Path, whole: bool, depth: int) -> Index:
        index = defaultdict(list)
        for file in files_of(self._area(area, whole).photos):
            index[_tail(file.replace(os.sep, "/"), depth)].append(file)
        return index

    def _pictures_in(self, area: Path, whole: bool) -> Separated:
        """If not `whole`, only its own and those in folders that are named for pictures."""
        if self.known and self.known[0] == area:
            return self.known[1]
        found: dict[Steps, list[str]] = {}
        with suppress(OSError):
            if whole:
                return separate(Tree.of(area).pictures)
            folders, files = listing(area)
            found[()] = list(filter(is_picture, files))
            for folder in folders:
                name = file_name(folder)
                if holds_pictures(name) or (part_named(name) and not subject(name)):
                    inner = Tree.of(Path(folder)).pictures
                    found |= {(name, *steps): own for steps, own in inner.items()}
        return separate(found)


@lru_cache(4096)
def _joined(start: str, inner: str) -> str:
    return os.path.normpath(Path(start, inner))


def _names_in(folder: str) -> dict[str, str]:
    """The files that may be pictures, by name."""
    try:
        files = {file_name(file): file for file in listing(folder)[1]}
    except (OSError, ValueError):
        return {}
    return {name: file for name, file in files.items() if is_picture(name) or "." not in name}


def _tail(path: str, depth: int) -> tuple[str, ...]:
    if not depth:
        return (_key(path.rpartition("/")[2]),)
    *folders, name = path.rsplit("/", depth + 1)[-depth - 1 :]
    return *map(_folded, folders), _key(name)


def _key(name: str) -> str:
    """A name without its suffix, letter case or leading zeros."""
    if not name.isdecimal():
        name = name.rpartition(".")[0] if is_picture(name) else labels.of_cell(name)
    return name.lstrip("0") or "0" if name.isdecimal() else _folded(name)


def _folded(name: str) -> str:
    return (
        name.lower() if name.isascii() else unicodedata.normalize("NFC", labels.plain(name).lower())
    )
