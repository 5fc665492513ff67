"""`convolt evaluate`"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from convolt.cli import options
from convolt.display.terminal import progress, say, show, show_table


def evaluate(
    name: options.ModelName,
    data: options.Data,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write a report, as one page.")
    ] = None,
    as_json: options.AsJson = False,
    threads: options.Threads = None,
    device: options.Device = "cpu",
) -> None:
    """Score a model on the test part of DATA, or on all of it if it has no parts."""
    from convolt.data import load_evaluation
    from convolt.report.predictions import classes_of

    options.require_outputs(report, inputs=[name, data])
    model = options.open_model(name, device, threads)
    classes = classes_of(model)
    with progress("Reading pictures") as advance:
        part, findings = load_evaluation(
            data, model.input_shape, model.resize, classes, workers=threads, progress=advance
        )
    for finding in findings:
        say(finding, "yellow")
    # Reports get passed on, so they do not say where on this computer the data is.
    parent = f"{Path(data).parent}{os.sep}" if Path(data).parent.name else ""
    notes = [finding.summary.replace(parent, "") for finding in findings]
    say(f"Scoring {len(part):,} pictures of {data} ({part.name})")
    evaluation = model.evaluate(part.pictures, classes[part.labels])
    if as_json:
        show(json.dumps({**evaluation.as_dict(), "notes": notes}))
    else:
        show_table(evaluation.table())
    if report:
        from convolt.report.page import write_report

        files = [file.removeprefix(parent) for file in part.names]
        title = f"{Path(name).name} on {Path(data).resolve().name}"
        write_report(
            report, model, part.pictures, evaluation, files=files, title=title, notes=notes
        )
        say(f"Wrote {report}")
