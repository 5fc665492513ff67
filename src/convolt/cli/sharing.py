"""Groups of options that several commands take."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeAlias

import typer

Command: TypeAlias = Callable[..., None]


def option(panel: str, kind: type, metavar: str, text: str) -> Any:
    return Annotated[kind | None, typer.Option(metavar=metavar, help=text, rich_help_panel=panel)]


def sharing(keyword: str, options: Mapping[str, Any]) -> Callable[[Command], Command]:
    """A decorator that gives a command the options. Those given reach it together, as `keyword`.

    An option that the command has of its own reaches it both ways.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command, eval_str=True)
        own = {name: each for name, each in signature.parameters.items() if name != keyword}
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
            for name, option in options.items()
            if name not in own
        ]

        @functools.wraps(command)
        def sharing_command(**arguments: Any) -> None:
            given = {name: arguments[name] for name in options if arguments.get(name) is not None}
            command(**{name: x for name, x in arguments.items() if name in own}, **{keyword: given})

        parameters = [*own.values(), *added]
        vars(sharing_command)["__signature__"] = signature.replace(parameters=parameters)
        sharing_command.__annotations__ = {each.name: each.annotation for each in parameters}
        return sharing_command

    return decorate
