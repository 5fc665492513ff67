import os
import signal
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Tests neither use nor fill the user's caches."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONVOLT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def python():
    """Run code in a new interpreter, and give what it printed."""

    def run(code, **environment):
        command = [sys.executable, "-c", textwrap.dedent(code)]
        done = subprocess.run(
            command, env=os.environ | environment, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_is_answered():
    """A shell makes the jobs that it starts in the background ignore Ctrl-C."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
