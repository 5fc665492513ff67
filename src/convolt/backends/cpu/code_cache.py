"""Compiled code on disk, keyed by everything that shapes it."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

import llvmlite

import convolt.graph
from convolt import storage


@cache
def _generator() -> str:
    folders = Path(__file__).parents[1], Path(convolt.graph.__file__).parent
    sources = sorted(path for folder in folders for path in folder.rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    return f"{digest.hexdigest()} {llvmlite.__version__} {sys.version}"


def cached(key: object, build: Callable[[], bytes]) -> bytes:
    return storage.cached_code(repr((_generator(), key)), build)
