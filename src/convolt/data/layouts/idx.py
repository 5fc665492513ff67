"""IDX, the format of MNIST: a file of pictures and a file of labels, gzipped or not."""

from __future__ import annotations

import gzip
import math
import re
import struct
import zlib
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from convolt.data.files import listing
from convolt.data.layouts.arrays import Numbers, from_numbers, with_train_part
from convolt.data.layouts.names import part_named
from convolt.data.manifest import WHOLE, Manifest, ReadOptions
from convolt.data.memory import allocate
from convolt.graph import Array

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = re.compile(r"(.*)(images|labels).*(idx\d?|ubyte)(\.gz)?", re.IGNORECASE)
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_BEST_RATIO = 1032
_READ_BYTES = 2**20


def is_idx(path: Path) -> bool:
    return bool(_NAME.fullmatch(path.name))


def read_folder(folder: Path, files: list[Path], options: ReadOptions) -> Manifest:
    chosen: dict[str, str] = {}
    for prefix in sorted({_prefix_and_role(file)[0] for file in files}):
        if (other := chosen.setdefault(part_named(prefix) or WHOLE, prefix)) != prefix:
            raise ValueError(
                f"{folder} holds several IDX data sets, {other}* and {prefix}*: "
                "give each a folder of its own"
            )
    parts = {part: _numbers(folder, prefix, files) for part, prefix in chosen.items()}
    return from_numbers(str(folder), with_train_part(folder, parts), options, source="IDX files")


def read_pair(path: Path, options: ReadOptions) -> Manifest:
    """The file and its partner in the same folder."""
    files = [path, *filter(is_idx, map(Path, listing(path.parent)[1]))]
    numbers = _numbers(path.parent, _prefix_and_role(path)[0], files)
    return from_numbers(str(path), {WHOLE: numbers}, options, source="an IDX file")


def _prefix_and_role(path: Path) -> tuple[str, str]:
    prefix, role = _NAME.findall(path.name.lower())[0][:2]
    return prefix, role


def _numbers(folder: Path, prefix: str, files: list[Path]) -> Numbers:
    def file_of(role: str) -> Path:
        for file in files:
            if _prefix_and_role(file) == (prefix, role):
                return file
        raise FileNotFoundError(f"{folder} lacks the IDX file of {role}, {prefix}{role}*")

    images, labels = file_of("images"), file_of("labels")
    return Numbers(str(images), read_idx(images), read_idx(labels))


def read_idx(path: Path) -> Array:
    with path.open("rb") as file:
        size = path.stat().st_size
        try:
            if file.peek(2)[:2] == _GZIP_MAGIC:
                return _parse(gzip.GzipFile(fileobj=file), size * _GZIP_BEST_RATIO)
            return _parse(file, size)
        except (EOFError, struct.error):
            raise ValueError(f"{path} is cut off (truncated): copy or download it again") from None
        except (ValueError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is damaged or no IDX file: {error}") from None


def _parse(stream: BufferedIOBase, most_bytes: int) -> Array:
    zeros, code, axes = struct.unpack(">HBB", stream.read(4))
    if zeros or code not in _TYPES or not 1 <= axes <= 4:
        raise ValueError(f"its magic number is 0x{zeros:04x}{code:02x}{axes:02x}")
    shape = struct.unpack(f">{axes}I", stream.read(4 * axes))
    dtype = np.dtype(_TYPES[code])
    if not all(shape):
        raise ValueError(f"its shape is {shape}")
    if math.prod(shape) * dtype.itemsize > most_bytes:
        raise EOFError
    array = allocate(shape, dtype)
    unread = array.reshape(-1).view(np.uint8).data
    while unread:
        if not (count := stream.readinto(unread[:_READ_BYTES])):
            raise EOFError
        unread = unread[count:]
    if stream.read(1):  # Reading to the end also makes gzip check its checksum.
        raise ValueError(f"it holds more than the shape {shape} that its header gives")
    return array
