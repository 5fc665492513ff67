"""`convolt train`"""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from convolt.cli import options
from convolt.cli.reading import Reading, with_reading
from convolt.display.terminal import say, show

if TYPE_CHECKING:
    from convolt.data import Augmentation
    from convolt.recipes import Job
    from convolt.report.scoring import Scored


_SWITCHES = {"": True, "true": True, "false": False}


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


@with_reading
@options.with_importing
def train(
    data: options.Data,
    output: Annotated[
        Path | None, _option("MODEL", "Where to save the model.", "--output", "-o")
    ] = None,
    effort: Annotated[str, _option("NAME", "quick, normal or best: time for accuracy.")] = "normal",
    arch: Annotated[
        str | None, _option("NAME", "An architecture. A pretrained one is fine-tuned.")
    ] = None,
    scratch: Annotated[bool, typer.Option("--scratch", help="Use no pretrained weights.")] = False,
    start: Annotated[
        Path | None, _option("MODEL", "Fine-tune a model or ONNX file, for any classes.", "--from")
    ] = None,
    weights: Annotated[
        Path | None, _option("FILE", "A local copy of the pretrained weights.")
    ] = None,
    size: options.Size = None,
    epochs: Annotated[int | None, _option("N", "How often to go through the data.")] = None,
    batch_size: Annotated[int | None, _option("N", "Pictures in a step.")] = None,
    lr: Annotated[
        float | None, _option("RATE", "The peak learning rate.", "--lr", "--learning-rate")
    ] = None,
    validation: Annotated[
        float | None, _option("SHARE", "The share to hold back, if DATA has no validation part.")
    ] = None,
    folds: Annotated[
        int | None, _option("K", "Score by cross-validation, then train on everything.")
    ] = None,
    recall: Annotated[float | None, _option("SHARE", "For two classes: how much to find.")] = None,
    false_alarms: Annotated[float | None, _option("SHARE", "Or: how many to allow.")] = None,
    positive: Annotated[str | None, _option("CLASS", "The class that is to be found.")] = None,
    augment: Annotated[
        str,
        _option("LIST", "auto, off, or like shift=2,flip,turn,rotate=15,scale=0.1,contrast=0.2."),
    ] = "auto",
    no_augment: Annotated[bool, typer.Option("--no-augment", help="As --augment off.")] = False,
    preview: Annotated[
        Path | None, _option("FILE.png", "Draw the augmentation. Without -o, do no more.")
    ] = None,
    seed: Annotated[int, _option("N", "The same seed gives the same model.")] = 0,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with a stopped run.")] = False,
    report: options.Report = None,
    as_json: options.AsJson = False,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    precision: Annotated[
        str | None, _option("NAME", "mixed (usual on a CPU), float32; tf32, bfloat16 on a GPU.")
    ] = None,
    *,
    reading: Reading,
    importing: options.Importing,
) -> None:
    """Train a model. What is not given is chosen from the data."""
    from convolt.recipes import Job, Options, claimed
    from convolt.recipes.preview import draw_preview

    if not (output or preview):
        raise ValueError("say where to save the model: -o model.safetensors")
    options.require_outputs(output, preview, report, inputs=[data, start, weights])
    imported = options.imported(start, importing)
    wishes = Options(
        effort=effort,
        arch=arch,
        scratch=scratch,
        start=imported or start,
        weights=weights,
        size=options.parse_size(size) if size and not imported else None,
        epochs=epochs,
        batch_size=batch_size,
        lr=lr,
        validation=validation,
        folds=folds,
        recall=recall,
        false_alarms=false_alarms,
        positive=positive,
        augment=not no_augment and _parse_augment(augment),
        seed=seed,
        threads=threads,
        device=device,
        precision=precision,
    )
    with claimed(output):
        job = Job(data, output, wishes, shown=True, resume=resume, **reading)
        if report and not (job.held or job.folds):
            raise ValueError(
                "a report needs pictures that are held back: use --folds or --validation"
            )
        if preview and job.first:
            draw_preview(job.recipe, job.train).save(preview)
            say(f"Wrote {preview}")
        if not output:
            return
        try:
            model, scored = job.run()
        except (KeyboardInterrupt, SystemExit):
            if job.first and job.can_resume:
                say("Stopped. To go on, give the same command with --resume.")
            raise
    if job.first:
        _conclude(job, scored, as_json, data)
        if report and scored:
            scored.write_report(report, model, output, data)
            say(f"Wrote {report}")


def _conclude(job: Job, scored: Scored | None, as_json: bool, data: str) -> None:
    for finding in job.data.findings:  # By now they may have scrolled out of sight.
        if finding.kind == "unreadable":
            say(f"{finding.summary}: {len(finding.items):,}, named above.", "yellow")
    if as_json:
        show(json.dumps({"model": str(job.output), "validation": scored and scored.as_dict(data)}))
        return
    if scored:
        show(f"Validation {scored.evaluation.headline} on {len(scored.part):,} pictures")
    else:
        show("No pictures were held back, so there is no score")
    show(f"Saved the model as {job.output}")


def _parse_augment(text: str) -> Augmentation | bool:
    from convolt.data import Augmentation
    from convolt.errors import choice, invalid

    text = text.strip().lower()
    if text in ("auto", "off", "none"):
        return text == "auto"
    settings: dict[str, Any] = {}
    for item in text.split(","):
        name, _, value = map(str.strip, item.partition("="))
        choice("each change in --augment", name, vars(Augmentation()))
        is_switch = name in ("flip", "turn")
        try:
            settings[name] = _SWITCHES.get(value, value) if is_switch else float(value)
        except ValueError:
            raise invalid(f"--augment: {name}", value, f"a number, as in {name}=0.1") from None
    return Augmentation(**settings)
