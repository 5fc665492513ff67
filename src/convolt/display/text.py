"""Class and file names are anyone's text. These functions keep them from being anything more."""

from __future__ import annotations

import re

# Control characters, line separators, changes of writing direction, and the surrogates that stand
# for the bytes of a file name that is not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(name: object) -> str:
    """The name on one line, with backslash escapes for what a screen would obey or cannot show."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(name))


class Lines(str):
    """Printable text whose line breaks are Convolt's own. In any other text, they are a name's.

    It stays `Lines` as the result of a `__str__` and as the message of an exception. Keep it out of
    warnings, which other tools pass between processes as plain text.
    """

    def __str__(self) -> str:
        return self


def lines(*parts: object) -> Lines:
    """One printable line for each part, unless the part is `Lines` already."""
    texts = map(str, parts)
    return Lines("\n".join(text if isinstance(text, Lines) else printable(text) for text in texts))


def shortened(name: object, length: int = 24) -> str:
    """A printable name that fits a label. It keeps both ends, where long names tend to differ."""
    text = printable(name)
    kept = (length - 1) // 2
    return text if len(text) <= length else f"{text[:kept]}…{text[-kept:]}"


def spreadsheet_cell(value: object) -> object:
    """A value for a CSV file. An apostrophe goes before text that would be run as a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
