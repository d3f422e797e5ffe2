"""Several ranks, and several jobs, on one host."""

import json
import os
import signal

import pytest
from harness import numbered, read_trace, steps_of, torchrun, wait_for

IN_LOCKSTEP = """
    import itertools, multiprocessing
    from loop import input_is_open

    def rank(number):
        os.environ["RANK"] = str(number)
        assert dyn_prof.init(DIR)
        for iteration in itertools.count():
            dyn_prof.mstx.mark(f"iteration {iteration}")
            time.sleep(STEP_S * (1 + number))
            barrier.wait()
            dyn_prof.step()

    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(4)
    for number in range(4):
        context.Process(target=rank, args=[number], daemon=True).start()
    input_is_open(None)
"""

DDP = """
    import itertools
    import torch, torch.distributed as dist
    assert dyn_prof.init(DIR)
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    for iteration in itertools.count():
        with torch.profiler.record_function(f"iteration {iteration}"):
            model(torch.ones(4, 8)).sum().backward()
        dyn_prof.step()
"""


def assert_same_steps(receipts, ranks):
    assert [it["rank"] for it in receipts] == list(range(ranks))
    for receipt in receipts:
        assert (receipt["outcome"], receipt["lockstep"]) == ("done", True), receipt
        assert numbered(read_trace(receipt), "iteration ") == steps_of(receipts[0])


@pytest.mark.parametrize("step_s", [0, 0.002])
def test_four_ranks_record_the_same_steps_in_each_of_50_captures(job, step_s):
    job.script(IN_LOCKSTEP.replace("STEP_S", str(step_s)))
    job.wait_until_stepping(4)
    for done in range(1, 51):
        job.save(start_step=-1, active=3)
        assert_same_steps(job.receipts(4 * done)[-4:], 4)
    assert len(job.receipts()) == 200


def test_timed_captures_end_at_the_same_step(job):
    job.script(IN_LOCKSTEP.replace("STEP_S", "0"))
    job.wait_until_stepping(4)
    for duration_ms in [30] * 10 + [1000]:
        receipts = job.profile("--duration-ms", duration_ms)
        assert_same_steps(receipts, 4)
    events = [it for receipt in receipts for it in read_trace(receipt)["traceEvents"]]
    steps = [it for it in events if it["name"].startswith("ProfilerStep#")]
    # Less than all: a step's label begins after its boundary, and a rank may be held up between.
    assert max(it["ts"] + it["dur"] for it in steps) - min(it["ts"] for it in steps) > 500_000


def test_a_ddp_job_under_torchrun_records_the_same_steps(job):
    job.script(DDP, launcher=torchrun(4))
    job.wait_until_stepping(4)
    assert job.status()["world_size"] == 4
    for _ in range(10):
        receipts = job.profile("--warmup", 1, "--active", 2)
        assert_same_steps(receipts, 4)
    trace = read_trace(receipts[3])
    assert trace["distributedInfo"] | {"rank": 3, "backend": "gloo"} == trace["distributedInfo"]
    assert "gloo:all_reduce" in {event["name"] for event in trace["traceEvents"]}


def test_only_listed_ranks_owe_a_receipt(job):
    job.loop(ranks=3)
    job.save(start_step=-1, is_rank=True, rank_list=[0, 2])
    job.receipts(2)
    job.profile()
    assert [it["rank"] for it in job.receipts()] == [0, 2, 0, 1, 2]


def test_the_rank_is_the_process_groups_even_if_that_comes_later(job):
    job.save(start_step=2, is_rank=True, rank_list=[1])
    code = """
        import torch.distributed as dist
        from group import leave
        dyn_prof.init(DIR)
        rank = int(os.environ["N"])
        dist.init_process_group("gloo", f"file://{DIR}/../store", rank=rank, world_size=2)
        for _ in range(4):
            dyn_prof.step()
        dist.barrier()
        leave()
    """
    processes = [job.script(code, env={"N": str(rank), "RANK": "7"}) for rank in range(2)]
    for process in processes:
        process.finish()
    assert [(it["rank"], it["pid"]) for it in job.receipts()] == [(1, processes[1].pid)]


@pytest.mark.parametrize("variable", ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"])
def test_the_rank_comes_from_the_launcher(job, variable):
    code = "dyn_prof.init(DIR); print(dyn_prof.status()['rank'])"
    assert job.run(code, env={"SLURM_PROCID": "1", variable: "5"}) == "5\n"


def test_a_rank_far_behind_does_not_wait_for_the_agreed_step(job):
    job.script("""
        from loop import input_is_open
        os.environ["RANK"] = "1"
        dyn_prof.init(DIR)
        dyn_prof.set_state({"cur_step": 10**6})
        while input_is_open(0.005):
            dyn_prof.step()
    """)
    job.loop()
    job.wait_until_stepping(2)
    behind, ahead = job.profile()
    assert (behind["lockstep"], ahead["lockstep"]) == (False, True)
    assert behind["first_step"] < 10**6 < ahead["first_step"]


def test_two_jobs_do_not_see_each_other(new_job):
    first, second = new_job(), new_job()
    [one], [other] = first.loop(), second.loop()
    first.save(start_step=-1)
    first.receipts(1)
    second.profile()
    assert [it["pid"] for it in first.receipts()] == [one.pid]
    assert [it["pid"] for it in second.receipts()] == [other.pid]


def test_runs_that_share_a_directory_overwrite_nothing(job):
    processes = job.loop(ranks=[0, 0])
    assert "repeated" in job.status()["warnings"][0]
    receipts = job.profile()
    assert {it["pid"] for it in receipts} == {it.pid for it in processes}
    assert len({it["files"][0] for it in receipts}) == 2


def test_a_restart_overwrites_nothing(job):
    job.save(start_step=1)
    for _ in range(2):
        job.run("dyn_prof.init(DIR); dyn_prof.step(); dyn_prof.step()")
    [capture] = (job.dir / "captures").iterdir()
    second = json.loads(next(capture.glob("rank0-*.receipt.json")).read_text())
    stems = ["rank0", f"rank0-{second['host']}-{second['pid']}"]
    expected = {f"{stem}.{kind}.json" for stem in stems for kind in ("receipt", "pt.trace")}
    assert {path.name for path in capture.iterdir()} == expected | {"traces"}
    assert [path.name for path in capture.glob("traces/*")] == ["rank0.pt.trace.json"]


def test_requests_outlive_one_monitor_after_another(job):
    processes = [job.loop(ranks=[rank])[0] for rank in range(3)]
    answered = 0
    while len(processes) > 1:
        monitors = wait_for(lambda: [it for it in processes if is_monitor(job, it)])
        monitors[0].kill()
        monitors[0].wait()
        processes.remove(monitors[0])
        job.save(start_step=-1)
        answered += len(processes)
        assert {it["outcome"] for it in job.receipts(answered)} == {"done"}
    assert len(job.receipts()) == answered


def is_monitor(job, process):
    return any(
        "host's monitor" in log.read_text() for log in job.dir.glob(f"log/*-{process.pid}.log")
    )


def test_killed_jobs_restart_and_leave_nothing_in_dev_shm(new_job):
    job = new_job()
    for _ in range(3):
        processes = job.loop(ranks=2)
        assert len(job.profile()) == 2
        for process in processes:
            process.kill()
            process.wait()
        assert len(job.segments()) <= 1
        assert job.ranks() == []

    # Any job sweeps the dead segments of any other.
    other = new_job()
    [process] = other.loop()
    wait_for(lambda: not job.segments())
    process.finish()
    assert other.segments() == []
    assert list((other.dir / "status").iterdir()) == []


def test_dataloader_workers_forked_during_a_capture_keep_out_of_it(job):
    job.save(start_step=2, active=6, with_stack=True)
    process = job.script("""
        import torch
        from loop import input_is_open

        class Statuses(torch.utils.data.Dataset):
            def __len__(self):
                return 2
            def __getitem__(self, index):
                dyn_prof.step()
                dyn_prof.mstx.mark("in a worker")
                dyn_prof.shutdown()
                return dyn_prof.status()["status"], sys.getprofile() is None

        dyn_prof.init(DIR)
        loader = torch.utils.data.DataLoader(
            Statuses(), None, num_workers=2, multiprocessing_context="fork"
        )
        for epoch in range(6):
            for status in loader:
                assert list(status) == ["UNINITIALIZED", True], status
                dyn_prof.step()
        while input_is_open(0.01):
            dyn_prof.step()
    """)
    [receipt] = job.receipts(1)
    assert (receipt["outcome"], steps_of(receipt)) == ("done", [2, 3, 4, 5, 6, 7])
    assert "in a worker" not in {event["name"] for event in read_trace(receipt)["traceEvents"]}
    assert [rank["pid"] for rank in job.ranks()] == [process.pid]
    assert job.profile()[0]["outcome"] == "done"
    process.finish()


def test_a_forked_child_does_not_keep_its_dead_parent_in_the_job(job):
    parent = job.script("""
        import warnings
        from loop import input_is_open
        warnings.filterwarnings("ignore", ".* is multi-threaded")
        dyn_prof.init(DIR)
        if os.fork() == 0:
            print(os.getpid())
        input_is_open(None)
    """)
    child = int(wait_for(lambda: parent.output.endswith("\n") and parent.output))
    parent.kill()
    parent.wait()
    assert job.ranks() == []
    os.kill(child, signal.SIGKILL)
