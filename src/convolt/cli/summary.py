"""`convolt summary`"""

from __future__ import annotations

from convolt.cli import options
from convolt.display.terminal import show_table


def summary(name: options.NetworkName, size: options.Size = None) -> None:
    """List a model's layers, with their shapes, parameters and multiply-adds."""
    show_table(options.open_network(name, size).summary())
