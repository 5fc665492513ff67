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
) -> None:
    """Time each kernel of a training step, by layer."""
    show_table(options.open_network(name, size, threads).profile(batch_size=batch_size))
