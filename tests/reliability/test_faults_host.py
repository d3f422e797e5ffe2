"""Disks, pipes and kernel limits that fail under a job. It says so, and goes on."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import JOBS, wait_for

# Mounts and limits that are changed in here are the process's own.
UNSHARE = ("unshare", "--user", "--map-root-user", "--mount")


@pytest.fixture
def run_apart(job):
    """Runs code in private namespaces, where it has `shell`, and returns its output."""
    trial = [*UNSHARE, "mount", "-t", "tmpfs", "none", job.workdir]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("this machine allows no private user and mount namespace")
    prelude = """
        import subprocess
        from inside import *

        def shell(line):
            subprocess.run(line, shell=True, check=True)
    """
    return lambda code: job.script(prelude + code, wrapper=UNSHARE).finish()


DISK_FAULTS = pytest.mark.parametrize(
    ("fault", "cure", "message"),
    [
        ("! cat /dev/zero > disk/ballast 2> /dev/null", "rm disk/ballast", "No space left"),
        ("mount --bind -o ro disk disk", "umount -l disk", "Read-only file system"),
    ],
    ids=["full", "read-only"],
)


@DISK_FAULTS
def test_a_bad_disk_for_results_refuses_a_request_and_moves_a_recording(
    run_apart, fault, cure, message
):
    run_apart(f"""
        shell("mkdir disk && mount -t tmpfs -o size=1m none disk")
        dyn_prof.init(DIR)
        begin(prof_dir="disk")
        shell({fault!r})
        receipt = settle()
        assert "step 0" in names_in(receipt) and receipt["files"][0].startswith(DIR)
        assert {message!r} in receipt["warnings"][0], receipt

        assert begin(prof_dir="disk") is None
        check_failed(settle(), {message!r})
        assert not list(Path("disk").glob("*/*"))
        shell({cure!r})
        assert capture(prof_dir="disk")["outcome"] == "done"
    """)


@DISK_FAULTS
def test_a_bad_disk_for_receipts_is_reported_on_stderr(run_apart, fault, cure, message):
    output = run_apart(f"""
        shell("mkdir disk && mount -t tmpfs -o size=1m none disk")
        os.environ["DIR"] = "disk/prof"
        assert dyn_prof.init("disk/prof")
        shell({fault!r})
        begin()
        step_until(lambda: not dyn_prof.status()["owes"])
        shell({cure!r})
        assert capture()["outcome"] == "done"
    """)
    assert any("cannot write the receipt" in it and message in it for it in output.splitlines())


def test_a_scratch_disk_without_room_is_passed_over(run_apart):
    run_apart("""
        import torch
        shell("mkdir disk && mount -t tmpfs -o size=64k none disk")
        os.environ["TMPDIR"] = os.path.abspath("disk")
        dyn_prof.init(DIR)
        receipt = capture(lambda: [torch.ones(1) for _ in range(1000)], active=2)
        assert "aten::ones" in names_in(receipt) and "TMPDIR" in receipt["warnings"][0], receipt
        assert not os.listdir("disk") and not list(Path(DIR).glob(".*"))
    """)


def test_a_dump_that_fills_its_disk_goes_on_beside_its_receipt(run_apart):
    run_apart("""
        import torch
        shell("mkdir disk && mount -t tmpfs -o size=1m none disk")
        dyn_prof.init(DIR)
        model = torch.nn.Sequential(*(torch.nn.Tanh() for _ in range(8)))
        with dyn_prof.dump(prof_dir="disk", tensors=True) as recording:
            model(torch.ones(50_000))
        assert recording.receipt["outcome"] == "done", recording.receipt
        dump = json.loads(Path(recording.receipt["files"][0]).read_text())
        assert dump["complete"] and dump["dump_data_dir"].startswith(DIR)
        assert len(os.listdir(dump["dump_data_dir"])) == 2 * len(dump["data"]) == 16
    """)


def test_a_full_dev_shm_is_an_error_at_init_and_harmless_after_it(run_apart):
    output = run_apart("""
        fill = "! cat /dev/zero > /dev/shm/ballast 2> /dev/null"
        shell("mount -t tmpfs -o size=16m none /dev/shm && " + fill)
        assert not dyn_prof.init(DIR)
        assert os.listdir("/dev/shm") == ["ballast"]

        shell("rm /dev/shm/ballast")
        assert dyn_prof.init(DIR)
        shell(fill)
        Path(DIR, "profiler_config.json").write_text('{"start_step": -1}')
        step_until(lambda: list(Path(DIR).glob("captures/*/*.receipt.json")))
        assert settle()["outcome"] == "done"
    """)
    assert "/dev/shm is full" in output


@pytest.mark.parametrize("limit", ["instances", "watches"])
def test_polling_stands_in_for_exhausted_inotify(run_apart, limit):
    output = run_apart(f"""
        assert os.readlink("/proc/self/ns/user") != {str(Path("/proc/self/ns/user").readlink())!r}
        Path("/proc/sys/user/max_inotify_{limit}").write_text("0")
        dyn_prof.init(DIR)
        Path(DIR, "profiler_config.json").write_text('{{"start_step": -1}}')
        step_until(lambda: list(Path(DIR).glob("captures/*/*.receipt.json")))
        assert settle()["outcome"] == "done"
    """)
    assert output.count("found by polling alone") == 1


def test_a_hanging_disk_holds_neither_steps_nor_exit(job):
    library = job.workdir / "stuck_disk.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, JOBS / "stuck_disk.c"], check=True)
    code = """
        from inside import *
        dyn_prof.init(DIR)

        def capture_into_the_stuck_disk():
            Path("stuck").touch()
            begin()
            step_until(Path("a result is stuck").exists)
            os.rmdir("a result is stuck")
            for _ in range(2000):
                dyn_prof.set_state("an error for the log")
                dyn_prof.step()

        capture_into_the_stuck_disk()
        os.remove("stuck")
        assert settle()["outcome"] == "done"
        capture_into_the_stuck_disk()
        os.dup2(os.open("stdout.txt", os.O_WRONLY | os.O_CREAT), 1)
    """
    job.run(code, env={"LD_PRELOAD": str(library), "DYN_PROF_EXIT_TIMEOUT": "0.1"})
    assert (job.workdir / "stdout.txt").read_text() == ""


@pytest.mark.parametrize("imports", ["", "import torch"], ids=["native", "torch"])
def test_output_pipes_that_nobody_reads_hold_neither_steps_nor_exit(job, imports):
    job.run(f"""
        import fcntl
        from inside import *
        {imports}
        dyn_prof.init(DIR)
        reader, writer = os.pipe()
        os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
        os.dup2(writer, 1)
        os.dup2(writer, 2)
        for _ in range(2000):
            dyn_prof.set_state("an error for the log")
        capture()
    """)
    [receipt] = job.receipts()
    assert receipt["outcome"] == "done"


def test_a_control_directory_may_be_deleted_and_made_again(job):
    job.loop(ranks=2)
    for _ in range(2):
        wait_for(lambda: shutil.rmtree(job.dir, ignore_errors=True) or not job.dir.exists())
        job.save(start_step=-1)
        assert [it["outcome"] for it in job.receipts(2)] == ["done"] * 2
        assert [it["outcome"] for it in job.profile()] == ["done"] * 2
    wait_for(job.logs, "the log to be made again")


def test_a_job_whose_directory_was_removed_is_still_reached(job):
    job.loop(ranks=2)
    wait_for(lambda: shutil.rmtree(job.dir, ignore_errors=True) or not job.dir.exists())
    assert len(job.ranks()) == 2
    assert [it["outcome"] for it in job.profile()] == ["done"] * 2


def make_sparse(path):
    with path.open("wb") as file:
        file.truncate(10 << 30)


@pytest.mark.parametrize(
    ("make", "message"), [(os.mkfifo, "not a regular file"), (make_sparse, "larger than 1 MiB")]
)
def test_a_config_that_cannot_be_read_whole_is_an_error(job, make, message):
    job.dir.mkdir()
    make(job.config)
    assert message in job.run("assert dyn_prof.init(DIR); dyn_prof.start(); dyn_prof.step()")
    job.loop()
    wait_for(lambda: message in (job.status()["last_error"] or ""))
    job.config.unlink()
    job.save(start_step=-1)
    assert job.receipts(1)[0]["outcome"] == "done"
