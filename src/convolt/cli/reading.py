"""The options that say how to read DATA, which every command that takes DATA shares."""

from __future__ import annotations

from functools import partial
from typing import Any, TypeAlias

from convolt.cli.sharing import option, sharing

Reading: TypeAlias = dict[str, Any]
"""The options that were given, as keywords for `open_dataset`."""


_option = partial(option, "Reading DATA")


_OPTIONS = {
    "task": _option(str, "NAME", "classification, multilabel, regression or segmentation."),
    "label": _option(str, "COLUMN", "The column of targets, by heading or number. Several: a,b."),
    "group": _option(str, "COLUMN", "The column or folder level of the groups, or none."),
    "level": _option(str, "N", "The level of the class folders: 1 is the outermost, -1 the last."),
    "pattern": _option(str, "TEXT", 'What the files\' names say, such as "{label}_{group}_*".'),
    "pictures": _option(str, "FOLDER", "Where the pictures that a table names are."),
    "white": _option(int, "N", "The value of white in deep pictures, such as 4095."),
    "masks": _option(str, "KIND", "What the values of masks are: classes or objects."),
    "unlabelled": _option(str, "VALUE", "What marks unlabelled pixels in masks, or none."),
}

with_reading = sharing("reading", _OPTIONS)
