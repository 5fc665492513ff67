"""The records through which Python and the driver's threads talk."""

from __future__ import annotations

from enum import IntEnum

LINE = 16
"""Integers in a pair of cache lines: fields that threads fight over lie this far apart."""


class RunField(IntEnum):
    """One call of the driver. Tables and lists are given by their addresses."""

    LAUNCHES, CALLS, ARGUMENTS, BASES = range(4)
    ADVANCES = 4  # How many bytes each base moves on after a step.
    MOVING_BASES = 5  # How many of the first bases may move.
    PRIVATE_BYTES = 6  # From one thread's region to the next.
    ADDRESS_LIST = 7  # Where in its region a thread lists a call's buffers.
    FIRST_LAUNCH, END_LAUNCH, ROWS, BATCH = range(8, 12)
    CLOCKS = 12  # In profiles: for each thread and call, then for each launch, its ticks.
    CLOCKS_PER_THREAD = 13
    COUNT = 14  # The samples in the current step.


class TeamField(IntEnum):
    THREADS, ACQUIRE, RELEASE = range(3)
    UNFINISHED = LINE
    MEMBERS = 2 * LINE  # A line for each thread; the leader is thread 0.


class MemberField(IntEnum):
    JOBS = 0  # Those still unclaimed: the next in the low half, and the end in the high.
    RUN, LAUNCH, TASKS, ASLEEP, LOCK = range(1, 6)
