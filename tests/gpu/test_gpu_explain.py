"""What `explain` says of jobs on a CUDA device, which no other process may use meanwhile."""

import signal
import sys

import pytest
from harness import JOBS, TIMEOUT_S, ask, wait_for
from histories import findings_of, only_rank

pytestmark = pytest.mark.gpu


def start(job, *arguments, ranks=1, **env):
    env |= job.process_group(ranks) if ranks > 1 else {}
    command = sys.executable, JOBS / "on_gpu.py", *arguments
    return [job.spawn(*command, env=env | {"RANK": str(it)}) for it in range(ranks)]


def gist(finding):
    return finding["ranks"], finding["cause"], finding["evidence"]["frames"][0]["function"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_hosts_own_work_is_told_from_a_wait_for_the_gpu(job, ranks):
    for process in start(job, 200, "60=sleep", "110=hash_shard", "160=long_kernel", ranks=ranks):
        process.finish()
    found = {it["first_step"]: gist(it) for it in findings_of(job, "slow_step")}
    assert found == {
        60: ([ranks - 1], "code", "sleep"),
        110: ([ranks - 1], "code", "hash_shard"),
        160: ([], "device", "read"),
    }


def test_a_host_that_runs_ahead_of_its_gpu_has_no_finding(job):
    [process] = start(job, 400, READ_EVERY="50")
    process.finish()
    times = sorted(it["ms"] for it in only_rank(job)["steps"][10:])
    assert times[-5] > 400 + 2 * times[len(times) // 2], "its waits are too short to matter"
    assert ask("explain", job.dir)["findings"] == []


def test_the_rank_that_nccl_waited_for_is_blamed_and_not_the_one_that_it_ended(job):
    env = {"TIMEOUT_S": "8", "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "200"}
    waiting, late = start(job, 100, "40=hang", ranks=2, **env)
    assert waiting.wait(TIMEOUT_S) == -signal.SIGABRT, waiting.output
    late.destroy()
    [finding] = ask("explain", job.dir, expect=None)["findings"]
    assert (finding["kind"], *gist(finding)) == ("hang", [1], "code", "hang")
    assert "never reached all_reduce" in finding["text"]


def test_a_kernel_that_does_not_end_is_no_fault_of_the_line_that_waits(job):
    start(job, 100, "60=stuck_kernel")
    job.wait_until_stepping(1)
    [hang] = wait_for(lambda: findings_of(job, "hang"), pause_s=0.5)
    assert gist(hang) == ([0], "device", "read")


def test_a_kernels_error_is_not_put_down_to_the_line_that_raised_it(job):
    [process] = start(job, 100, "40=index_past_the_end")
    process.finish(expect=1)
    [death] = findings_of(job, "death")
    assert "may come from any earlier kernel" in death["text"]
    assert "CUDA_LAUNCH_BLOCKING=1" in death["advice"]


def test_a_death_for_want_of_device_memory_has_its_line_and_figures(job):
    [process] = start(job, 100, "40=take_too_much")
    process.finish(expect=1)
    [death] = findings_of(job, "death")
    assert gist(death) == ([0], "memory", "take_too_much")
    assert death["evidence"]["figures"]["asked_bytes"] == 4 << 40
