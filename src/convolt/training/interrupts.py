"""Ctrl-C and SIGTERM, arranged so that they find training in a state that can be saved."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from types import FrameType


@contextmanager
def _handling(number: int, handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    earlier = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, earlier)


def _gets_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back the exceptions that signals raise until the block has ended."""
    caught: list[int] = []
    try:
        with ExitStack() as handlers:
            for number in (signal.SIGINT, signal.SIGTERM):
                if _gets_signals() and callable(signal.getsignal(number)):
                    handlers.enter_context(_handling(number, lambda got, _: caught.append(got)))
            yield
    finally:
        for got in caught:
            signal.raise_signal(got)


def exiting_on_sigterm() -> AbstractContextManager[None]:
    """Have SIGTERM raise SystemExit, where it would end the process on the spot."""
    if _gets_signals() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        return _handling(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    return nullcontext()
