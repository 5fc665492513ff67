"""`convolt train`"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from convolt.cli import options
from convolt.display.terminal import say, show

if TYPE_CHECKING:
    from convolt.data import Augmentation
    from convolt.recipes import Job


_FLIPS = {"": True, "true": True, "false": False}


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def train(
    data: options.Data,
    output: Annotated[
        Path | None, _option("MODEL", "Where to save the model.", "--output", "-o")
    ] = None,
    arch: Annotated[
        str | None, _option("NAME", "An architecture. A pretrained one is fine-tuned.")
    ] = None,
    scratch: Annotated[bool, typer.Option("--scratch", help="Use no pretrained weights.")] = False,
    start: Annotated[
        Path | None, _option("MODEL", "Fine-tune an earlier model, for any classes.", "--from")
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
    augment: Annotated[
        str, _option("LIST", "auto, off, or like shift=2,flip,scale=0.1,brightness=0.2,cutout=8.")
    ] = "auto",
    no_augment: Annotated[bool, typer.Option("--no-augment", help="As --augment off.")] = False,
    preview: Annotated[
        Path | None, _option("FILE.png", "Draw the augmentation. Without -o, do no more.")
    ] = None,
    seed: Annotated[int, _option("N", "The same seed gives the same model.")] = 0,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with a stopped run.")] = False,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    precision: Annotated[str, _option("NAME", "On a GPU: float32, tf32 or bfloat16.")] = "float32",
) -> None:
    """Train a classifier. What is not given is chosen from the data."""
    from convolt.recipes import Job, Options
    from convolt.recipes.preview import draw_preview

    if not (output or preview):
        raise ValueError("say where to save the model: -o model.safetensors")
    options.require_outputs(output, preview, inputs=[data, start, weights])
    wishes = Options(
        arch=arch,
        scratch=scratch,
        start=start,
        weights=weights,
        size=options.parse_size(size) if size else None,
        epochs=epochs,
        batch_size=batch_size,
        lr=lr,
        validation=validation,
        augment=not no_augment and _parse_augment(augment),
        seed=seed,
        threads=threads,
        device=device,
        precision=precision,
    )
    job = Job(data, output, wishes, progress=True)
    if preview and job.first:
        draw_preview(job.recipe, job.data.train).save(preview)
        say(f"Wrote {preview}")
    if output:
        _run(job, resume)


def _run(job: Job, resume: bool) -> None:
    try:
        history = job.run(resume).history
    except (KeyboardInterrupt, SystemExit):
        if job.first and job.checkpoint and job.checkpoint.exists():
            say("Stopped. To go on, give the same command with --resume.")
        raise
    if job.first and history:
        for finding in job.data.findings:  # By now they may have scrolled out of sight.
            if finding.kind == "unreadable":
                say(f"{finding.summary}: {len(finding.items):,}, named above.", "yellow")
        part = job.data.validation or job.data.train
        accuracy = history["validation_accuracy" if job.data.validation else "accuracy"][-1]
        name = "Validation" if job.data.validation else "Training"
        show(f"{name} accuracy {accuracy:.2%} on {len(part):,} pictures")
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
        try:
            settings[name] = _FLIPS.get(value, value) if name == "flip" else float(value)
        except ValueError:
            raise invalid(f"--augment: {name}", value, f"a number, as in {name}=0.1") from None
    return Augmentation(**settings)
