"""The harm matrix and torch's samples of its operators, on a CUDA device."""

import json
import sys

import pytest
from harness import COMMAND, JOBS
from tasks import TASKS
from ways import ALL_WAYS

pytestmark = pytest.mark.gpu

ON_GPU = {"DEVICE": "cuda"}


def last_json(process):
    process.stdin.close()
    process.wait()
    return json.loads(process.finish().splitlines()[-1])


@pytest.mark.parametrize("way", ALL_WAYS)
def test_no_task_harms_a_way_to_train(job, way):
    process = job.spawn(COMMAND, "run", "--", sys.executable, JOBS / "matrix.py", env=ON_GPU)
    process.stdin.write(" ".join([way, *TASKS]).encode())
    assert last_json(process) == {way: dict.fromkeys(TASKS, "")}


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("task", ["dump", "crosscheck"])
def test_torchs_own_samples(job, task):
    sweep = JOBS / "operator_sweep.py"
    found = last_json(job.spawn(sys.executable, sweep, job.dir, task, 1, env=ON_GPU))
    assert found["faults"] == {}
    assert found["compared"] > 5000
