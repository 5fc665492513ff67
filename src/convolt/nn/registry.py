"""How a model file names layers, losses, tasks and the like, with their settings.

A name only ever picks among the classes that the running program has defined.
"""

from __future__ import annotations

import inspect
import itertools
from abc import ABC
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self, TypeAlias, TypeVar, cast

import numpy as np

from convolt.errors import invalid, suggestion
from convolt.nn.activations import is_activation

MAX_NESTING = 128
MAX_VALUES = 1_000_000

Check: TypeAlias = Callable[[str, Any], object]
_Kind = TypeVar("_Kind")

_CUSTOM = "custom."
_classes: dict[str, type[Component]] = {}


@dataclass(frozen=True)
class Component(ABC):  # noqa: B024  (each kind of component has its own abstract methods)
    """A frozen dataclass whose fields are its settings. Defining a subclass registers it."""

    def __init_subclass__(cls) -> None:
        _classes[_registered_name(cls)] = cls

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        return cls(**settings)

    def check(self, **checks: Check) -> None:
        """In `__post_init__`: pass each named setting through a check, and keep what it gives."""
        for name, check in checks.items():
            checked = check(f"{type(self).__name__}: {name}", getattr(self, name))
            object.__setattr__(self, name, checked)

    def __str__(self) -> str:
        """The call that makes this, without the settings that have their default."""
        shown = []
        for field in sorted(fields(self), key=lambda field: bool(field.kw_only)):
            value = getattr(self, field.name)
            if not field.repr or ((field.kw_only or value is None) and value == field.default):
                continue
            shown.append(f"{field.name}={_show(value)}" if field.kw_only else _show(value))
        return f"{type(self).__name__}({', '.join(shown)})"


def optional(check: Check) -> Check:
    return lambda what, value: None if value is None else check(what, value)


def each(check: Check) -> Check:
    return lambda what, values: tuple(check(what, x) for x in instance(tuple)(what, values))


def instance(kind: type) -> Callable[[str, Any], Any]:
    def check(what: str, value: object) -> object:
        if not isinstance(value, kind):
            raise invalid(what, value, f"like {kind.__name__}(...)")
        return value

    return check


def _registered_name(cls: type) -> str:
    # Users' classes have names of their own, so that none can take the place of a built-in one.
    return cls.__name__ if cls.__module__.startswith("convolt.") else _CUSTOM + cls.__name__


def _show(value: Any) -> str:
    if isinstance(value, tuple):
        items = ", ".join(map(_show, value))
        return f"[{items}]" if any(isinstance(x, Component) for x in value) else f"({items})"
    return str(value) if isinstance(value, Component) else getattr(value, "__name__", repr(value))


def describe(value: Any) -> Any:
    """A component, or a list of them, as JSON data: `{"type": name, "settings": {...}}`."""
    if isinstance(value, Component):
        names = [field.name for field in fields(value) if field.init]
        others = vars(value).keys() - {field.name for field in fields(value)}
        if stray := [
            x for x in others if not isinstance(getattr(type(value), x, 0), cached_property)
        ]:
            raise TypeError(
                f"{type(value).__name__} keeps {', '.join(sorted(stray))} outside its fields, "
                "where a model file would lose them: make it a @dataclass(frozen=True)"
            )
        settings = {name: describe(getattr(value, name)) for name in names}
        return {"type": _registered_name(type(value)), "settings": settings}
    if isinstance(value, tuple | list):
        return [describe(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if is_activation(value):
        return value.__name__
    raise invalid("a setting", value, "a number, string, None, layer, or a tuple of these")


def restore(description: Any, kind: Callable[..., _Kind]) -> _Kind:
    """The component that `describe` described. `kind` is the class that it must belong to."""
    component = _restore(description, 0, itertools.count())
    if not (isinstance(kind, type) and isinstance(component, kind)):
        raise invalid("the description", description, f"that of a {kind.__name__.lower()}")
    return cast(_Kind, component)


def _restore(data: Any, depth: int, counter: Iterator[int]) -> Any:
    if depth > MAX_NESTING:
        raise ValueError(f"the description is nested more than {MAX_NESTING} deep")
    if next(counter) > MAX_VALUES:
        raise ValueError(f"the description has more than {MAX_VALUES:,} values")
    if isinstance(data, list):
        return tuple(_restore(item, depth + 1, counter) for item in data)
    if not isinstance(data, dict):
        return data
    name, settings = data.get("type"), data.get("settings")
    if not isinstance(name, str) or not isinstance(settings, dict):
        raise invalid("a description", data, 'an object with a "type" and its "settings"')
    cls = _find(name)
    restored = {key: _restore(value, depth + 1, counter) for key, value in settings.items()}
    try:
        return cls.from_settings(restored)
    except TypeError as error:
        raise ValueError(f"the settings of {name} are wrong: {error}") from error


def _find(name: str) -> type[Component]:
    if name in _classes and not inspect.isabstract(_classes[name]):
        return _classes[name]
    if name.startswith(_CUSTOM):
        raise ValueError(
            f"the model needs the class {name.removeprefix(_CUSTOM)[:200]!r}, which this program "
            "has not defined: import or define it before loading"
        )
    raise ValueError(f"this version of Convolt has no {name[:200]!r}{suggestion(name, _classes)}")
