from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from convolt import machine

from needs import needs_linux


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Write the files of a pretended Linux that has 1 of its 16 GB free."""
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "sys", SimpleNamespace(platform="linux"))
    memory = SimpleNamespace(total=16 * 10**9, available=10**9)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


@needs_linux
def test_a_containers_limit_counts_and_mapped_files_do_not(tmp_path, system):
    system({"memory.max": "max"})
    assert machine.available_memory() == 10**9
    system({"memory.max": machine._own_memory() + 10**8})
    (tmp_path / "data").write_bytes(bytes(6 * 10**7))
    mapped = np.memmap(tmp_path / "data", mode="r")
    assert not mapped.any()
    assert machine.available_memory() == pytest.approx(10**8, rel=0.2)


@pytest.mark.parametrize("level", ["", "slurm/", "slurm/job/", "slurm/job/step/"])
@pytest.mark.parametrize(
    ("own", "root", "limit", "unlimited", "entry"),
    [
        ("0::/slurm/job/step", "", "memory.max", "max", "anon"),
        (
            "5:cpu:/\n4:memory:/slurm/job/step",
            "memory/",
            "memory.limit_in_bytes",
            2**63,
            "total_rss",
        ),
    ],
)
def test_a_limit_at_any_level_counts(system, level, own, root, limit, unlimited, entry):
    system({"own": own, f"{root}slurm/job/step/{limit}": unlimited})
    system({f"{root}slurm/other_job/{limit}": 1})
    system({root + level + limit: 5000, f"{root}{level}memory.stat": f"file 3000\n{entry} 1000"})
    assert machine.available_memory() == 4000


def test_macos_can_make_room(system):
    machine.sys.platform = "darwin"
    assert machine.available_memory() == pytest.approx(16e9 - machine._own_memory(), rel=0.01)
