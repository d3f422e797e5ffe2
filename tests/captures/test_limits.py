"""A capture ends before it harms the job, and the results before they fill the disk."""

import json
import shutil
import subprocess

import pytest
from harness import numbered, read_trace, steps_of, wait_for

LIMITS = {"max_seconds": 0.2, "max_memory_mb": 40, "max_disk_mb": 1}


@pytest.mark.parametrize(
    ("imports", "work"),
    [("", "dyn_prof.mstx.mark('x' * 1000)"), ("import torch", "torch.ones(1)")],
    ids=["native", "torch"],
)
@pytest.mark.slow
def test_an_endless_capture_is_truncated_to_a_usable_trace_by_each_limit(job, imports, work):
    job.run(f"""
        from inside import *
        {imports}

        def train():
            # Afterwards it would only take a core from the writing of a large trace.
            for _ in range(200 if dyn_prof.status()["status"] == "RUNNING" else 0):
                {work}

        dyn_prof.init(DIR)
        for limit, value in {LIMITS}.items():
            capture(train, active=1_000_000, limits={{limit: value}})
    """)
    receipts = dict(zip(LIMITS, job.receipts(), strict=True))
    for limit, receipt in receipts.items():
        assert receipt["outcome"] == "truncated"
        assert limit in receipt["reason"]
        assert numbered(read_trace(receipt), "ProfilerStep#") == steps_of(receipt)
    assert receipts["max_disk_mb"]["bytes"] <= 1 << 20


@pytest.mark.parametrize("request_keys", [{}, {"profile_memory": True, "record_shapes": True}])
@pytest.mark.slow
def test_the_memory_limit_holds_within_one_endless_step_and_through_finishing(job, request_keys):
    job.run(f"""
        import threading, torch
        from inside import *

        def memory(key):
            lines = Path("/proc/self/status").read_text().splitlines()
            return next(int(it.split()[1]) for it in lines if it.startswith(key)) / 1024

        def work(x):
            for _ in range(100):
                x + 1

        def endless_step():
            Path("/proc/self/clear_refs").write_text("5")
            before = memory("VmRSS")
            begin(limits={{"max_memory_mb": 400}}, **{request_keys})
            while dyn_prof.status()["owes"]:
                work(torch.ones(2))
            results.append((memory("VmHWM") - before, settle()))

        dyn_prof.init(DIR)
        capture(lambda: torch.ones(1))
        results = []
        endless_step()
        thread = threading.Thread(target=endless_step)
        thread.start(), thread.join()
        assert len(results) == 2
        for grown, receipt in results:
            assert (receipt["outcome"], grown < 400) == ("truncated", True), (grown, receipt)
            assert "max_memory_mb" in receipt["reason"]
            assert "middle of step" in receipt["warnings"][0]
            assert receipt["events"] > 1000
    """)


def test_the_jobs_own_tensors_do_not_count_as_a_recording(job):
    job.run("""
        import torch
        from inside import *

        dyn_prof.init(DIR)
        begin(duration_ms=500, limits={"max_memory_mb": 400})
        activations = torch.ones(200 << 20, dtype=torch.uint8)
        assert "aten::ones" in names_in(settle())
    """)


def test_a_full_directory_refuses_captures_and_deletes_only_when_told_to(job):
    def capture(**limits):
        before = {it["id"] for it in job.receipts()}
        job.save(start_step=-1, limits={"max_total_mb": 1.5} | limits)
        [receipt] = wait_for(lambda: [it for it in job.receipts() if it["id"] not in before])
        return receipt

    job.loop()
    oldest, newer = (job.dir / "captures" / capture()["id"] for _ in range(2))
    users_own = job.dir / "captures" / "0-notes"
    users_own.mkdir()
    for directory in (oldest, newer, users_own):
        (directory / "ballast").write_bytes(bytes(1 << 20))

    refused = capture()
    assert refused["outcome"] == "failed"
    assert "max_total_mb" in refused["reason"]
    assert oldest.exists()

    job.save(start_step=-1, limits={"max_total_mb": 1.5, "delete_oldest": True})
    wait_for(lambda: not oldest.exists())
    assert job.receipts(3)[-1]["outcome"] == "done"
    assert newer.exists()
    assert users_own.exists()


@pytest.mark.parametrize(("codec", "suffix"), [("gzip", ".gz"), ("zstd", ".zst")])
def test_a_compressed_trace_is_read_by_the_usual_program(job, codec, suffix):
    if not shutil.which(codec):
        pytest.skip(f"{codec} is not installed")
    job.loop()
    [receipt] = job.profile("--compression", codec, "--active", 3)
    [path] = receipt["files"]
    assert path.endswith(f".pt.trace.json{suffix}")
    text = subprocess.check_output([codec, "-dc", path])
    assert numbered(json.loads(text), "ProfilerStep#") == steps_of(receipt)
    assert receipt["bytes"] < len(text)


def test_a_recording_that_could_not_be_stopped_in_time_is_dropped(job):
    job.run("""
        import torch
        from inside import *

        def work(grad):
            for _ in range(60_000):
                grad + 1

        dyn_prof.init(DIR)
        x = torch.ones(2, requires_grad=True)
        x.register_hook(work)
        begin(profile_memory=True, limits={"max_memory_mb": 50})
        x.sum().backward()
        check_failed(settle(), "could not be stopped")
        assert "aten::neg" in names_in(capture(x.neg))
    """)
