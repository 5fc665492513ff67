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
    from convolt.report.predictions import Prediction

_WIDEST_LABEL = 28
_SORTING_CONFIDENCE = 0.8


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
    white: options.White = None,
    as_json: options.AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    threads: options.Threads = None,
    device: options.Device = "cpu",
) -> None:
    """Give the likeliest classes of each picture."""
    from convolt.data.files import find_pictures
    from convolt.report.predictions import classes_of, classify
    from convolt.report.sorting import Sorter

    if as_json and as_csv:
        raise typer.BadParameter("choose --json or --csv, not both")
    model = options.open_model(name, device, threads)
    classes, (files, findings) = classes_of(model), find_pictures(paths)
    sorter = Sorter(sort_into, classes.tolist()) if sort_into else None
    least = (_SORTING_CONFIDENCE if sorter else 0) if min_confidence is None else min_confidence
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
        )
        for done, result in enumerate(found, 1):
            advance(done, len(files))
            if isinstance(result, OSError):
                failures += 1
                complain(printable(result))
                continue
            if sorter:
                sorter.copy(result)
            yield result

    with progress("Predicting", beside_results=True) as advance:
        if as_json:
            _print_json(predictions())
        elif as_csv:
            _print_csv(predictions(), min(top, len(classes)))
        else:
            _print_table(predictions(), classes)
        sys.stdout.flush()
    for finding in findings:
        say(finding, "yellow")
    if sorter:
        say(f"Copied the pictures into {sort_into}. Below {least:.0%}, an answer is unsure.")
    if failures:
        raise OSError(f"{failures:,} of {len(files):,} files could not be read")


def _print_json(predictions: Iterable[Prediction]) -> None:
    print("[", end="")
    for index, prediction in enumerate(predictions):
        print(",\n" if index else "\n", json.dumps(prediction.as_dict()), end="")
    print("\n]")


def _print_csv(predictions: Iterable[Prediction], top: int) -> None:
    # Quoted text stays one cell even where a spreadsheet splits at semicolons.
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    ranks = ["", *(f"_{rank}" for rank in range(2, top + 1))]
    answers = (word + rank for rank in ranks for word in ("label", "probability"))
    writer.writerow(["path", *answers, "unfamiliar"])
    for prediction in predictions:
        cells = [cell for label, share in prediction.answers for cell in (label, round(share, 6))]
        writer.writerow(map(spreadsheet_cell, [prediction.path, *cells, prediction.unfamiliar]))


def _print_table(predictions: Iterable[Prediction], classes: Iterable[object]) -> None:
    """Rows are printed as they come, so paths go last: their widths are not known."""
    from convolt.report.predictions import UNSURE

    widths = (cell_len(printable(label)) for label in [UNSURE, *classes])
    width = min(max(widths), _WIDEST_LABEL)

    def print_row(probability: str, label: str, path: str) -> None:
        print(f"{probability:>11}  {label}{' ' * (width - cell_len(label))}  {path}".rstrip())

    print_row("probability", "label", "path")
    for prediction in predictions:
        path = printable(prediction.path) + "  (unfamiliar)" * bool(prediction.unfamiliar)
        for rank, (label, share) in enumerate(prediction.answers):
            print_row(f"{share:.1%}", printable(label), "" if rank else path)
