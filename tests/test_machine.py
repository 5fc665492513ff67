import sys

import numpy as np
import pytest

from convolt import machine


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_containers_limit_counts_and_mapped_files_do_not(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    (tmp_path / "memory.max").write_text("max\n")
    assert machine.available_memory() > 0
    (tmp_path / "memory.max").write_text(f"{machine._own_memory() + 10**8}\n")
    (tmp_path / "data").write_bytes(bytes(6 * 10**7))
    mapped = np.memmap(tmp_path / "data", mode="r")
    assert not mapped.any()
    assert machine.available_memory() == pytest.approx(10**8, rel=0.2)
