"""The ways in which people store labelled pictures. Each is read into a `Manifest`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from convolt.data.layouts import cifar, downloads, idx, npz, zips
from convolt.data.layouts.arrays import from_arrays
from convolt.data.layouts.collection import Collection, regrouped
from convolt.data.layouts.finder import Finder
from convolt.data.layouts.names import file_name, folder_of
from convolt.data.layouts.path_tables import read_tables
from convolt.data.layouts.pixel_tables import PIXEL_TABLE, read_pixel_tables
from convolt.data.layouts.sheets import is_table
from convolt.data.layouts.tables import Tables
from convolt.data.layouts.tree import Tree, files_of
from convolt.data.manifest import Manifest, ReadOptions
from convolt.data.masks.census import with_masks
from convolt.data.pictures import PathLike
from convolt.errors import invalid, suggestion
from convolt.findings import ignored, some

__all__ = ["DEMO", "from_arrays", "open_dataset"]

DEMO = Path(__file__).parent.parent / "sample" / "fashion-mnist.npz"
"""7,000 pictures of Fashion-MNIST, in a train and a test part."""

_LOCATING = ("label", "group", "level", "pattern", "pictures")
_LAYOUTS = (
    "DATA is a folder or zip of class folders, a table (CSV, .xlsx or JSON), IDX files, an .npz "
    f"file, CIFAR's binary batches, or one of the names {', '.join(downloads.DATA_SETS)}"
)


def open_dataset(data: PathLike | Manifest, **options: Any) -> Manifest:
    """Find the pictures and targets at a path or under a well-known name. Only masks are decoded.

    The options are the fields of `ReadOptions`. A manifest is given back as it is.
    """
    known = [field.name for field in fields(ReadOptions)]
    for name in options.keys() - known:
        raise TypeError(f"there is no option {name!r} for reading data{suggestion(name, known)}")
    chosen = ReadOptions(**options)
    if isinstance(data, Manifest):
        manifest = data
        later = {
            name: value for name, value in options.items() if value != vars(data.options)[name]
        }
        _refuse(
            ReadOptions(**later),
            [*_LOCATING, "masks", "unlabelled"],
            "data that has been opened already",
        )
    else:
        manifest = _open(data, chosen)
    if chosen.kind and chosen.kind.task != manifest.task:
        raise ValueError(
            f"{manifest.location} has {manifest.kind.meaning} for its pictures, which suits "
            f"{manifest.task}, not {chosen.task}"
        )
    if manifest is data:
        white = manifest.options.white if chosen.white is None else chosen.white
        return replace(manifest, options=replace(manifest.options, white=white))
    if chosen.ungrouped:
        parts = {name: replace(own, groups=None) for name, own in manifest.parts.items()}
        manifest = replace(manifest, parts=parts, grouping="")
    elif not isinstance(next(iter(manifest.parts.values())).pictures, list):
        unused = [name for name in _LOCATING if (name, manifest.source) != ("label", PIXEL_TABLE)]
        _refuse(chosen, unused, f"pixels in {manifest.source}")
    return with_masks(replace(manifest, options=chosen))


def _refuse(options: ReadOptions, names: Iterable[str], data: str) -> None:
    """An option that has no effect would mislead."""
    for name in names:
        if getattr(options, name) is not None:
            raise ValueError(f"--{name} does not apply to {data}")


def _open(data: PathLike, options: ReadOptions) -> Manifest:
    if not isinstance(data, str | os.PathLike) or not data:
        raise invalid("the data", data, "a path, a data set's name, or from_arrays(x, y)")
    path = Path(data).expanduser()
    if path.is_dir():
        return _open_folder(path, options)
    if path.is_file():
        return _open_file(path, options)
    name = str(data).lower().replace("_", "-").replace("cifar-", "cifar")
    if name not in downloads.DATA_SETS:
        raise FileNotFoundError(f"there is no file or folder {path}. {_LAYOUTS}")
    with downloads.fetched(name) as folder:
        manifest = _open_folder(folder, options)
    parts = manifest.parts
    if names := downloads.DATA_SETS[name].class_names:
        for part, samples in parts.items():
            if samples.targets.values.ndim == 1:
                parts[part] = replace(samples, targets=replace(samples.targets, names=names))
    return replace(manifest, location=name, findings=[])


def _open_file(path: Path, options: ReadOptions) -> Manifest:
    suffix = path.suffix.lower()
    if is_table(path.name):
        return _open_table(path, options)
    if suffix == ".zip":
        return replace(_open_folder(zips.unpacked(path), options), location=str(path))
    if suffix == ".npz":
        return npz.read_archives(path, [path], options)
    if idx.is_idx(path):
        return idx.read_pair(path, options)
    if suffix == ".bin":
        return cifar.read_batches(path, [path], options)
    raise ValueError(
        f"{path} is no data set: unpack it if it is an archive, or save it as CSV if it is a "
        f"table. {_LAYOUTS}"
    )


def _open_table(path: Path, options: ReadOptions) -> Manifest:
    _refuse(options, ["level"], "a table: give the path of the folder")
    tables = Tables(path, Finder(options.pictures), options).read([((), str(path))])
    if tables.pixels and not tables.listing:
        manifest = read_pixel_tables(path, tables.pixels, options)
        manifest.findings.extend(tables.passed_over(list(map(str, tables.pixels))))
        return manifest
    if not tables.listing:
        raise tables.faults[0][1]
    rows = regrouped(read_tables(tables.labelling() or tables.listing[:1]), options, tables)
    used = {*rows.pictures, *rows.used}
    beside = tables.finder.others(dict.fromkeys(map(folder_of, rows.pictures)), used)
    rows.findings.extend(ignored("Pictures beside these that the table does not list", beside))
    rows.findings.extend(tables.passed_over(used))
    return rows.manifest(str(path))


def _open_folder(folder: Path, options: ReadOptions) -> Manifest:
    """Formats that hold their own pixels come first, since a stray picture may lie beside them."""
    tree = Tree.of(folder)
    others = files_of(tree.others)
    home = list(map(Path, tree.others[min(tree.others, key=len)] if others else ()))
    binary = [Path(file) for file in others if file.lower().endswith((".bin", "ubyte", ".gz"))]
    binary = [*home, *(file for file in binary if not tree.pictures and file not in home)]
    collection = Collection(tree, options)
    if used := list(filter(idx.is_idx, home)) or list(filter(idx.is_idx, binary)):
        manifest = idx.read_folder(folder, used, options)
    elif used := list(filter(cifar.is_batch, binary)):
        manifest = cifar.read_batches(folder, used, options)
        used += [file for file in home if file.name in cifar.NAME_FILES]
    elif found := collection.manifest():
        return found
    elif sheets := collection.tables.pixels:
        manifest = read_pixel_tables(folder, sheets, options)
        used = [sheet.path for sheet in sheets]
    elif used := [Path(file) for file in others if file.lower().endswith(".npz")]:
        manifest = npz.read_archives(folder, used, options)
    else:
        raise collection.complaint() or ValueError(_why_not(tree))
    rest = [file for file in others + files_of(tree.pictures) if Path(file) not in used]
    manifest.findings.extend(ignored("Other files, passed over", rest))
    return manifest


def _why_not(tree: Tree) -> str:
    others = files_of(tree.others)
    if "data_batch_1" in map(file_name, others):
        return f"{tree.root} holds pickles, which can run code: use CIFAR's binary version"
    if tree.pictures:
        return (
            f"the pictures in {tree.root} have no labels: put each class in a folder of its own, "
            "list paths and labels in a CSV file, or read them from the names with a --pattern "
            'such as "{label}_*"'
        )
    held = f", only {some(others)}" if others else ""
    return f"found no data set in {tree.root}{held}. {_LAYOUTS}"
