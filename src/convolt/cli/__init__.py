"""The `convolt` command. Each module here is one subcommand: it parses, calls the library, prints.

The modules import the library inside their functions, so that `--help` answers at once.
"""

from __future__ import annotations

import errno
import io
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

import typer

import convolt
from convolt.cli import (
    audit,
    cache,
    demo,
    evaluate,
    explain,
    export,
    inspect,
    predict,
    profile,
    summary,
    train,
)
from convolt.data.formats import MAX_PIXELS
from convolt.display.terminal import complain, say
from convolt.display.text import Lines, lines

USER_ERRORS = (ValueError, TypeError, OSError, MemoryError, ImportError)
"""What the library raises for bad input. Their messages are whole; a traceback would hide them."""

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo,
    inspect.inspect,
    audit.audit,
    train.train,
    evaluate.evaluate,
    predict.predict,
    explain.explain,
    export.export,
    summary.summary,
    profile.profile,
    cache.cache,
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"convolt {convolt.__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Train and run convolutional networks on machine code made for your processor."""
    from PIL import Image

    # Pillow's JPEG reader has a lower limit of its own, which only a whole program may raise.
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    """Without the line of source that gave it, which looks like a crash."""
    say(Lines(f"Warning: {lines(message)}"), "yellow")


def _described(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


def _is_closed_pipe(error: Exception) -> bool:
    """Windows reports a write to a closed pipe as an invalid argument, which Typer misses."""
    return (
        sys.platform == "win32"
        and isinstance(error, OSError)
        and error.args[:1] == (errno.EINVAL,)
        and not (error.filename or sys.stdout.isatty())
    )


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. Typer ends quietly on Ctrl-C (130) and on a closed pipe (1)."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(arguments, prog_name="convolt")
    except USER_ERRORS as error:
        if _is_closed_pipe(error):
            with suppress(OSError):  # Or Python would try again at exit, and report the failure.
                sys.stdout.close()
        else:
            complain(_described(error))
        sys.exit(1)
