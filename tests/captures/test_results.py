"""Nothing is recorded that has no place to go, and what is recorded is kept."""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path

import dyn_prof
import pytest
import torch
from harness import JOBS, ask, read_trace, wait_for


def test_a_request_for_a_far_step_is_refused_as_it_arrives(job):
    job.loop("--torch", env={"TMPDIR": str(job.workdir / "tmp")})
    (job.workdir / "file").touch()
    far = ("--start-step", 1_000_000)
    [receipt] = job.profile(*far, "--prof-dir", job.workdir / "file" / "traces", expect=1)
    assert receipt["outcome"] == "failed"
    assert "file/traces: Not a directory" in receipt["reason"]

    [receipt] = job.profile(*far, expect=1)
    assert receipt["outcome"] == "failed"
    assert "set TMPDIR" in receipt["reason"]


def test_a_profile_outlives_all_of_its_directories(job):
    job.run("""
        import shutil, torch
        from inside import *
        os.mkdir("tmp")
        os.environ["TMPDIR"] = os.path.abspath("tmp")
        dyn_prof.init(DIR)
        begin(prof_dir="out")
        torch.ones(1)
        for path in ("tmp", "out", DIR):
            shutil.rmtree(path, ignore_errors=True)
        Path("out").touch()
        receipt = settle()
        assert "aten::ones" in names_in(receipt)
        assert any(str(Path(receipt["files"][0]).parent) in it for it in receipt["warnings"])
    """)


def test_results_and_receipt_outlive_a_control_directory_that_cannot_be_made_again(job):
    code = """
        from inside import *
        dyn_prof.init(DIR)
        begin()
        os.rename(DIR, "moved")
        Path(DIR).touch()
    """
    output = job.run(code, env={"TMPDIR": str(job.workdir)})
    [path] = job.workdir.glob("dyn_prof-*/captures/*/rank0.receipt.json")
    assert str(path) in output
    assert read_trace(json.loads(path.read_text()))["traceEvents"]


def count_open_files(directory):
    count = 0
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            count += descriptor.readlink().is_relative_to(directory) and descriptor.is_file()
    return count


@pytest.mark.parametrize(("block", "files"), [(dyn_prof.dump, 3), (dyn_prof.crosscheck, 1)])
@pytest.mark.parametrize("is_blocked", [False, True], ids=["removed", "replaced"])
def test_open_files_are_taken_along(request, tmp_path, block, files, is_blocked):
    out, model = tmp_path / "out", torch.nn.Tanh()
    assert dyn_prof.init(tmp_path / "prof")
    request.addfinalizer(dyn_prof.shutdown)
    with block(out) as recording:
        model(torch.ones(3))
        wait_for(lambda: count_open_files(out) == files)
        shutil.rmtree(out)
        if is_blocked:
            out.touch()
        model(torch.ones(3))
    receipt = recording.receipt
    assert receipt["outcome"] == "done", receipt
    assert all(Path(it).is_relative_to(out) != is_blocked for it in receipt["files"])
    texts = [Path(it).read_text() for it in receipt["files"]]
    if block is dyn_prof.dump:
        assert len(json.loads(texts[0])["data"]) == 2
    else:
        assert texts[1].count("aten.tanh") == 2


def test_a_raw_trace_is_kept_if_exit_cannot_wait_for_the_disk(job):
    library = job.workdir / "stuck_disk.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, JOBS / "stuck_disk.c"], check=True)
    code = """
        from inside import *

        class Raw(dyn_prof.Probe):
            def __init__(self, capture):
                self.finish = lambda: capture.trace_path().write_text('{"traceEvents": []}')

        dyn_prof.init(DIR, backend=Raw)
        begin()
        Path("stuck").touch()
        step_until(Path("a result is stuck").exists)
        os.kill(os.getpid(), 15)
    """
    env = {"LD_PRELOAD": str(library), "DYN_PROF_EXIT_TIMEOUT": "0.1", "TMPDIR": str(job.workdir)}
    output = job.run(code, env=env, expect=-15)
    [path] = job.workdir.glob("dyn_prof-*/captures/*/rank0.raw.pt.trace.json")
    assert str(path) in output
    assert json.loads(path.read_text()) == {"traceEvents": []}


def old_capture(root, number):
    path = root / f"20200101-000000-{number:03}-00000000"
    path.mkdir(parents=True)
    with (path / "trace").open("w") as file:
        file.truncate(1 << 20)
    return path


def test_requests_wait_for_a_slow_directory_to_be_measured_and_the_job_does_not(job):
    library = job.workdir / "slow_listing.so"
    source = JOBS / "slow_listing.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    job.save()
    old_capture(job.dir / "captures", 0)
    (job.workdir / "slow").touch()
    job.loop(env={"LD_PRELOAD": str(library)})
    for limit in (0.5, 2):
        ask("profile", job.dir, "--no-wait", "--max-total-mb", limit)
    wait_for(lambda: len(job.ranks()[0]["owes"]) == 2)
    step = job.ranks()[0]["step"]
    wait_for(lambda: job.ranks()[0]["step"] > step + 5)
    assert job.receipts() == []

    (job.workdir / "slow").unlink()
    over, within = job.receipts(2)
    assert (over["outcome"], within["outcome"]) == ("failed", "done")
    assert "over limits.max_total_mb" in over["reason"]


def test_a_directory_of_one_rank_is_checked_and_limited_too(job):
    job.loop(ranks=[0])
    job.loop(ranks=[1])
    old = [old_capture(job.workdir / "r1", number) for number in range(3)]
    flags = ("--prof-dir", job.workdir / "r$RANK", "--max-total-mb", 1.5, "--rank-list", 1)
    [receipt] = job.profile(*flags, "--start-step", 1_000_000, expect=1)
    assert "r1 are over limits.max_total_mb" in receipt["reason"]

    job.profile(*flags, "--delete-oldest")
    wait_for(lambda: [it.exists() for it in old] == [False, False, True])


def test_old_logs_and_stacks_are_removed_and_counted(job):
    job.save()
    (job.dir / "log").mkdir()
    for number in range(110):
        (job.dir / "log" / f"rank0-gone-{number}.log").touch()
        (job.dir / "stacks" / f"20200101-000000-{number:03}-00000000").mkdir(parents=True)
    job.loop()
    ask("stacks", job.dir)
    wait_for(lambda: len(job.status()["warnings"]) == 2)
    logs, stacks = job.status()["warnings"]
    left = len(list(job.dir.glob("log/rank0-gone-*")))
    assert f"removed {110 - left} older files" in logs
    assert "11 older requests" in stacks
    assert len(list(job.dir.glob("stacks/2*"))) == 100
