"""`convolt demo`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from convolt.cli import options
from convolt.display.terminal import show

_EPOCHS = 6


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL", help="Where to save the model.")
    ] = Path("convolt-demo.safetensors"),
    threads: options.Threads = None,
) -> None:
    """Train on a sample of Fashion-MNIST that comes with Convolt. It needs no network."""
    from convolt.data import DEMO
    from convolt.recipes import Job, Options, claimed

    with claimed(output):
        job = Job(DEMO, None, Options(epochs=_EPOCHS, threads=threads), shown=True)
        model, test = job.run()[0], job.data.parts[-1]
        model.save(output)
    if job.first:
        headline = model.evaluate(test.pictures, test.targets, groups=test.groups).headline
        show(f"Held-out {headline} on {len(test):,} test pictures")
        show(f"Saved the model as {output}")
