"""`convolt profile`"""

from __future__ import annotations

from typing import Annotated

import typer

from convolt.cli import options
from convolt.display.terminal import show_table


def profile(
    name: options.NetworkName,
    batch_size: Annotated[int, typer.Option(min=1, metavar="N", help="Pictures in a step.")] = 32,
    size: options.Size = None,
    threads: options.Threads = None,
    precision: Annotated[str, typer.Option(metavar="NAME", help="float32 or mixed.")] = "float32",
    detailed: Annotated[bool, typer.Option("--detailed", help="List every kernel.")] = False,
) -> None:
    """Show where the time of a training step goes."""
    model = options.open_network(name, size, threads).to(
        "cpu", threads=threads, precision=precision
    )
    show_table(model.profile(batch_size=batch_size, detailed=detailed))
