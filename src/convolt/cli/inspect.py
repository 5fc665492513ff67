"""`convolt inspect`"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

from convolt.cli import options
from convolt.cli.reading import Reading, with_reading
from convolt.display.terminal import say, show


@with_reading
def inspect(
    data: options.Data,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE.csv", help="Write a row for each sample, as new DATA."
        ),
    ] = None,
    as_json: options.AsJson = False,
    *,
    reading: Reading,
) -> None:
    """Show how DATA is read: its task, labels, parts and groups, and what is passed over."""
    from convolt.data import open_dataset

    options.require_outputs(output, inputs=[data])
    manifest = open_dataset(data, **reading)
    show(json.dumps(manifest.as_dict()) if as_json else manifest.description())
    if output:
        manifest.save(output)
        say(f"Wrote {output}")
