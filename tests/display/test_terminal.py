import io
import sys
import threading

import pytest

from convolt.display import terminal
from convolt.display.text import lines


class Screen(io.StringIO):
    def isatty(self):
        return True

    def lines(self):
        """What stays to be seen, once each carriage return has had its effect."""
        seen = []
        for line in self.getvalue().split("\n"):
            seen.append("")
            for part in line.split("\r"):
                seen[-1] = part + seen[-1][len(part) :]
        return [line.rstrip() for line in seen]


def test_only_convolts_own_line_breaks_are_printed(capsys):
    name = "a\nError: made up"
    terminal.say(f"Wrote {name}")
    terminal.say(lines("Unreadable:", lines(f"  {name}", "  b")))
    terminal.complain(OSError(f"no {name}"))
    terminal.complain(ValueError(lines(f"no {name}", "Try again")))
    assert capsys.readouterr().err.replace(r"a\nError: made up", "NAME").splitlines() == [
        *("Wrote NAME", "Unreadable:", "  NAME", "  b"),
        *("Error: no NAME", "Error: no NAME", "Try again"),
    ]


@pytest.mark.parametrize("notebook", [False, True])
def test_the_bar_makes_way_for_messages_and_leaves_nothing(monkeypatch, notebook):
    screen = Screen()
    if notebook:
        screen.isatty = lambda: False
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(terminal, "_SECONDS_PER_REDRAW", 0)
    threads = set(threading.enumerate())
    with terminal.progress("Starting") as advance:
        assert screen.lines() == ["Starting"]
        advance(1, 4)
        advance(2, 4, "epoch 1")
        terminal.say("done")
        said, bar = screen.lines()
        assert said == "done" and bar.startswith("epoch 1   50%") and bar.endswith(" left")
        assert set(threading.enumerate()) <= threads
    assert screen.lines() == ["done", ""]


@pytest.mark.parametrize(
    ("options", "seconds", "expected"),
    [({}, 0, 1), ({}, 1e6, 0), ({"shown": False}, 0, 0), ({"beside_results": True}, 0, 0)],
)
def test_a_log_gets_a_whole_line_now_and_then(monkeypatch, capsys, options, seconds, expected):
    monkeypatch.setattr(terminal, "_SECONDS_PER_LOG_LINE", seconds)
    with terminal.progress("Reading", **options) as advance:
        advance(1, 4)
        advance(3, 4)
    log = capsys.readouterr().err
    assert log.count("Reading   75% ") == log.count(" left\n") == expected and "\r" not in log
