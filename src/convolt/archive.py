"""The container of models and checkpoints: safetensors, with a versioned description in JSON."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from convolt import migration
from convolt.backends.device import Arrays
from convolt.graph import Array
from convolt.storage import replacing, require_writable

VERSION = 2
_KEY = "convolt"
_MAX_DESCRIPTION = 2**25


def write_archive(path: Path, kind: str, description: Mapping[str, Any], arrays: Arrays) -> None:
    """Equal contents give equal bytes."""
    require_writable(path)
    header = {"format": kind, "version": VERSION, **description}
    text = json.dumps({**header, "checksum": _checksum(header, arrays)})
    if len(text) > _MAX_DESCRIPTION:
        raise ValueError(f"cannot save {path}: its description is over {_MAX_DESCRIPTION} bytes")
    with replacing(path) as temporary:
        temporary.write_bytes(save(dict(arrays), {_KEY: text}))


class Archive:
    """An open file. Its description and shapes can be checked before any array is read."""

    def __init__(self, file: Any, kind: str) -> None:
        self._file = file
        text = (file.metadata() or {}).get(_KEY)
        if text is None:
            raise ValueError("it holds tensors, but Convolt did not write it")
        if len(text) > _MAX_DESCRIPTION:
            raise ValueError(f"its description is over {_MAX_DESCRIPTION} bytes")
        self._header: dict[str, Any] = json.loads(text)
        if self._header["version"] > VERSION:
            raise ValueError(
                f"its format version {self._header['version']} is newer than this Convolt's "
                f"({VERSION}): upgrade Convolt"
            )
        if self._header["format"] != kind:
            raise ValueError(f"it is a {self._header['format']}")
        self._checksum = self._header.pop("checksum")
        is_old = self._header["version"] == 1
        self.description = migration.from_version_1(self._header) if is_old else self._header
        names = file.keys()
        self.shapes = {name: tuple(file.get_slice(name).get_shape()) for name in names}

    def arrays(self) -> dict[str, Array]:
        arrays = {name: self._file.get_tensor(name) for name in self.shapes}
        if _checksum(self._header, arrays) != self._checksum:
            raise ValueError("it is damaged: its contents do not match its checksum")
        return arrays


@contextmanager
def open_archive(path: Path, kind: str) -> Iterator[Archive]:
    """Whatever is found wrong with the file, here or by the caller, becomes one ValueError."""
    path.open("rb").close()  # Python's own errors name the file; those of safetensors do not.
    with explained(f"cannot load {path} as a Convolt {kind}"), safe_open(path, "numpy") as file:
        yield Archive(file, kind)


@contextmanager
def explained(failure: str) -> Iterator[None]:
    """Turn what a damaged file can raise into a ValueError that begins with these words."""
    try:
        yield
    except SafetensorError as error:
        raise ValueError(f"{failure}: it is damaged, or no safetensors file ({error})") from error
    except (LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"{failure}: its description is damaged ({error!r})") from error
    except (ValueError, TypeError) as error:
        raise ValueError(f"{failure}: {error}") from error


def _checksum(header: Mapping[str, Any], arrays: Arrays) -> int:
    checksum = zlib.crc32(json.dumps(header).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return checksum
