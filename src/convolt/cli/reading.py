"""The options that say how to read DATA, which every command that takes DATA shares."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import typer

Reading: TypeAlias = dict[str, Any]
"""The options that were given, as keywords for `open_dataset`."""


def _option(kind: type, metavar: str, text: str) -> Any:
    return Annotated[
        kind | None, typer.Option(metavar=metavar, help=text, rich_help_panel="Reading DATA")
    ]


_OPTIONS = {
    "task": _option(str, "NAME", "classification, multilabel, regression or segmentation."),
    "label": _option(str, "COLUMN", "The column of targets, by heading or number. Several: a,b."),
    "group": _option(str, "COLUMN", "The column or folder level of the groups, or none."),
    "level": _option(str, "N", "The level of the class folders: 1 is the outermost, -1 the last."),
    "pattern": _option(str, "TEXT", 'What the files\' names say, such as "{label}_{group}_*".'),
    "pictures": _option(str, "FOLDER", "Where the pictures that a table names are."),
    "white": _option(int, "N", "The value of white in deep pictures, such as 4095."),
}


def with_reading(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command these options. They reach it together, as its keyword `reading`."""
    signature = inspect.signature(command, eval_str=True)
    own = [parameter for name, parameter in signature.parameters.items() if name != "reading"]
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in _OPTIONS.items()
    ]

    @functools.wraps(command)
    def reading_command(*arguments: Any, **keywords: Any) -> None:
        given = {name: keywords.pop(name, None) for name in _OPTIONS}
        reading = {name: value for name, value in given.items() if value is not None}
        command(*arguments, **keywords, reading=reading)

    vars(reading_command)["__signature__"] = signature.replace(parameters=own + shared)
    reading_command.__annotations__ = {each.name: each.annotation for each in own + shared}
    return reading_command
