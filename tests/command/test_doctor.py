"""`dyn-prof doctor`, on jobs with something wrong."""

import json
import os
import re
import subprocess
import sys

import pytest
from harness import COMMAND, ask, wait_for


def findings(job, level, expect):
    answer = ask("doctor", job.dir, expect=expect)
    return [f"{it['text']}; {it['remedy']}" for it in answer["findings"] if it["level"] == level]


def problem(job):
    [text] = findings(job, "problem", expect=1)
    return text


def test_a_healthy_job_has_no_problem_until_its_config_is_broken(job):
    job.loop(ranks=2)
    assert any("2 live ranks" in it for it in findings(job, "ok", expect=0))
    job.config.write_text("{\n[")
    assert "line 2" in problem(job)


def test_a_directory_that_no_job_can_be_in(job):
    assert "does not exist" in problem(job)
    job.dir.mkdir()
    assert "no live job" in problem(job)
    job.dir.chmod(0o777)
    assert "all users may write" in problem(job)


def test_a_job_that_never_steps(job):
    job.spawn("cat", env={"DYN_PROF_DIR": "prof"})
    assert "does not exist" in problem(job)
    waiting = job.spawn(sys.executable, "-c", "input()", env={"PROF_CONFIG_PATH": "prof"})
    assert f"process {waiting.pid} was started" in problem(job)
    job.script("dyn_prof.init(DIR); input()")
    wait_for(job.ranks)
    assert "dyn_prof.step()" in problem(job)


def test_a_job_of_another_version(job):
    [process] = job.loop()
    report = wait_for(lambda: next(job.dir.glob("status/*.json"), None))
    [segment] = job.segments()
    process.kill()
    process.wait()
    report.write_text(json.dumps(json.loads(report.read_text()) | {"version": "9.0.0"}))
    other = segment.with_name(re.sub(r"\.v\d+\.", ".v999.", segment.name))
    other.touch()
    try:
        assert "another version" in problem(job)
        assert any("9.0.0" in it for it in findings(job, "note", expect=1))
    finally:
        other.unlink()


def test_a_job_in_a_container_or_a_full_dev_shm(job):
    job.loop()
    report = wait_for(lambda: next(job.dir.glob("status/*.json"), None))
    wait_for(lambda: '"step_ms": null' not in report.read_text())
    script = 'mount -t tmpfs -o size=1m none /dev/shm && exec "$@"'
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a mount namespace")
    done = subprocess.run([*unshare, COMMAND, "doctor", job.dir], capture_output=True, text=True)
    assert "in a container" in done.stdout
    assert "--shm-size" in done.stdout


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
def test_another_users_job(job):
    job.loop()
    code = f"""
        from dyn_prof import _native
        os.chdir({str(job.workdir)!r})
        os.setuid(65534)
        for arguments in (["prof"], []):
            _native.run_command(["dyn-prof", "doctor", *arguments])
    """
    output = job.run(code)
    assert "no permission to open" in output
    assert "a job on this host belongs to another user (0)" in output
