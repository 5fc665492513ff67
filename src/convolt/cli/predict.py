"""`convolt predict`"""

from __future__ import annotations

import csv
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.cells import cell_len

from convolt.cli import options
from convolt.display.terminal import complain, progress, say
from convolt.display.text import printable, spreadsheet_cell

if TYPE_CHECKING:
    from convolt.tasks import Task
    from convolt.tasks.predictions import Prediction

_WIDEST_LABEL = 28


@options.with_importing
def predict(
    name: options.ModelName,
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Pictures, or folders to search.")
    ],
    top: Annotated[
        int, typer.Option("--top", "-k", min=1, metavar="K", help="How many classes to give.")
    ] = 1,
    min_confidence: Annotated[
        float | None,
        typer.Option(min=0, max=1, metavar="P", help='Answer "unsure" below this probability.'),
    ] = None,
    sort_into: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Also copy each picture into a folder for its answer."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FOLDER", help="Write each picture's mask there."),
    ] = None,
    overlays: Annotated[
        bool, typer.Option("--overlays", help="With -o, also draw each mask over its picture.")
    ] = False,
    white: options.White = None,
    as_json: options.AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    *,
    importing: options.Importing,
) -> None:
    """Give each picture's class, labels, numbers or mask."""
    from convolt.data.files import find_pictures
    from convolt.report.masks import MaskWriter
    from convolt.report.predictions import classify, task_with_names
    from convolt.report.sorting import Sorter
    from convolt.tasks.predictions import Ranked
    from convolt.tasks.task import PixelTask

    if as_json and as_csv:
        raise typer.BadParameter("choose --json or --csv, not both")
    if overlays and not output:
        raise typer.BadParameter("--overlays needs -o FOLDER")
    model = options.open_model(name, device, threads, **importing)
    task, least = task_with_names(model), min_confidence or 0
    if not issubclass(task.gives, Ranked):
        if top > 1 or least or sort_into:
            raise ValueError(f"--top, --min-confidence and --sort-into are not for {task.name}")
    elif sort_into and min_confidence is None:
        least = task.gives.sure_enough
    files, findings = find_pictures(paths)
    writer = None
    if output:
        if not isinstance(task, PixelTask):
            raise ValueError(f"-o is for masks, and the model's task is {task.name}: use --csv")
        writer = MaskWriter(output, files, task, overlays)
    sorter = Sorter(sort_into, task.names) if sort_into else None
    failures = 0

    def predictions() -> Iterator[Prediction]:
        nonlocal failures
        found = classify(
            model,
            files,
            top=top,
            min_confidence=least,
            white=white,
            workers=threads,
            findings=findings,
            writer=writer,
        )
        for done, result in enumerate(found, 1):
            advance(done, len(files))
            if isinstance(result, OSError):
                failures += 1
                complain(printable(result))
                continue
            if sorter and isinstance(result, Ranked):
                sorter.copy(result)
            yield result

    with progress("Predicting", beside_results=True) as advance:
        if as_json:
            _print_json(predictions())
        elif as_csv:
            _print_csv(predictions())
        else:
            _print_table(predictions(), task)
        sys.stdout.flush()
    for finding in findings:
        say(finding, "yellow")
    if sorter:
        doubt = f" Below {least:.0%}, an answer is unsure." if least else ""
        say(f"Copied the pictures into {sort_into}.{doubt}")
    if writer:
        say(f"Wrote the masks into {output}")
    if failures:
        raise OSError(f"{failures:,} of {len(files):,} files could not be read")


def _print_json(predictions: Iterable[Prediction]) -> None:
    print("[", end="")
    for index, prediction in enumerate(predictions):
        print(",\n" if index else "\n", json.dumps(prediction.as_dict()), end="")
    print("\n]")


def _print_csv(predictions: Iterable[Prediction]) -> None:
    # Quoted text stays one cell even where a spreadsheet splits at semicolons.
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    for index, prediction in enumerate(predictions):
        cells = prediction.cells()
        if not index:
            writer.writerow(map(spreadsheet_cell, ["path", *cells, "unfamiliar"]))
        row = [prediction.path, *cells.values(), prediction.unfamiliar]
        writer.writerow(map(spreadsheet_cell, row))


def _print_table(predictions: Iterable[Prediction], task: Task) -> None:
    """Rows are printed as they come, so paths go last: their widths are not known."""
    from convolt.tasks.predictions import UNSURE

    widths = (cell_len(printable(label)) for label in [UNSURE, *task.names])
    width, heading = min(max(widths), _WIDEST_LABEL), task.gives.heading

    def print_row(number: str, label: str, path: str) -> None:
        gap = " " * (width - cell_len(label))
        print(f"{number:>{len(heading)}}  {label}{gap}  {path}".rstrip())

    print_row(heading, "label", "path")
    for prediction in predictions:
        path = printable(prediction.path) + "  (unfamiliar)" * bool(prediction.unfamiliar)
        for rank, (number, label) in enumerate(prediction.lines()):
            print_row(number, printable(label), "" if rank else path)
