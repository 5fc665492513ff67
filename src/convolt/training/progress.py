"""Progress on standard error: a bar with the time left, and a line for each epoch."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from convolt.training.history import History

if TYPE_CHECKING:
    import rich.progress

_SECONDS_PER_REDRAW = 0.25


class Progress:
    """Shows nothing."""

    def advance(self, steps: int, epoch: int, loss: float) -> None:
        """So many steps of the whole run are done."""

    def end_epoch(self, history: History) -> None:
        pass


class _Bar(Progress):
    def __init__(self, bar: rich.progress.Progress, epochs: int, steps: int, done: int) -> None:
        self._bar, self._epochs = bar, epochs
        self._task = bar.add_task("starting", total=steps, completed=done)
        self._drawn_at = 0.0

    def advance(self, steps: int, epoch: int, loss: float) -> None:
        text = f"epoch {epoch}/{self._epochs}  loss {loss:.4f}"
        self._bar.update(self._task, completed=steps, description=text)
        if time.monotonic() - self._drawn_at > _SECONDS_PER_REDRAW:
            self._bar.refresh()
            self._drawn_at = time.monotonic()

    def end_epoch(self, history: History) -> None:
        parts = [f"epoch {len(history)}/{self._epochs}"]
        parts += [f"{name.replace('_', ' ')} {x:.4f}" for name, x in history.epochs[-1].items()]
        left = self._bar.tasks[0].time_remaining
        if left and not self._bar.console.is_interactive:  # A log has no bar to say it.
            parts.append(f"{left:.0f} s left")
        self._bar.console.print("  ".join(parts), soft_wrap=True, highlight=False)


def is_watched() -> bool:
    """Whether this runs in a terminal or a notebook."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


@contextmanager
def showing(shown: bool, epochs: int, steps: int, done: int) -> Iterator[Progress]:
    if not shown:
        yield Progress()
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True, force_jupyter=False)
    columns = ("{task.description}", progress.BarColumn(), progress.TimeRemainingColumn(), "left")
    with progress.Progress(
        *columns,
        console=console,
        auto_refresh=False,  # Its thread would take a core from the training.
        transient=True,
        redirect_stdout=False,
        disable=not console.is_interactive,
    ) as bar:
        yield _Bar(bar, epochs, steps, done)
