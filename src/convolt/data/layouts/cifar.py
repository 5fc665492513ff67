"""CIFAR's binary batches: records of a label and three 32×32 planes of colour."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from convolt.data.layouts.arrays import Numbers, from_numbers
from convolt.data.layouts.names import part_named
from convolt.data.manifest import WHOLE, Manifest, ReadOptions
from convolt.graph import Array
from convolt.tasks.targets import Labels

_PLANES = (3, 32, 32)
_PIXEL_BYTES = 3 * 32 * 32
_CIFAR_100_FILES = ("train.bin", "test.bin")
NAME_FILES = ("batches.meta.txt", "fine_label_names.txt")
"""Where CIFAR-10 and CIFAR-100 name their classes."""


def is_batch(path: Path) -> bool:
    name = path.name.lower()
    return name in _CIFAR_100_FILES or bool(re.fullmatch(r"(data|test)_batch(_\d+)?\.bin", name))


def read_batches(location: Path, files: list[Path], options: ReadOptions) -> Manifest:
    # A record of CIFAR-100 begins with a coarse label, before the fine one.
    hundred = files[0].name.lower() in _CIFAR_100_FILES
    label_bytes = 2 if hundred else 1
    grouped = defaultdict(list)
    for file in files:
        part = WHOLE if file == location else part_named(file.name) or "train"
        grouped[part].append(_records(file, label_bytes + _PIXEL_BYTES))
    parts = {}
    for part, batches in grouped.items():
        records = np.concatenate(batches)
        pictures = records[:, label_bytes:].reshape(-1, *_PLANES)
        origin = str(location) if part == WHOLE else f"{location}:{part}"
        parts[part] = Numbers(origin, pictures, records[:, label_bytes - 1])
    names = files[0].with_name(NAME_FILES[hundred])
    lines = names.read_text("utf-8-sig", "replace").splitlines() if names.is_file() else []
    classes = [line.strip() for line in lines if line.strip()]
    options = replace(options, task=options.task or Labels.task)
    return from_numbers(str(location), parts, options, classes, "CIFAR's batches")


def _records(file: Path, length: int) -> Array:
    size = file.stat().st_size
    if not size or size % length:
        raise ValueError(
            f"{file} is cut off or no CIFAR batch: its {size:,} bytes are no whole number of "
            f"{length:,}-byte records"
        )
    return np.fromfile(file, np.uint8).reshape(-1, length)
