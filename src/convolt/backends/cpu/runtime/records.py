"""The records through which Python and the driver's threads talk."""

from __future__ import annotations

from enum import IntEnum, auto

from convolt.backends.cpu.plan import Fields

LINE = 16
"""Integers in a pair of cache lines: fields that threads fight over lie this far apart."""


class RunField(Fields):
    """One call of the driver. Tables and lists are given by their addresses."""

    LAUNCHES = auto()
    CALLS = auto()
    ARGUMENTS = auto()
    BASES = auto()
    ADVANCES = auto()  # How many bytes each base moves on after a step.
    MOVING_BASES = auto()  # How many of the first bases may move.
    PRIVATE_BYTES = auto()  # From one thread's region to the next.
    ADDRESS_LIST = auto()  # Where in its region a thread lists a call's buffers.
    FIRST_LAUNCH = auto()
    END_LAUNCH = auto()
    ROWS = auto()
    BATCH = auto()
    CLOCKS = auto()  # In profiles: for each thread and call, then for each launch, its ticks.
    CLOCKS_PER_THREAD = auto()
    COUNT = auto()  # The samples in the current step.


class TeamField(IntEnum):
    THREADS = 0
    ACQUIRE = 1
    RELEASE = 2
    UNFINISHED = LINE
    MEMBERS = 2 * LINE  # A line for each thread; the leader is thread 0.


class MemberField(Fields):
    JOBS = auto()  # Those still unclaimed: the next in the low half, and the end in the high.
    RUN = auto()
    LAUNCH = auto()
    TASKS = auto()
    ASLEEP = auto()
    LOCK = auto()
