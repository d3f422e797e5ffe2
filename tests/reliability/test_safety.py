"""Other users can neither control a job, nor make it write or delete for them."""

import ctypes
import os
import shutil

import pytest
from harness import wait_for

RENAME_EXCHANGE = 2
REFUSED = "assert not dyn_prof.init(DIR); dyn_prof.step()"


@pytest.fixture
def victim(tmp_path):
    """A directory for links to point at, which must be left as it is."""
    path = tmp_path / "victim"
    path.mkdir()
    (path / "file").write_text("precious")
    yield path
    assert {it.name: it.read_text() for it in path.iterdir()} == {"file": "precious"}


def plant(link, target):
    """At one stroke, or the job could find nothing there and report that instead."""
    if not link.is_dir():
        return link.symlink_to(target)
    old = link.with_suffix(".old")
    old.symlink_to(target)
    assert ctypes.CDLL(None).renameat2(0, bytes(old), 0, bytes(link), RENAME_EXCHANGE) == 0


def test_a_directory_that_all_may_write_is_refused_with_the_remedy(job):
    job.dir.mkdir()
    job.dir.chmod(0o1777)
    assert f"subdirectory such as {job.dir}/prof" in job.run(REFUSED)
    assert not list(job.dir.iterdir())
    job.run("assert dyn_prof.init(DIR + '/prof')")


def test_a_directory_that_is_opened_to_all_later_is_no_longer_obeyed(job):
    [process] = job.loop()
    job.dir.chmod(0o777)
    job.save(start_step=-1)
    wait_for(lambda: "profiler_config.json: all users may write" in process.output)
    process.finish()
    assert not job.receipts()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_segment_that_another_user_owns_is_refused(job):
    [process] = job.loop()
    [segment] = wait_for(job.segments)
    process.finish()
    # Under another name while it is ours, since any job would sweep it away.
    planted = segment.with_name(f"planted.{segment.name}")
    planted.touch(0o666)
    os.chown(planted, 12345, 12345)
    planted.rename(segment)
    try:
        assert "belongs to user 12345; have them or root remove it" in job.run(REFUSED)
        assert segment.stat().st_size == 0
    finally:
        segment.unlink()


@pytest.mark.parametrize("part", ["captures", "log", "status", "inbox"])
def test_a_link_in_place_of_a_part_is_refused_at_init(job, victim, part):
    job.save()
    plant(job.dir / part, victim)
    assert f"{part} is a symbolic link" in job.run(REFUSED)


@pytest.mark.parametrize("part", ["captures", "log", "status"])
def test_a_link_that_is_planted_later_is_not_followed(job, victim, part):
    [process] = job.loop()
    wait_for(job.logs)
    plant(job.dir / part, victim)
    if part == "log":  # An open log is written for as long as it has a name.
        shutil.rmtree(job.dir / "log.old")
    job.save(start_step=-1)
    wait_for(job.receipts if part == "log" else lambda: "symbolic link" in process.output)
    process.finish()


def test_links_at_a_captures_own_names_are_not_followed(job, victim):
    output = job.run(f"""
        from inside import *
        dyn_prof.init(DIR)
        results = Path(DIR, "captures", begin())
        results.mkdir()
        for name in ("rank0.pt.trace.json", "rank0.receipt.json"):
            (results / name).symlink_to("{victim}/file")
        step_until(lambda: not dyn_prof.status()["owes"])
        [receipt] = results.glob("rank0-*.receipt.json")
        assert "step 0" in names_in(json.loads(receipt.read_text()))

        Path(DIR, "captures", begin()).symlink_to("{victim}")
        dyn_prof.step()
    """)
    assert "is a symbolic link" in output


def test_delete_oldest_does_not_follow_a_link(job, tmp_path):
    [process] = job.loop()
    [receipt] = job.profile()
    elsewhere = (job.dir / "captures").rename(tmp_path / "elsewhere")
    plant(job.dir / "captures", elsewhere)
    job.save(start_step=-1, limits={"max_total_mb": 1e-6, "delete_oldest": True})
    wait_for(lambda: "symbolic link" in process.output)
    assert (elsewhere / receipt["id"]).exists()
