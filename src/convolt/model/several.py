"""Inputs and outputs as users give and get them: one alone, or several by place or name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from convolt.errors import invalid, suggestion


class Several(tuple[Any, ...]):
    """One item for each input or output. It is a tuple that also takes their names as indices."""

    names: Sequence[str]

    @classmethod
    def of(cls, names: Sequence[str], items: Iterable[Any]) -> Self:
        several = cls(items)
        several.names = names
        return several

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self.names:
            raise KeyError(f"there is no {key!r}, only {', '.join(self.names)}")
        return super().__getitem__(self.names.index(key) if isinstance(key, str) else key)


def gathered(names: Sequence[str], items: Sequence[Any]) -> Any:
    """The item itself, if there is only one."""
    return items[0] if len(names) == 1 else Several.of(names, items)


def separated(what: str, given: Any, names: Sequence[str]) -> list[Any]:
    """Data, which a model with several inputs or outputs needs for each."""
    if isinstance(given, dict) and given.keys() == set(names):
        return [given[name] for name in names]
    if len(names) == 1:
        return [given]
    if not isinstance(given, list | tuple) or len(given) != len(names):
        raise invalid(what, given, f"a list or a dict with an entry for each of {', '.join(names)}")
    return list(given)


def spread(what: str, given: Any, names: Sequence[str]) -> Mapping[str, Any]:
    """A setting by name. It is given as one for all, a list, or a dict that may leave some out."""
    if isinstance(given, Mapping) and (len(names) > 1 or given.keys() <= set(names)):
        if unknown := [name for name in given if name not in names]:
            near = suggestion(unknown[0], names)
            raise ValueError(f"{what} names {unknown[0]!r}, which the model lacks{near}")
        return given
    if isinstance(given, list | tuple):
        return dict(zip(names, separated(what, given, names), strict=True))
    return dict.fromkeys(names, given)


def changed(
    items: Sequence[Any], field: str, values: Mapping[str, Any], names: Sequence[str]
) -> tuple[Any, ...]:
    """One frozen item for each name, with a new value of one field where `values` has one."""
    pairs = zip(names, items, strict=True)
    return tuple(replace(x, **{field: values[name]}) if name in values else x for name, x in pairs)
