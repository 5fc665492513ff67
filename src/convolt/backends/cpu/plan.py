"""A compiled step: machine code, and the table from which the driver runs it.

Each `...Field` is the layout of a record of 64-bit integers, which Python and generated code share.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple


class LaunchField(IntEnum):
    SHARDS, CHUNK, TASKS, FIRST_CALL, END_CALL = range(5)
    FILL = 5  # A short batch gets fewer shards, so that each has about so many samples.


class CallField(IntEnum):
    FUNCTION, FIRST_ARGUMENT, END_ARGUMENT = range(3)
    LINES = 3  # If not 0, the call is a band of one sample, and only the task of its part runs it.
    PART, START = range(4, 6)


class Start(IntEnum):
    """When a call starts its sums anew, rather than adding to them."""

    NEVER, EACH_SHARD, ALWAYS = range(-1, 2)


class ArgumentField(IntEnum):
    """An address: a base, plus an offset, plus a stride for each sample and for each shard."""

    BASE, OFFSET, PER_SAMPLE, PER_SHARD = range(4)


class Base(IntEnum):
    """The first bases. The plan's `externals` follow."""

    PRIVATE, SHARED, BATCH_SIZE, ROW_NUMBERS = range(4)


class Plan(NamedTuple):
    """Only built-in types, so that it is quick to cache."""

    code: list[bytes]
    """Object files."""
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
