"""The audit's report: one HTML file that needs no other, and runs no script."""

from __future__ import annotations

import os
import re
from collections import Counter
from functools import partial
from importlib.resources import files
from pathlib import Path

from convolt.audit.result import HEADINGS, Audit
from convolt.data.pictures import PathLike
from convolt.report import tiles
from convolt.report.page import template, thumbnail
from convolt.storage import replacing

_SHOWN = 200
"""Of each kind. More would make a page too large to pass on."""
_SWAPS = 5


def write_page(audit: Audit, path: PathLike) -> None:
    rows = {name: row for row, name in enumerate(audit.names)}
    # Reports get passed on, so they do not say where on this computer the data is.
    parent = Path(audit.location).parent
    folders = "|".join(
        re.escape(f"{one}{os.sep}") for one in (parent.absolute(), parent) if one.name
    )
    beginning = re.compile(rf"(?<!\S)(?:{folders})")

    kinds = {kind: [one for one in audit.problems if one.problem == kind] for kind in HEADINGS}
    swaps = Counter((one.label, one.suggested) for one in kinds["label"])
    source = (files("convolt.audit") / "page.html.jinja").read_text("utf-8")
    page = (
        template()
        .environment.from_string(source)
        .render(
            title=f"Audit of {Path(audit.location).resolve().name}",
            audit=audit,
            headings=HEADINGS,
            kinds=kinds,
            shown=_SHOWN,
            swaps=[(*pair, count) for pair, count in swaps.most_common(_SWAPS) if count > 1],
            relative=partial(beginning.sub, ""),
            picture=lambda name: thumbnail(tiles.as_rgb(audit.pictures[rows[name]])),
        )
    )
    with replacing(Path(path)) as temporary:
        temporary.write_text(page, "utf-8")
