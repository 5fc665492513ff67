"""`convolt export`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from convolt.cli import options
from convolt.display.terminal import say


@options.with_importing
def export(
    name: options.ModelName,
    output: Annotated[Path, typer.Argument(metavar="FILE.onnx", help="The file to write.")],
    *,
    importing: options.Importing,
) -> None:
    """Write a model as ONNX, to run without Convolt."""
    options.require_outputs(output, inputs=[name])
    options.open_model(name, "cpu", None, **importing).export(output)
    say(f"Wrote {output}")
