"""`convolt evaluate`"""

from __future__ import annotations

import json
from typing import Annotated

import typer

from convolt.cli import options
from convolt.cli.reading import Reading, with_reading
from convolt.display.terminal import progress, say, show, show_table


@with_reading
@options.with_importing
def evaluate(
    name: options.ModelName,
    data: options.Data,
    include_trained: Annotated[
        bool, typer.Option("--include-trained", help="Also score pictures that it learned from.")
    ] = False,
    report: options.Report = None,
    as_json: options.AsJson = False,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    *,
    reading: Reading,
    importing: options.Importing,
) -> None:
    """Score a model on the test part of DATA, or on all that it has not learned from."""
    from convolt.report.scoring import score

    options.require_outputs(report, inputs=[name, data])
    model = options.open_model(name, device, threads, **importing)
    with progress("Reading and scoring pictures") as advance:
        scored = score(
            model,
            data,
            include_trained=include_trained,
            workers=threads,
            progress=advance,
            **reading,
        )
    for finding in scored.findings:
        say(finding, "yellow")
    say(f"Scored {len(scored.part):,} pictures of {data} ({scored.part.name})")
    if as_json:
        show(json.dumps(scored.as_dict(data)))
    else:
        show_table(scored.evaluation.table())
    if report:
        scored.write_report(report, model, name, data)
        say(f"Wrote {report}")
