"""The ways in which people store labelled pictures, and telling which one a path holds."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from convolt.data.files import is_picture, listing
from convolt.data.layouts import cifar, downloads, folders, idx, npz, tables
from convolt.data.layouts.arrays import from_arrays
from convolt.data.pictures import PathLike
from convolt.data.source import WHOLE, Source, part_named, words
from convolt.errors import invalid
from convolt.findings import Finding, some

__all__ = ["DEMO", "from_arrays", "open_dataset"]

DEMO = Path(__file__).parent.parent / "sample" / "fashion-mnist.npz"
"""7,000 pictures of Fashion-MNIST, in a train and a test part."""

_LAYOUTS = (
    "DATA is a folder of class folders, a CSV or TSV table, IDX files, an .npz file, CIFAR's "
    f"binary batches, or one of the names {', '.join(downloads.DATA_SETS)}"
)


def open_dataset(data: PathLike | Source) -> Source:
    """Find the pictures and labels at a path or under a well-known name, decoding none."""
    if isinstance(data, Source):
        return data
    if not isinstance(data, str | os.PathLike) or not data:
        raise invalid("the data", data, "a path, a data set's name, or from_arrays(x, y)")
    path = Path(data).expanduser()
    if path.is_dir():
        return _open_folder(path)
    if path.is_file():
        return _open_file(path)
    name = str(data).lower().replace("_", "-").replace("cifar-", "cifar")
    if name not in downloads.DATA_SETS:
        raise FileNotFoundError(f"there is no file or folder {path}. {_LAYOUTS}")
    with downloads.fetched(name) as folder:
        source = _open_folder(folder)
    names = downloads.DATA_SETS[name].class_names or source.class_names
    return replace(source, location=name, class_names=names)


def _open_file(path: Path) -> Source:
    if tables.is_table(path) or path.suffix.lower() == ".txt":
        return tables.read_table(path)
    if path.suffix.lower() == ".npz":
        return npz.read_archives(path, [path])
    if idx.is_idx(path):
        return idx.read_pair(path)
    if path.suffix.lower() == ".bin":
        return cifar.read_batches(path, [path])
    raise ValueError(f"{path} is no data set (unpack it if it is an archive). {_LAYOUTS}")


def _open_folder(folder: Path) -> Source:
    inner, names = listing(folder)
    files = [Path(name) for name in names if not is_picture(name)]
    if found := list(filter(idx.is_idx, files)):
        return idx.read_folder(folder, found)
    if found := list(filter(cifar.is_batch, files)):
        return cifar.read_batches(folder, found)
    listed = list(filter(tables.is_table, files))
    archives = [file for file in files if file.suffix.lower() == ".npz"]
    if len(inner) == 1 and not listed and not archives and folders.is_wrapper(inner[0]):
        return _open_folder(Path(inner[0]))
    source = folders.read_folders(folder)
    if listed:
        return _folders_or_tables(folder, source, listed)
    if source:
        return source
    if archives:
        return npz.read_archives(folder, archives)
    if any(file.name == "data_batch_1" for file in files):
        raise ValueError(f"{folder} holds pickles, which can run code: use CIFAR's binary version")
    if any(map(is_picture, names)) or folders.has_pictures(folder):
        raise ValueError(
            f"the pictures in {folder} have no labels: put each class in a folder of its own, "
            "or list paths and labels in a CSV file"
        )
    raise ValueError(f"found no data set in {folder}. {_LAYOUTS}")


def _folders_or_tables(folder: Path, source: Source | None, listed: list[Path]) -> Source:
    """Class folders give the labels, unless a table's name says that it does."""
    if not source or len(set(next(iter(source.parts.values())).labels)) < 2:
        return tables.read_tables(folder, listed)
    labelling = [file for file in listed if "labels" in words(file.name)]
    if WHOLE in source.parts and any(part_named(file.name) == "train" for file in listed):
        labelling = [file for file in listed if part_named(file.name)]
    if labelling:
        with suppress(OSError, ValueError):  # It may be a mere list of the classes, or a log.
            labelled = tables.read_tables(folder, labelling)
            summary = f"Labels come from {some(labelling)}, not from the folders' names"
            labelled.findings.append(Finding("classes", summary))
            return labelled
    summary = "Labels come from the folders; to use a table, give its path. Not read"
    source.findings.append(Finding("ignored", summary, list(map(str, listed))))
    return source
