import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import convolt
from convolt.training.parallel import World, world

from toy import fitted_tasks

MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts"))
JOB = Path(__file__).with_name("mpi_job.py")
needs_mpi = pytest.mark.skipif(not MPIEXEC, reason="needs mpiexec, from the mpich package")


def launch(ranks, folder, *mode):
    paths = [str(JOB.parents[1]), *sys.path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    command = [MPIEXEC, "-n", str(ranks), sys.executable, JOB, folder, *mode]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two_ranks")
    job = launch(2, folder)
    assert job.returncode == 0, job.stderr
    return folder, job


@needs_mpi
def test_two_ranks_match_one_process(two_ranks, tmp_path):
    launch(1, tmp_path).check_returncode()
    one, two = (convolt.load(folder / "rank0") for folder in (tmp_path, two_ranks[0]))
    for name, weight in one.weights.items():
        assert_allclose(two.weights[name], weight, atol=1e-5)
    assert two.history.epochs[-1] == pytest.approx(one.history.epochs[-1], rel=1e-4)
    one, two = (convolt.load(folder / "statistics").weights for folder in (tmp_path, two_ranks[0]))
    assert_allclose(two["batch_norm1.mean"], one["batch_norm1.mean"], atol=1e-5)
    assert_allclose(two["batch_norm1.variance"], one["batch_norm1.variance"], rtol=0.05)


@needs_mpi
def test_every_task_learns_on_two_ranks_and_on_xla_as_alone(tmp_path):
    launch(2, tmp_path, "tasks").check_returncode()
    on_xla = fitted_tasks(device="xla")
    for name, alone in fitted_tasks().items():
        for other in (convolt.load(tmp_path / name), on_xla[name]):
            assert other.history.epochs[-1] == pytest.approx(alone.history.epochs[-1], rel=1e-3)
            for key, weight in alone.weights.items():
                assert_allclose(other.weights[key], weight, atol=1e-5)


@needs_mpi
def test_only_the_first_rank_prints_and_writes(two_ranks):
    folder, job = two_ranks
    assert job.stderr.count("epoch 3/3") == 1
    assert sorted(path.name for path in folder.iterdir()) == ["rank0", "statistics"]


@needs_mpi
def test_a_failing_rank_ends_the_job_and_it_resumes_to_the_same_bits(two_ranks, tmp_path):
    assert launch(2, tmp_path, "fail").returncode
    resumed = launch(2, tmp_path, "resume")
    assert "epoch 1/3" not in resumed.stderr
    assert (tmp_path / "rank0").read_bytes() == (two_ranks[0] / "rank0").read_bytes()


@needs_mpi
def test_ranks_with_different_data_are_refused(tmp_path):
    job = launch(2, tmp_path, "differ")
    assert job.returncode
    assert "differ in training samples" in job.stderr


@needs_mpi
def test_a_rank_that_fails_before_it_joins_ends_the_job():
    code = "import os, convolt; 1 / int(os.environ['PMI_RANK']); convolt.training.parallel.world()"
    command = [MPIEXEC, "-n", "2", sys.executable, "-c", code]
    job = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert job.returncode
    assert "ZeroDivisionError" in job.stderr


@pytest.fixture
def started(monkeypatch):
    """The world of a process without mpi4py, given what its launcher told it."""
    monkeypatch.setitem(sys.modules, "mpi4py", None)

    def start(variables):
        for variable in variables.split():
            monkeypatch.setenv(*variable.split("="))
        return world.__wrapped__()

    return start


@pytest.mark.parametrize(
    "variables",
    [
        "PMIX_RANK=0 SLURM_STEP_NUM_TASKS=1 SLURM_NTASKS=8",
        "PMIX_RANK=0 SLURM_NTASKS=1",
        "SLURM_NTASKS=8 SLURM_PROCID=0",
        "SLURM_STEP_NUM_TASKS=8 SLURM_PTY_PORT=4000",
        "PMI_SIZE=1 SLURM_STEP_NUM_TASKS=8",
        "SLURM_STEP_NUM_TASKS=8 CONVOLT_MPI=0",
    ],
)
def test_a_process_on_its_own_needs_no_mpi(started, variables):
    assert started(variables).size == 1


@pytest.mark.parametrize("variables", ["PMI_SIZE=4", "PMIX_RANK=1", "SLURM_STEP_NUM_TASKS=8"])
def test_a_launcher_without_the_extra_is_an_error(started, variables):
    with pytest.raises(ImportError, match="pip install mpi4py"):
        started(variables)


def test_copies_that_mpi_does_not_join_are_refused(started, monkeypatch):
    monkeypatch.setattr("convolt.training.parallel.MpiWorld", World)
    with pytest.raises(ImportError, match=r"8 processes .* srun --mpi=pmix.*CONVOLT_MPI=0"):
        started("SLURM_STEP_NUM_TASKS=8")


@pytest.mark.parametrize("count", [1, 5, 8])
def test_shares_are_even_and_cover_the_rows(count):
    ranks = [World() for _ in range(4)]
    for number, rank in enumerate(ranks):
        rank.rank, rank.size = number, 4
    shares = [rank.share(np.arange(count)).tolist() for rank in ranks]
    assert shares == [part.tolist() for part in np.array_split(np.arange(count), 4)]
