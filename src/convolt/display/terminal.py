"""Printing for people. Results go to standard output, and all else to standard error.

Nothing here reads Rich's markup, so a name with brackets or colons is printed as it is.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, TextIO

from rich.console import Console

from convolt.display.text import printable

if TYPE_CHECKING:
    from convolt.display.tables import Table

_PlainConsole = partial(Console, markup=False, emoji=False, highlight=False)
messages = _PlainConsole(stderr=True)


def show(result: object) -> None:
    """Print a result. It is flushed, so that a closed pipe is found now and not at exit."""
    print(_lines(result), flush=True)


def show_table(result: Table) -> None:
    _print_cells(result, sys.stdout)
    show(result.caption)


def say_table(message: Table) -> None:
    _print_cells(message, sys.stderr)


def say(message: object, style: str | None = None) -> None:
    """Tell the user something. Lines are not wrapped, so that a path can be copied whole."""
    messages.print(_lines(message), style=style, soft_wrap=True)


def complain(error: object) -> None:
    say(f"Error: {error}", "red")


@contextmanager
def progress(
    activity: str, *, beside_results: bool = False
) -> Iterator[Callable[[int, int], None]]:
    """Give a function of (done, total) that moves a bar, which only a terminal shows.

    Where results scroll by on the terminal meanwhile, they are sign enough of progress.
    """
    if not messages.is_terminal or (beside_results and sys.stdout.isatty()):
        yield lambda done, total: None
        return
    from rich.progress import Progress

    with Progress(console=messages, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(activity, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _print_cells(source: Table, file: TextIO) -> None:
    """Text is wrapped to fit a terminal, and left whole for a file or a pipe."""
    import rich.table

    headings, *rows = source.cells
    table = rich.table.Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        if index < source.text_columns:
            table.add_column(heading, overflow="fold")
        else:
            table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(printable, row))
    _PlainConsole(file=file, width=None if file.isatty() else 10_000).print(table)


def _lines(text: object) -> str:
    return "\n".join(map(printable, str(text).split("\n")))
