"""The package's calls, used rightly and wrongly."""

import stat
from pathlib import Path

import pytest
from harness import numbered, read_trace, steps_of


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_the_package_does_not_import_torch_and_step_has_no_wrapper(job):
    job.save(start_step=1)
    job.run("""
        dyn_prof.init(DIR)
        dyn_prof.step()
        dyn_prof.step()
        dyn_prof.shutdown()
        assert "torch" not in sys.modules
        assert type(dyn_prof.step) is type(len)
    """)
    assert job.receipts()[0]["backend"] == "native"


@pytest.mark.parametrize(
    "arguments", ["__file__", "__file__ + '/below'", "3", "", "'a\\0b'", "DIR, backend='tf'"]
)
def test_a_bad_init_logs_one_error_and_leaves_every_call_a_no_op(job, arguments):
    output = job.run(f"""
        assert dyn_prof.init({arguments}) is False
        dyn_prof.step()
        dyn_prof.start()
        dyn_prof.mstx.mark("mark")
        assert dyn_prof.status()["status"] == "UNINITIALIZED"
        dyn_prof.shutdown()
    """)
    assert len(output.splitlines()) == 1
    assert "nothing will be profiled" in output


def test_a_second_init_changes_nothing_until_shutdown(job):
    output = job.run("""
        assert dyn_prof.init(DIR)
        dyn_prof.step()
        dyn_prof.init("other")
        assert (dyn_prof.status()["dir"], dyn_prof.status()["step"]) == (DIR, 1)
        assert not os.path.exists("other")
        dyn_prof.shutdown()
        assert len(os.listdir("/proc/self/fd")) < 10
        assert dyn_prof.init("other")
        assert dyn_prof.status()["dir"] == os.path.abspath("other")
        assert dyn_prof.status()["step"] == 0
    """)
    assert "already called" in output


def test_bad_arguments_are_logged_and_change_nothing(job):
    output = job.run("""
        dyn_prof.init(DIR)
        for state in (None, {}, {"cur_step": -1}, {"cur_step": "x"}, {"cur_step": 2**60}):
            dyn_prof.set_state(state)
        for path in (3, "absent.json"):
            dyn_prof.start(path)
        assert (dyn_prof.status()["status"], dyn_prof.status()["step"]) == ("IDLE", 0)
    """)
    assert output.count("dyn_prof error") == 7


def test_a_counter_that_is_set_before_init_is_kept(job):
    job.save(start_step=101)
    job.run("""
        dyn_prof.set_state({"cur_step": 100})
        assert dyn_prof.init(__file__) or dyn_prof.init(DIR)
        dyn_prof.step()
        dyn_prof.step()
    """)
    assert steps_of(job.receipts()[0]) == [101]


def test_a_new_directory_is_private_and_gets_a_template(job):
    job.loop()
    job.profile()
    for path in [job.dir, *job.dir.rglob("*.json"), *job.dir.glob("*/")]:
        assert mode_of(path) == (0o700 if path.is_dir() else 0o600), path
    assert '"start_step": 0' in job.config.read_text()
    assert [mode_of(segment) for segment in job.segments()] == [0o600]


def test_a_teams_directory_passes_its_group_permissions_on(job):
    job.dir.mkdir()
    job.dir.chmod(0o775)
    job.loop()
    trace = Path(job.profile()[0]["files"][0])
    assert [mode_of(it) for it in (job.config, trace, trace.parent)] == [0o660, 0o660, 0o770]


def test_a_relative_prof_dir_starts_where_the_job_was_at_init(job):
    job.save(start_step=1, prof_dir="./out/traces")
    job.run("dyn_prof.init(DIR); os.chdir('/'); dyn_prof.step(); dyn_prof.step()")
    [receipt] = job.receipts()
    assert receipt["files"] == [f"{job.workdir}/out/traces/{receipt['id']}/rank0.pt.trace.json"]


def test_a_users_own_backend_is_driven_and_its_trace_completed(job):
    job.save(start_step=1, warmup=1, active=2, metadata={"run": 7})
    output = job.run("""
        import json

        class Mine(dyn_prof.Probe):
            name = "mine"
            def __init__(self, capture):
                self.capture, self.calls = capture, [capture.request["active"]]
            def prepare(self):
                self.calls.append("prepare")
            def start(self, step):
                self.calls.append(f"start {step}")
            def step(self, step):
                self.calls.append(f"step {step}")
            def finish(self):
                print(self.calls)
                self.capture.warn("a warning")
                event = {"ph": "X", "name": "own 1", "pid": 1, "tid": 1, "ts": 5, "dur": 1}
                self.capture.trace_path().write_text(json.dumps([event]))

        dyn_prof.init(DIR, backend=Mine)
        for _ in range(5):
            dyn_prof.step()
    """)
    [receipt] = job.receipts()
    trace = read_trace(receipt)
    assert output == "[2, 'prepare', 'start 2', 'step 3']\n"
    assert (receipt["backend"], receipt["warnings"], trace["run"]) == ("mine", ["a warning"], 7)
    assert (numbered(trace, "own "), numbered(trace, "ProfilerStep#")) == ([1], [2, 3])


def test_a_rank_knows_its_directory_while_no_monitor_has_described_the_job(job):
    job.run("""
        dyn_prof.init(DIR)
        [path] = {line.split()[-1] for line in open("/proc/self/maps") if "/dev/shm/" in line}
        with open(path, "r+b", buffering=0) as segment:
            segment.write(bytes(os.path.getsize(path)))
        assert dyn_prof.status()["dir"] == DIR
    """)
