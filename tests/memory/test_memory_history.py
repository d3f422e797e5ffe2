"""What the recorder keeps of memory, with no request: levels, growth, and running out of it."""

import shutil
import signal

import pytest
from harness import ask, command, wait_for
from histories import findings_of

MIB = 1 << 20


def test_a_leak_in_a_loader_worker_is_in_status_and_history_and_is_explained(job):
    process = job.script("""
        import select, torch
        from torch.utils.data import DataLoader

        class Leaking(torch.utils.data.IterableDataset):
            def __iter__(self):
                kept = []
                while True:
                    kept.append(b"x" * (1 << 18) + bytes(1))
                    yield 0

        dyn_prof.init(DIR)
        for _ in DataLoader(Leaking(), num_workers=1, multiprocessing_context="fork"):
            if select.select([0], [], [], 0.02)[0]:
                break
            dyn_prof.step()
    """)
    job.wait_until_stepping(1)
    [finding] = wait_for(lambda: findings_of(job, "memory_growth"), pause_s=1)
    assert "its loader workers' memory grows" in finding["text"]
    figures = finding["evidence"]["figures"]
    assert figures["bytes_per_step"] == pytest.approx(MIB / 4, rel=0.3)
    assert figures["limit_step"] > finding["last_step"]

    memory = job.ranks()[0]["memory"]
    assert memory["resident_bytes"] > 50 * MIB
    assert 20 * MIB < memory["worker_bytes"] < (job.ranks()[0]["step"] + 100) * MIB / 2
    assert "MEMORY" in command("status", job.dir).stdout
    assert any(it["worker_bytes"] for it in ask("history", job.dir)["ranks"][0]["memory"])
    process.finish()


def test_batches_that_are_kept_from_workers_are_the_ranks_own_growth(job):
    process = job.script("""
        import select, torch
        from torch.utils.data import DataLoader
        dyn_prof.init(DIR)
        kept = []
        data = torch.ones(1 << 17).expand(900, -1)
        for batch in DataLoader(data, num_workers=1, multiprocessing_context="fork"):
            kept.append(batch)
            if select.select([0], [], [], 0.03)[0]:
                break
            dyn_prof.step()
        select.select([0], [], [])
    """)
    job.wait_until_stepping(1)
    finding = wait_for(lambda: findings_of(job, "memory_growth"), pause_s=1)[0]
    assert "its memory grows" in finding["text"]
    assert finding["evidence"]["figures"]["bytes_per_step"] == pytest.approx(MIB / 2, rel=0.4)
    process.finish()


@pytest.mark.parametrize(
    "allocate",
    ["torch.empty(1 << 50, dtype=torch.uint8)", "numpy.ones(1 << 47)", "bytearray((1 << 50) - 1)"],
)
def test_an_error_that_the_script_catches_is_kept_with_its_line(job, allocate):
    job.run(f"""
        import numpy, torch
        dyn_prof.init(DIR)

        def too_much():
            return {allocate}

        for step in range(5):
            try:
                step == 3 and too_much()
            except (MemoryError, RuntimeError):
                pass
            dyn_prof.step()
    """)
    [finding] = findings_of(job, "out_of_memory")
    figures, frames = finding["evidence"]["figures"], finding["evidence"]["frames"]
    assert (finding["first_step"], figures["asked_bytes"]) == (3, pytest.approx(1 << 50))
    assert (frames[0]["function"], figures["held_bytes"] > 50 * MIB) == ("too_much", True)


def test_a_process_that_has_no_memory_left_at_all_tells_of_it_and_goes_on(job):
    job.run(
        """
        import resource
        dyn_prof.init(DIR)
        dyn_prof.step()
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (200 << 20),) * 2)

        def fill(kept):
            for index in range(len(kept)):
                kept[index] = bytes(1000)

        try:
            fill([None] * 1_000_000)
        except MemoryError:
            dyn_prof.step()
        bytearray(1 << 30)
        """,
        expect=1,
    )
    [caught], [death] = findings_of(job, "out_of_memory"), findings_of(job, "death")
    assert caught["evidence"]["frames"][0]["function"] == "fill"
    assert (death["cause"], "It asked for 1.00 GiB" in death["text"]) == ("memory", True)


def test_a_process_that_uses_up_its_memory_as_init_returns_is_not_aborted(job):
    job.run("""
        import os, resource
        # On one core, new threads have yet to run.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        dyn_prof.init(DIR)
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size, size))
        kept = None
        try:
            while True:
                kept = kept, bytes(1000)
        except MemoryError:
            os.sched_yield()
        os._exit(0)
    """)


def test_a_failure_on_cuda_counts_only_if_it_reaches_the_script(job):
    job.run(
        """
        import ctypes, fake_device, torch
        dyn_prof.init(DIR)
        dyn_prof.step()
        [observe] = fake_device.observers

        def convolve():
            observe(1, 9 << 20, 1 << 30, 1 << 20)

        def allocate():
            observe(1, 4 << 20, 1 << 30, 1 << 20)
            # As torch's C++ raises it.
            ctypes.pythonapi.PyErr_SetString(ctypes.py_object(torch.cuda.OutOfMemoryError), b"full")

        convolve()
        dyn_prof.step()
        try:
            allocate()
        except RuntimeError as error:
            assert error.args == ("full",)
        convolve()
        dyn_prof.step()
        convolve()
        raise RuntimeError("in the TorchScript interpreter: CUDA out of memory")
    """,
        expect=1,
    )
    [finding], [death] = findings_of(job, "out_of_memory"), findings_of(job, "death")
    assert death["evidence"]["figures"]["asked_bytes"] == 9 * MIB
    assert (finding["first_step"], finding["last_step"]) == (2, 2)
    assert finding["evidence"]["frames"][0]["function"] == "allocate"
    sizes = {"asked": 4, "held": 3, "reserved": 8, "free": 1}
    assert finding["evidence"]["figures"] == {f"{key}_bytes": it * MIB for key, it in sizes.items()}
    assert "expandable_segments" in finding["advice"]


def test_a_rank_that_is_killed_has_its_curve(job):
    process = job.script("""
        dyn_prof.init(DIR)
        kept = []
        while True:
            kept.append(b"x" * (1 << 18) + bytes(len(kept) % 2))
            time.sleep(0.01)
            dyn_prof.step()
    """)
    job.wait_until_stepping(1)
    files = job.dir / "history"
    copy = job.workdir / "copy"

    def has_grown_on_disk():
        shutil.copytree(files, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
        return any(
            it["kind"] == "memory_growth" for it in ask("explain", copy, expect=None)["findings"]
        )

    wait_for(lambda: files.exists() and has_grown_on_disk(), pause_s=1)
    process.send_signal(signal.SIGKILL)
    process.wait()
    [death] = wait_for(lambda: findings_of(job, "death"), pause_s=0.5)
    (_, first), *_, (_, last) = death["evidence"]["memory"]
    assert last - first > 10 * MIB
    assert "Its memory was " in death["text"]
