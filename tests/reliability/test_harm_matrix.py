"""Every task against every way to train: the job lives, is unchanged, and gets a true answer.

The rows are in `jobs/ways.py`, the columns in `jobs/tasks.py`, and `jobs/matrix.py` runs them.
"""

import functools
import json
import os
import subprocess
import sys

import pytest
from harness import COMMAND, IS_OLD_TORCH, JOBS
from tasks import TASKS
from ways import WAYS


@pytest.fixture(scope="module")
def errors_of(request, tmp_path_factory):
    """Runs all of a way's selected cells at once, and returns their errors by task."""
    items = [it for it in request.session.items if it.module is request.module]
    cells = [it.callspec.params for it in items if not it.get_closest_marker("skip")]
    env = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    for launchers in ("RANK", "WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"):
        env.pop(launchers, None)
    with subprocess.Popen(
        [COMMAND, "run", "--", sys.executable, JOBS / "matrix.py"],
        cwd=tmp_path_factory.mktemp("matrix"),
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as job:

        @functools.cache
        def run(way):
            print(
                way, *(it["task"] for it in cells if it["way"] == way), file=job.stdin, flush=True
            )
            return json.loads(job.stdout.readline())[way]

        yield run


def cell(way, task):
    is_refused = way.startswith("compiled") and task in ("dump_mix", "crosscheck")
    is_possible = not (IS_OLD_TORCH and (way == "fsdp2" or is_refused))
    skip = pytest.mark.skip(
        reason="this torch needs a GPU for FSDP2, and has no modes beside Dynamo"
    )
    return pytest.param(way, task, marks=() if is_possible else skip)


@pytest.mark.parametrize(("way", "task"), [cell(way, task) for way in WAYS for task in TASKS])
def test_no_harm(errors_of, way, task):
    if error := errors_of(way)[task]:
        pytest.fail(error, pytrace=False)
