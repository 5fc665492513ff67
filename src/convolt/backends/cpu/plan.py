"""A compiled step: machine code, and the table from which the driver runs it."""

from __future__ import annotations

from enum import IntEnum, auto
from typing import NamedTuple


class Fields(IntEnum):
    """The layout of a record of 64-bit integers, which Python and generated code share."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return count


class LaunchField(Fields):
    """See `passes.calls.Launch`."""

    PARTS = auto()
    CHUNK = auto()
    TASKS = auto()
    FIRST_CALL = auto()
    END_CALL = auto()


class CallField(Fields):
    FUNCTION = auto()
    FIRST_ARGUMENT = auto()
    END_ARGUMENT = auto()


class ArgumentField(Fields):
    """An address: a base, plus an offset, plus a stride for each sample and for each part."""

    BASE = auto()
    OFFSET = auto()
    PER_SAMPLE = auto()
    PER_PART = auto()


class Base(Fields):
    """The first bases. The plan's `externals` follow."""

    PRIVATE = auto()
    SHARED = auto()
    BATCH_SIZE = auto()
    ROW_NUMBERS = auto()


class Plan(NamedTuple):
    """Only built-in types, so that it is quick to cache."""

    code: bytes
    launches: list[tuple[int, ...]]
    calls: list[tuple[int, ...]]
    """`FUNCTION` is n for the function `kernel{n}` until the code is loaded."""
    arguments: list[tuple[int, ...]]
    once: int
    """How many of the first launches need to run only when variables have changed."""
    externals: list[tuple[str, str]]
    """The kind and name of each array that is not in the arena."""
    constants: list[tuple[int, bytes]]
    shared_bytes: int
    private_bytes: int
    spans: tuple[list[tuple[int, int]], ...]
    """With guard zones: where the buffers of the shared and the private region lie."""
    descriptions: list[tuple[str, str, int]]
    """For profiles: each call's layer, kernel and floating-point operations."""
