"""One save of the config file is one request."""

import itertools
import json
import shutil

import pytest
from harness import wait_for, write_whole

REQUEST = json.dumps({"start_step": -1})


def in_place(config):
    config.write_text(REQUEST)


def in_pieces(config):
    with config.open("w") as file:
        for piece in (REQUEST[:5], REQUEST[5:], "\n"):
            file.write(piece)
            file.flush()


def by_rename(config):
    draft = config.with_name("draft")
    draft.write_text(REQUEST)
    draft.rename(config)


def with_a_backup(config):
    config.rename(config.with_name("backup~"))
    config.write_text(REQUEST)
    config.chmod(0o600)


def after_deleting(config):
    config.unlink()
    config.write_text(REQUEST)


def by_copying_its_times_too(config):
    source = config.parent.parent / "source"
    source.write_text(REQUEST)
    shutil.copy2(source, config)


@pytest.mark.parametrize("watch", ["events", "poll"])
def test_each_way_of_saving_makes_one_capture_again_and_again(job, watch):
    job.loop(env={"DYN_PROF_WATCH": watch})
    ways = [in_place, in_pieces, by_rename, with_a_backup, after_deleting, by_copying_its_times_too]
    for count, save in enumerate(ways * 3, 1):
        save(job.config)
        assert len(job.receipts(count)) == count, save

    # A save that follows shows that the monitor has looked since the mode changed.
    job.config.chmod(0o640)
    job.profile()
    job.save(start_step=-1, metadata={"last": True})
    wait_for(lambda: job.receipts()[-1]["metadata"])
    assert [it["outcome"] for it in job.receipts()] == ["done"] * (count + 2)
    assert "error" not in job.logs()


def test_a_mounted_config_that_is_swapped_behind_links_is_followed(job):
    mount = job.workdir / "mount"
    versions = itertools.count()

    def swap_in(request):
        version = mount / f"..{next(versions)}"
        version.mkdir(parents=True)
        (version / "config.json").write_text(request)
        (mount / "..next").symlink_to(version.name)
        (mount / "..next").rename(mount / "..data")

    swap_in(json.dumps({"start_step": 0}))
    (mount / "config.json").symlink_to("..data/config.json")
    job.loop("--config", mount / "config.json")
    for count in range(1, 4):
        swap_in(REQUEST)
        assert len(job.receipts(count)) == count
    assert not job.config.exists()


def test_an_invalid_save_is_reported_once_and_changes_nothing(job):
    processes = job.loop(ranks=2)
    job.save(start_step=-1, active=10**6)
    job.wait_until_all("RUNNING")

    write_whole(job.config, '{\n  "start_step": -1,\n  "active": }')
    error = wait_for(lambda: job.status()["last_error"])
    assert str(job.config) in error
    assert "line 3" in error
    assert {rank["status"] for rank in job.ranks()} == {"RUNNING"}

    job.save(start_step=0)
    wait_for(lambda: job.status()["last_error"] is None)
    assert "".join(process.finish() for process in processes).count("line 3") == 1
    assert job.logs().count("line 3") == 1


def test_a_file_that_is_invalid_at_init_is_reported(job):
    job.save(start_step=5, active=0)
    job.loop()
    assert "active" in wait_for(lambda: job.status()["last_error"])


def test_the_readers_warnings_reach_the_receipt(job):
    job.loop()
    job.save(start_step=-1, with_stak=True, experimental_config={"l2_cache": True})
    misspelt, ignored = job.receipts(1)[0]["warnings"]
    assert "with_stack" in misspelt
    assert "l2_cache" in ignored


def test_polling_slows_down_with_the_steps(job):
    job.loop("--step-ms", 800)
    # A step is never shorter than its sleep, so only the lower bound is certain.
    wait_for(lambda: job.status()["poll_interval_ms"] >= 400)


def test_a_file_from_before_init_that_asks_for_nothing_says_why(job):
    job.save(strat_step=20)
    assert "strat_step" in job.run("dyn_prof.init(DIR)")

    job.save(start_step=-1)
    assert job.run("dyn_prof.init(DIR)") == ""
    assert "save it again" in job.logs()
