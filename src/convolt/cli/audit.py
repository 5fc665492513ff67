"""`convolt audit`"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

from convolt.cli import options
from convolt.cli.reading import Reading, with_reading
from convolt.display.terminal import say, show, show_table


@with_reading
def audit(
    data: options.Data,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also show the pictures, on one page.")
    ] = None,
    as_json: options.AsJson = False,
    scratch: Annotated[bool, typer.Option("--scratch", help="Use no pretrained weights.")] = False,
    weights: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A local copy of the pretrained weights.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same list.")] = 0,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    *,
    reading: Reading,
) -> None:
    """Find wrong labels, duplicates and strangers in DATA, worst first."""
    from convolt.audit import audit

    options.require_outputs(report, inputs=[data, weights])
    result = audit(
        data,
        weights=weights,
        scratch=scratch,
        seed=seed,
        device=device,
        threads=threads,
        progress=True,
        **reading,
    )
    for sentence in result.method:
        say(sentence)
    for finding in result.findings:
        say(finding, "yellow")
    if as_json:
        show(json.dumps(result.as_list()))
    elif result.problems:
        show_table(result.table())
    else:
        show(result.summary())
    if report:
        result.write_report(report)
        say(f"Wrote {report}")
