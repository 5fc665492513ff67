"""`convolt cache`"""

from __future__ import annotations

import shutil
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich import filesize

from convolt.display.terminal import show


class Kind(StrEnum):
    PICTURES = "pictures"
    CODE = "code"
    DOWNLOADS = "downloads"


def cache(
    kind: Annotated[Kind | None, typer.Argument(help="One cache, rather than all.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Delete it: it is made anew.")] = False,
) -> None:
    """See or clear the caches of decoded pictures, compiled code and downloaded data sets."""
    from convolt.storage import cache_folder

    for name in [kind] if kind else Kind:
        folder = cache_folder(name)
        size = filesize.decimal(_size(folder))
        if clear and folder.exists():
            shutil.rmtree(folder)
        show(f"{name:<9} {size:>10}  {'cleared from' if clear else 'in'} {folder}")


def _size(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # Another process may be at work in the cache.
            total += path.stat().st_size if path.is_file() else 0
    return total
