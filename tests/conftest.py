import itertools

import pytest
from harness import Job


@pytest.fixture
def new_job(tmp_path):
    """Makes jobs. Their processes end with the test."""
    jobs, numbers = [], itertools.count()

    def make():
        jobs.append(Job(tmp_path / f"job{next(numbers)}"))
        return jobs[-1]

    yield make
    for job in jobs:
        job.close()


@pytest.fixture
def job(new_job):
    return new_job()


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    """A launcher around the tests must not pass for the launcher of their jobs."""
    for name in ("RANK", "WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
