"""`convolt explain`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from convolt.cli import options
from convolt.display.terminal import say


@options.with_importing
def explain(
    name: options.ModelName,
    picture: Annotated[Path, typer.Argument(metavar="PICTURE", help="The picture to explain.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.png", help="Where to draw the heat map.")
    ],
    label: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="Explain this class, not the model's own answer."),
    ] = None,
    layer: Annotated[
        str | None, typer.Option(metavar="NAME", help="Take the heat from this layer of `summary`.")
    ] = None,
    features: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Also draw each layer's feature maps.")
    ] = None,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    *,
    importing: options.Importing,
) -> None:
    """Draw where in a picture the model found its evidence (Grad-CAM)."""
    from convolt.report import plots

    options.require_outputs(output, features, inputs=[name, picture])
    model = options.open_model(name, device, threads, **importing)
    plots.heat_map(model, picture, label, layer).save(output)
    say(f"Wrote {output}")
    if features:
        plots.feature_maps(model, picture).save(features)
        say(f"Wrote {features}")
