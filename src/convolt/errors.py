"""Checks of arguments. Each names what was wrong, and gives back the value as plain Python.

`what` is how the message begins, such as "Conv: filters".
"""

from __future__ import annotations

import difflib
import math
import reprlib
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LARGEST = np.finfo(np.float32).max.item()


class ArgumentError(ValueError, TypeError):
    """An argument has the wrong type or value."""


def invalid(what: str, value: object, expected: str) -> ArgumentError:
    shown = f"the class {value.__name__}" if isinstance(value, type) else reprlib.repr(value)
    return ArgumentError(f"{what} must be {expected}, not {shown}")


def suggestion(name: object, options: Iterable[str]) -> str:
    """Words to end a message with, if one of the options is close to the name."""
    folded = {option.casefold(): option for option in options}
    close = difflib.get_close_matches(str(name)[:200].casefold(), folded, n=1)
    return f". Did you mean {folded[close[0]]!r}?" if close else ""


def choice(what: str, value: object, options: Collection[str]) -> str:
    """The option that the value names, in any letter case and with or without underscores."""
    if isinstance(value, str):
        if value in options:
            return str(value)
        for option in options:
            if _plain(option) == _plain(value):
                return option
    listed = ", ".join(list(options)[:20]) + ", ..." * (len(options) > 20)
    raise ArgumentError(f"{invalid(what, value, f'one of {listed}')}{suggestion(value, options)}")


def _plain(name: str) -> str:
    return name.casefold().replace("_", "").replace("-", "")


def whole(what: str, value: object, minimum: int = 1) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < minimum:
        raise invalid(what, value, f"an integer of at least {minimum}")
    if value >= 2**63:
        raise invalid(what, value, "below 2**63")
    return int(value)


def pair(what: str, value: Any, minimum: int = 1) -> tuple[int, int]:
    """Height and width, from an integer or a pair."""
    try:
        height, width = value if isinstance(value, tuple | list | np.ndarray) else (value, value)
        return whole(what, height, minimum), whole(what, width, minimum)
    except (TypeError, ValueError):
        raise invalid(what, value, f"an integer of at least {minimum}, or a pair of them") from None


def number(
    what: str,
    value: Any,
    *,
    at_least: float = -math.inf,
    above: float = -math.inf,
    at_most: float = math.inf,
    below: float = math.inf,
) -> float:
    """A finite number within the bounds."""
    real = isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)
    if real and abs(value) < _LARGEST and at_least <= value <= at_most and above < value < below:
        return float(value)
    bounds = {"at least": at_least, "above": above, "at most": at_most, "below": below}
    stated = [f"{word} {bound:g}" for word, bound in bounds.items() if math.isfinite(bound)]
    limits = " and ".join(stated)
    raise invalid(what, value, f"a finite number, {limits}" if limits else "a finite number")


def positive(what: str, value: object) -> float:
    return number(what, value, above=0)


def not_negative(what: str, value: object) -> float:
    return number(what, value, at_least=0)


def fraction(what: str, value: object) -> float:
    """From 0 up to, but not including, 1."""
    return number(what, value, at_least=0, below=1)


def real_array(what: str, value: Any) -> NDArray[Any]:
    """An array of booleans, integers or floats. Copied only if need be."""
    if np.ma.is_masked(value):
        raise ValueError(f"{what} has masked values: fill them first")
    try:
        array = np.asarray(value)
        if array.dtype == object:  # Such as a pandas column of arrays.
            array = np.array(array.tolist())
    except ValueError as error:
        raise ValueError(f"the entries of {what} differ in shape: {error}") from None
    if array.dtype.kind not in "biuf":
        expected = "that of real numbers, with none missing"
        raise invalid(f"the type of {what}", array.dtype.name, expected)
    return array


def flag(what: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise invalid(what, value, "True or False")
    return bool(value)
