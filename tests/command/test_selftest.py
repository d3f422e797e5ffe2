"""`dyn-prof doctor --selftest`, on a healthy machine and with faults put into its job."""

import json
import signal
from pathlib import Path

import pytest
from harness import COMMAND, JOBS, wait_for

# Tensors stay on the CPU.
ON_GPU = """
    import fake_gpu, torch
    torch.Tensor.to = torch.nn.Module.to = lambda self, *_: self
    torch.cuda.get_device_name = lambda: "Stand-in GPU"
    torch._C._cuda_isHistoryEnabled = lambda: False
    torch.cuda.memory_reserved = lambda index: 0
    torch.cuda.memory._record_memory_history = lambda *args, **options: None
    torch.cuda.memory._snapshot = lambda: {"segments": [], "device_traces": [[]]}
    torch.cuda.manual_seed_all = lambda seed: None
    torch.optim.Adam._accelerator_graph_capture_health_check = lambda self: None
"""
IN_EACH_STEP = """
    import dyn_prof, time, torch
    real_step, captures = dyn_prof.step, []
    def step():
        capture = dyn_prof.status()["capture"] if dyn_prof.status()["status"] == "RUNNING" else None
        is_first = capture not in (None, *captures)
        captures.extend([capture] * is_first)
        fault(is_first, len(captures))
        real_step()
    dyn_prof.step = step
"""


class Selftest:
    def __init__(self, job):
        self.job, self.scratch = job, job.workdir / "tmp"
        self.scratch.mkdir()

    def start(self, prelude="", *flags, env=None, timeout="160s"):
        """`prelude` runs in the self-test's job, as its Python starts."""
        code = "import sys\nif 'dyn_prof._selftest' in sys.orig_argv:\n    pass\n" + prelude
        (self.job.workdir / "sitecustomize.py").write_text(code)
        own = {"PYTHONPATH": f"{self.job.workdir}:{JOBS}", "TMPDIR": self.scratch}
        arguments = ("doctor", "--selftest", "--timeout", timeout, *flags)
        return self.job.spawn(COMMAND, *arguments, env=own | (env or {}))

    def finish(self, process, expect):
        output = process.finish(expect)
        assert list(self.scratch.iterdir()) == []
        assert self.remains() == []
        return output

    def remains(self):
        """Its processes and its shared memory."""
        found = []
        for path in (*Path("/proc").glob("[0-9]*/environ"), *Path("/dev/shm").glob("dyn_prof.*")):
            try:
                found += [path] * (bytes(self.scratch / "dyn_prof-selftest") in path.read_bytes())
            except OSError:
                continue
        return found

    def run(self, prelude="", expect=1, **options):
        """Returns the report, and its findings that are not ok, by check."""
        report = json.loads(self.finish(self.start(prelude, "--json", **options), expect))
        return report, {it["check"]: it for it in report["findings"] if it["level"] != "ok"}


@pytest.fixture
def selftest(job):
    return Selftest(job)


def test_a_healthy_machine_gets_a_report_without_problems(selftest):
    inside_a_job = {"RANK": "3", "WORLD_SIZE": "8", "DYN_PROF_DIR": selftest.scratch / "theirs"}
    process = selftest.start(env=inside_a_job | {"CUDA_VISIBLE_DEVICES": ""})
    system, checks = (it.splitlines() for it in selftest.finish(process, 0).split("\n\n"))
    assert {"dyn_prof", "Python", "torch", "Linux", "CPU"} <= {it.split()[0] for it in system}
    assert [" ".join(it.split()[:2]) for it in checks] == [
        *("ok job:", "ok profile:", "ok memory:", "ok dump:", "ok crosscheck:", "ok watchpoint:"),
        *("note kernels:", "ok weights:", "ok stall:", "ok speed:"),
    ]
    assert "skipped" in checks[6]


def test_each_kind_of_harm_is_found(selftest, gpu_env):
    harm = """
    from dyn_prof._torch.crosscheck.probe import CrosscheckProbe
    CrosscheckProbe.start = lambda self, step: 1 / 0

    def fault(is_first_step, captures):
        if captures != 2:
            fake_gpu.launch()
        if captures:
            time.sleep(0.02)
        if is_first_step and captures <= 3:
            time.sleep(1.1)
        if dyn_prof.status()["status"] == "RUNNING" and captures == 5:
            # Dropout gets other numbers, in this run or in the next.
            torch.manual_seed = lambda seed: None
    """
    report, found = selftest.run(ON_GPU + IN_EACH_STEP + harm, env=gpu_env)
    assert report["system"]["GPU"] == "Stand-in GPU"
    assert list(found) == ["crosscheck", "kernels", "weights", "stall", "speed"], report
    assert {it["level"] for it in found.values()} == {"problem"}
    assert "ZeroDivisionError" in found["crosscheck"]["text"]
    assert "[3, 0, 3]" in found["kernels"]["text"]
    assert "a dump changed" in found["weights"]["text"]
    assert "detach_cupti" in found["speed"]["remedy"]


def test_a_crash_is_reported_with_its_stack(selftest):
    crash = """
    import os, resource, signal
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    def fault(is_first_step, captures):
        if is_first_step:
            signal.raise_signal(signal.SIGSEGV)
    """
    report, found = selftest.run(IN_EACH_STEP + crash, env={"CUDA_VISIBLE_DEVICES": ""})
    assert "ended during a profile" in found["job"]["text"]
    assert "SIGSEGV" in found["job"]["text"]
    assert any("in fault" in line for line in report["output"])
    assert len(found) == len(report["findings"])


def test_a_hang_ends_at_the_timeout_or_with_an_interrupt(selftest):
    hang = "    import signal; signal.pause()"
    _, found = selftest.run(hang, timeout="500ms")
    assert "had not finished in 500ms" in found["job"]["text"]

    process = selftest.start(hang)
    wait_for(selftest.remains)
    process.send_signal(signal.SIGINT)
    assert "interrupted" in selftest.finish(process, 1)


def test_without_torch_it_says_what_to_do(job):
    process = job.script("""
        sys.modules["torch"] = None
        sys.exit(dyn_prof._native.run_command(["dyn-prof", "doctor", "--selftest"]))
    """)
    process.finish(2)
    assert "has no torch; install that" in process.output
