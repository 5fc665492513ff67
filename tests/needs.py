"""Marks that skip a test on a system that lacks what it is about."""

import os
import sys
import tempfile
from pathlib import Path

import pytest


def _can_link():
    with tempfile.TemporaryDirectory() as folder:
        try:
            Path(folder, "link").symlink_to("target")
        except OSError:
            return False
        return Path(folder, "link").is_symlink()


needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
needs_posix = pytest.mark.skipif(
    os.name != "posix", reason="needs POSIX permissions, signals, pipes or fork"
)
needs_links = pytest.mark.skipif(not _can_link(), reason="needs symbolic links")
needs_any_names = pytest.mark.skipif(
    os.name != "posix", reason='needs file names with control characters or <>:"|?*'
)
