"""Printing for people. Results go to standard output, and all else to standard error.

Names are printed as they are, but for control characters. Only `Lines` takes several lines.
"""

from __future__ import annotations

import io
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol, TextIO

from convolt.display.text import Lines, lines

if TYPE_CHECKING:
    from rich.console import Console

    from convolt.display.tables import Table

_SECONDS_PER_REDRAW = 0.25
_SECONDS_PER_LOG_LINE = 30.0
_bars: list[Any] = []


class Advance(Protocol):
    def __call__(self, done: int, total: int, activity: str | None = None) -> None: ...


def is_watched() -> bool:
    """Whether this runs in a terminal or a notebook."""
    return "ipykernel" in sys.modules or _is_terminal(sys.stderr)


def show(result: object) -> None:
    """Print a result. It is flushed, so that a closed pipe is found now and not at exit."""
    print(lines(result), flush=True)


def show_table(result: Table) -> None:
    show(_fitted(result, sys.stdout))


def say(message: object, style: str | None = None) -> None:
    """Tell the user something. Lines are not wrapped, so that a path can be copied whole."""
    for bar in _bars[-1:]:
        bar.clear()
    _console(sys.stderr).out(lines(message), style=style)
    for bar in _bars[-1:]:
        bar.refresh()


def complain(error: object) -> None:
    say(Lines(f"Error: {lines(error)}"), "red")


@contextmanager
def progress(
    activity: str, *, shown: bool = True, beside_results: bool = False
) -> Iterator[Advance]:
    """Give a function that moves a bar with the time left. A log gets a line now and then.

    `beside_results` is for work that prints results meanwhile, which a bar must not mix with.
    """
    drawn = is_watched()
    if not (shown and sys.stderr) or (beside_results and (_is_terminal(sys.stdout) or not drawn)):
        yield lambda done, total, activity=None: None
        return
    bar = _bar_class()(
        desc=lines(activity),
        bar_format="{desc}",
        file=sys.stderr if drawn else io.StringIO(),
        ncols=_console(sys.stderr).width - 1,
        nrows=2,
        position=0,
        leave=False,
        mininterval=_SECONDS_PER_REDRAW if drawn else _SECONDS_PER_LOG_LINE,
        miniters=0,
        smoothing=0,
    )

    def advance(done: int, total: int, activity: str | None = None) -> None:
        if activity is not None:
            bar.desc = lines(activity)
        if total != bar.total or done < bar.n:
            # The pace is taken from here on: compiling or an earlier run would distort it.
            picture = "|{bar}| " if drawn else ""
            bar.bar_format = "{desc}  {percentage:3.0f}% " + picture + "{remaining} left"
            bar.reset(total)
            bar.initial = bar.n = done
            bar.refresh()
        elif bar.update(done - bar.n) and not drawn:
            say(bar)

    with bar:
        _bars.append(bar)
        try:
            yield advance
        finally:
            _bars[:] = [other for other in _bars if other is not bar]


@cache
def _bar_class() -> Any:
    from tqdm import tqdm

    # By default, tqdm starts a thread, and on macOS a process for its lock.
    bar: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    bar.set_lock(threading.RLock())
    return bar


def _console(file: TextIO) -> Console:
    from rich.console import Console

    return Console(file=file, highlight=False, force_jupyter=False)


def _is_terminal(file: TextIO | None) -> bool:
    return bool(file and file.isatty())


def _fitted(table: Table, file: TextIO) -> Lines:
    """Text is wrapped to fit a terminal, and left whole for a file or a pipe."""
    return table.wrapped(_console(file).width) if _is_terminal(file) else table
