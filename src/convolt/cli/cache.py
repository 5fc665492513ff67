"""`convolt cache`"""

from __future__ import annotations

import shutil
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich import filesize

from convolt.display.terminal import say, show


class Kind(StrEnum):
    PICTURES = "pictures"
    CODE = "code"
    DOWNLOADS = "downloads"
    ARCHIVES = "archives"


def cache(
    kind: Annotated[Kind | None, typer.Argument(help="One cache, rather than all.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Delete it: it is made anew.")] = False,
) -> None:
    """See or clear the caches of decoded pictures, compiled code, downloads and unpacked zips."""
    from convolt.storage import cache_folder

    for name in [kind] if kind else Kind:
        folder = cache_folder(name)
        size = _size(folder)
        if clear:
            shutil.rmtree(folder, ignore_errors=True)
        kept = _size(folder) if clear else 0
        cleared = "cleared from" if clear else "in"
        show(f"{name:<9} {filesize.decimal(max(size - kept, 0)):>10}  {cleared} {folder}")
        if kept:
            say(
                f"{filesize.decimal(kept)} stay there: a running program has them open, "
                "or you may not delete them",
                "yellow",
            )


def _size(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(OSError):  # Another process may be at work in the cache.
            total += path.stat().st_size if path.is_file() else 0
    return total
