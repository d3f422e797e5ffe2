"""The `dyn-prof` command, against real jobs."""

import contextlib
import json
import os
import pty
import select
import shutil
import signal
import subprocess
from pathlib import Path

import dyn_prof
import pytest
from harness import (
    COMMAND,
    ROOT,
    SHARED,
    OtherHost,
    ask,
    command,
    inbox,
    numbered,
    read_trace,
    steps_of,
    wait_for,
)

FAR_STEP = 10**9
FOREVER = 10**6
SAMPLES = SHARED / "configs"


def start(job, *arguments):
    """Starts a command on `job`, and returns a function that waits for its JSON."""
    process = job.spawn(COMMAND, arguments[0], job.dir, *arguments[1:], "--json")
    return lambda expect=0: json.loads(process.finish(expect))


def column(rows, key):
    return [row[key] for row in rows]


class TestStatus:
    def test_without_a_directory_it_lists_every_job(self, new_job):
        first, second = new_job(), new_job()
        pids = [process.pid for process in first.loop(ranks=2)]
        second.loop()

        jobs = {job["dir"]: job for job in ask("status")["jobs"]}

        assert column(jobs[str(first.dir)]["ranks"], "pid") == pids
        assert column(jobs[str(second.dir)]["ranks"], "status") == ["IDLE"]

    def test_a_rank_has_the_keys_that_it_sees_itself_and_no_others(self, job):
        own = json.loads(job.run("import json; print(json.dumps(dyn_prof.status()))"))
        job.loop()

        [shown], [cancelled] = job.ranks(), ask("cancel", job.dir)["ranks"]

        assert set(shown) == set(cancelled) == set(own) == set(dyn_prof.Status.__annotations__)

    def test_text_shows_repeated_ranks_and_the_last_error(self, job):
        job.loop(ranks=[0, 0])
        job.save(active=0)
        wait_for(lambda: job.status()["last_error"])

        text = command("status", job.dir).stdout

        assert "warning: rank 0 is repeated" in text
        assert f"last error: {job.config}: active" in text

    def test_a_silent_host_is_stale_and_its_name_is_only_text(self, job):
        OtherHost(job, name="far\x1b[2J").fall_silent()

        done = command("status", job.dir)

        assert done.returncode == 1
        assert r"stale: far\u{1b}[2J (rank 1)" in done.stdout
        assert "\x1b" not in done.stdout


class TestFindingTheJob:
    @pytest.mark.parametrize(
        ("name", "key"), [("status", "jobs"), ("profile", "receipts"), ("cancel", "ranks")]
    )
    def test_no_job_is_a_bad_answer_with_the_usual_keys(self, tmp_path, name, key):
        for path, words in [(tmp_path, "no live job"), (tmp_path / "typo", "does not exist")]:
            answer = ask(name, path, expect=1)
            assert answer[key] == []
            assert words in answer["error"]
        assert list(tmp_path.iterdir()) == []

    def test_the_only_job_needs_no_name(self, job):
        [process] = job.loop()
        answer = ask("profile", expect=None)
        if "live jobs" in (answer["error"] or ""):
            pytest.skip("this user has other jobs on this host")
        assert column(answer["receipts"], "pid") == [process.pid]

    def test_one_of_several_jobs_must_be_named(self, new_job):
        jobs = [new_job(), new_job()]
        for job in jobs:
            job.loop()
        for name in ("profile", "cancel"):
            error = ask(name, expect=2)["error"]
            assert all(str(job.dir) in error for job in jobs)


class TestProfile:
    def test_text_names_each_ranks_outcome_steps_and_trace(self, job):
        job.loop(ranks=2)

        done = command("profile", job.dir, "--active", 3, "--start-step", -1)

        assert (done.returncode, done.stderr) == (0, "")
        rows = [line.split() for line in done.stdout.splitlines()[2:4]]
        for row, receipt in zip(rows, job.receipts(), strict=True):
            steps = f"{receipt['first_step']}-{receipt['last_step']}"
            assert row[:3] == [str(receipt["rank"]), "done", steps]
            assert row[-1] == receipt["files"][0]
            assert numbered(read_trace(receipt), "iteration ") == steps_of(receipt)
        assert inbox(job) == []

    def test_flags_lie_over_a_file_and_paths_start_where_they_were_typed(self, job, tmp_path):
        job.loop()
        base = {"start_step": 0, "duration_ms": 10**7, "metadata": {"a": 1}, "with_stak": True}
        (tmp_path / "base.json").write_text(json.dumps(base))
        flags = "--config base.json --active 2 --metadata b=2 --prof-dir out --compression gzip"

        answer = json.loads(
            command("profile", job.dir, *flags.split(), "--json", cwd=tmp_path).stdout
        )

        [receipt] = answer["receipts"]
        assert len(steps_of(receipt)) == 2
        assert receipt["metadata"] == {"a": 1, "b": "2"}
        assert receipt["files"] == [str(tmp_path / "out" / answer["id"] / "rank0.pt.trace.json.gz")]
        assert "with_stack" in answer["warnings"][0]

    def test_a_rank_list_must_select_a_live_rank(self, job):
        job.loop(ranks=2)

        assert "ranks 0-1" in ask("profile", job.dir, "--rank-list", "5", expect=1)["error"]
        answer = ask("profile", job.dir, "--rank-list", "1-3")

        assert column(job.receipts(), "rank") == column(answer["receipts"], "rank") == [1]
        assert "ranks 2-3" in answer["warnings"][0]

    def test_runs_that_share_a_rank_are_each_waited_for(self, job):
        pids = {process.pid for process in job.loop(ranks=[0, 0])}
        assert set(column(job.profile(), "pid")) == pids

    def test_a_rank_that_is_not_done_is_a_bad_answer_with_its_reason(self, job):
        job.loop()

        done = command("profile", job.dir, "--start-step", 1)

        [receipt] = job.receipts()
        assert (done.returncode, receipt["outcome"]) == (1, "missed")
        assert f"rank 0: {receipt['reason']}" in done.stdout

    def test_a_rank_that_dies_is_named_and_not_waited_for(self, job):
        survivor, victim = job.loop(ranks=2)
        finish = start(job, "profile", "--active", FOREVER)
        job.wait_until_all("RUNNING")

        victim.kill()
        survivor.finish()

        answer = finish(expect=1)
        assert column(answer["receipts"], "outcome") == ["truncated"]
        assert [(it["rank"], it["pid"]) for it in answer["missing"]] == [(1, victim.pid)]

    def test_a_rank_that_cannot_write_its_receipt_says_why(self, job):
        job.loop()
        (job.dir / "captures").rmdir()
        (job.dir / "captures").touch()

        [missing] = ask("profile", job.dir, expect=1)["missing"]

        assert "where a directory belongs" in missing["reason"]

    def test_no_wait_returns_once_a_job_that_is_not_stepping_has_the_request(self, job):
        job.script("dyn_prof.init(DIR); sys.stdin.read()")
        wait_for(job.ranks)

        answer = ask("profile", job.dir, "--no-wait")

        assert column(job.ranks(), "owes") == [[answer["id"]]]
        assert (answer["receipts"], answer["warnings"], inbox(job)) == ([], [], [])

    def test_no_wait_leaves_the_request_for_a_job_that_cannot_hear_yet(self, job):
        [process] = job.loop()
        process.suspend()

        answer = ask("profile", job.dir, "--no-wait")
        process.send_signal(signal.SIGCONT)

        assert "not heard" in answer["warnings"][0]
        assert column(job.receipts(1), "id") == [answer["id"]]

    def test_a_timeout_ends_the_wait_but_not_the_request(self, job):
        job.loop()

        answer = ask("profile", job.dir, "--start-step", FAR_STEP, "--timeout", "50ms", expect=1)

        assert column(answer["pending"], "rank") == [0]
        assert f"cancel --id {answer['id']}" in answer["error"]
        job.wait_until_all("READY")

    def test_a_terminal_is_told_what_is_waited_for_until_ctrl_c(self, job):
        job.loop(ranks=2)
        ours, theirs = pty.openpty()
        shown = bytearray()

        def says_what_it_waits_for():
            if select.select([ours], [], [], 0)[0]:
                shown.extend(os.read(ours, 4096))
            return b"starts at step %d" % FAR_STEP in shown

        arguments = [COMMAND, "profile", job.dir, "--start-step", str(FAR_STEP)]
        with contextlib.ExitStack() as stack:
            for end in (ours, theirs):
                stack.callback(os.close, end)
            process = subprocess.Popen(arguments, stderr=theirs, env=os.environ | {"TERM": "xterm"})
            stack.enter_context(process)
            stack.callback(process.kill)
            wait_for(says_what_it_waits_for)
            process.send_signal(signal.SIGINT)
            assert process.wait() == -signal.SIGINT

    def test_another_host_is_waited_for_and_its_steps_are_compared(self, job):
        job.loop()
        other = OtherHost(job)
        finish = start(job, "profile")

        capture = other.hear(job)
        wait_for(lambda: not inbox(job))
        other.answer(capture, first_step=FAR_STEP, last_step=FAR_STEP)

        answer = finish()
        assert column(answer["receipts"], "rank") == [0, 1]
        assert f"step {FAR_STEP} on rank 1" in answer["warnings"][0]

    def test_a_host_that_falls_silent_is_not_waited_for(self, job):
        other = OtherHost(job)
        finish = start(job, "profile")

        other.hear(job)
        other.fall_silent()

        [missing] = finish(expect=1)["missing"]
        assert (missing["host"], missing["rank"]) == ("far", 1)


class TestCancel:
    def test_a_running_capture_stops_and_keeps_its_trace(self, job):
        job.loop("--step-ms", 200, ranks=2)
        finish = start(job, "profile", "--active", FOREVER)
        job.wait_until_all("RUNNING")

        answer = ask("cancel", job.dir)

        assert column(answer["ranks"], "status") == ["IDLE", "IDLE"]
        capture = finish(expect=1)
        assert answer["cancelled"] == [capture["id"]]
        assert column(capture["receipts"], "outcome") == ["cancelled", "cancelled"]
        assert all(Path(receipt["files"][0]).exists() for receipt in capture["receipts"])

    def test_an_id_spares_the_other_requests(self, job):
        job.loop()
        first, second = (
            ask("profile", job.dir, "--no-wait", "--start-step", FAR_STEP + later)["id"]
            for later in (0, 5)
        )

        [rank] = ask("cancel", job.dir, "--id", first)["ranks"]

        assert (rank["status"], rank["start_step"]) == ("READY", FAR_STEP + 5)
        assert second in rank["owes"]
        assert [(it["id"], it["outcome"]) for it in job.receipts(1)] == [(first, "cancelled")]

    def test_nothing_to_cancel_is_fine(self, job):
        job.loop()
        done = command("cancel", job.dir)
        assert (done.returncode, done.stdout.splitlines()[0]) == (0, "nothing to cancel")
        assert inbox(job) == []

    def test_a_timeout_is_explained_and_the_cancel_stands(self, job):
        [process] = job.loop()
        ask("profile", job.dir, "--no-wait", "--start-step", FAR_STEP)
        job.wait_until_all("READY")
        process.suspend()

        answer = ask("cancel", job.dir, "--timeout", "50ms", expect=1)
        process.send_signal(signal.SIGCONT)

        assert "timed out waiting for rank 0 (has not heard it" in answer["error"]
        assert column(job.receipts(1), "outcome") == ["cancelled"]


class TestValidate:
    @pytest.mark.skipif(not SAMPLES.exists(), reason="the shared samples are not here")
    def test_the_samples_read_as_expected(self):
        expectations = json.loads((SAMPLES / "expected.json").read_text())
        del expectations["_about"]
        for name, expected in expectations.items():
            valid = "error_names" not in expected
            answer = ask("validate", SAMPLES / name, expect=0 if valid else 2)
            assert answer["valid"] == valid, name
            assert expected.get("error_names", "") in (answer["error"] or ""), name
            assert expected.get("warning_names", "") in "".join(answer["warnings"]), name
            if expected.get("request") is None:
                assert answer["request"] is None, name
            else:
                assert answer["request"].items() >= expected["request"].items(), name

    def test_defaults_are_filled_in(self, tmp_path):
        (tmp_path / "it.json").write_text('{"start_step": 5}')
        request = ask("validate", tmp_path / "it.json")["request"]
        assert (request["warmup"], request["active"], request["ranks"]) == (0, 1, None)

    def test_what_is_no_readable_file_is_invalid(self, tmp_path):
        os.mkfifo(tmp_path / "fifo")
        for path in (tmp_path / "fifo", tmp_path / "absent", tmp_path):
            answer = ask("validate", path, expect=2)
            assert (answer["valid"], answer["request"]) == (False, None)
            assert answer["error"].startswith(str(path))


class TestUsage:
    @pytest.mark.parametrize(
        ("flags", "words"),
        [
            ("--start-step 0", "0 means off"),
            ("--active 0", "active"),
            ("--duration 5", "unit"),
            ("--rank-list 3-1", "--rank-list"),
            ("--max-seconds nan", "--max-seconds"),
            ("--activities gpu", "CUDA"),
            ("--acive 3", "--acive"),
        ],
    )
    def test_bad_flags_are_refused_before_any_job_is_sought(self, tmp_path, flags, words):
        answer = ask("profile", tmp_path, *flags.split(), expect=2)
        assert (answer["id"], answer["receipts"]) == (None, [])
        assert words in answer["error"]

        done = command("profile", tmp_path, *flags.split())
        assert (done.returncode, done.stdout) == (2, "")
        assert words in done.stderr

    def test_a_path_that_is_not_unicode_is_no_crash(self, tmp_path):
        path = tmp_path / os.fsdecode(b"\xff")
        assert "does not exist" in ask("status", path, expect=1)["error"]
        assert "UTF-8" in ask("profile", tmp_path, "--prof-dir", path, expect=2)["error"]

    def test_a_closed_pipe_is_quiet_but_a_full_disk_is_not(self):
        def schema_into(output):
            done = subprocess.run([COMMAND, "schema"], stdout=output, stderr=subprocess.PIPE)
            return done.returncode, done.stderr

        reader, writer = os.pipe()
        os.close(reader)
        with os.fdopen(writer, "w") as pipe, Path("/dev/full").open("w") as full:
            assert schema_into(pipe) == (0, b"")
            status, complaint = schema_into(full)
        assert status == 1
        assert b"cannot write the output" in complaint

    def test_the_version_is_the_same_in_both_formats(self):
        assert command("--version").stdout == f"dyn-prof {ask('--version')['version']}\n"

    def test_the_schema_is_the_one_that_editors_are_given(self):
        published = ROOT / "config_examples" / "schema" / "profiler_config.schema.json"
        expected = json.loads(published.read_text())
        assert json.loads(command("schema").stdout) == ask("schema") == expected

    @pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")
    def test_bash_completes_a_flag(self):
        script = command("completions", "bash").stdout
        script += """
            COMP_WORDS=(dyn-prof profile --rec) COMP_CWORD=2
            $(complete -p dyn-prof | grep -o '_dyn[a-z_-]*') dyn-prof --rec profile
            echo "${COMPREPLY[@]}"
        """
        done = subprocess.run(["bash"], input=script, capture_output=True, text=True)
        assert done.stdout == "--record-shapes\n", done.stderr


@pytest.mark.parametrize("name", ["RULES.JSON", "rules (1).json", "draft"])
def test_validate_knows_rules_under_any_name(tmp_path, name):
    (tmp_path / name).write_text('{"triggers": [{"every_steps": 5}]}')
    answer = ask("validate", tmp_path / name)
    assert (answer["triggers"][0]["every_steps"], answer["warnings"]) == (5, [])
