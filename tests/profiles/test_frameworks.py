"""The backends other than torch's."""

import json
from pathlib import Path

import pytest
from harness import JOBS, numbered, read_trace, steps_of

JAX = """
    import jax
    square = jax.jit(lambda x: x @ x)
    def train(iteration):
        with jax.profiler.TraceAnnotation(f"iteration {iteration}"):
            time.sleep(0.05)
            square(jax.numpy.ones((8, 8))).block_until_ready()
            time.sleep(0.05)
        dyn_prof.step()
    jax.devices()
    dyn_prof.init(DIR)
"""


def test_jax_records_exactly_the_asked_steps_on_the_markers_clock(job):
    job.save(start_step=3, warmup=1, active=2)
    job.run(JAX + "    for iteration in range(8): train(iteration)")
    [receipt] = job.receipts()
    trace = read_trace(receipt)
    assert (receipt["outcome"], receipt["backend"]) == ("done", "jax")
    assert numbered(trace, "iteration ") == numbered(trace, "ProfilerStep#") == [4, 5]
    events = {event["name"]: event for event in trace["traceEvents"]}
    work, step = events["iteration 5"], events["step 5"]
    # JAX's clock starts at some moment of a call, whose length is part of the stall.
    earliest = step["ts"] - receipt["stall_ms"] * 1000
    assert earliest < work["ts"] < work["ts"] + work["dur"] / 2 < step["ts"] + step["dur"]
    assert any(name.startswith("PjitFunction") for name in events)
    assert list(Path(receipt["files"][1]).rglob("*.xplane.pb"))


def test_the_scripts_own_jax_profiler_comes_first(job):
    job.save(start_step=0, active=2)
    job.run(
        JAX
        + """
    dyn_prof.start()
    with jax.profiler.trace("theirs"):
        train(0)
        dyn_prof.start()
        train(1)
    dyn_prof.start()
    train(2), train(3)
    """
    )
    during, before, after = job.receipts()
    assert ["own jax.profiler" in it["reason"] for it in (during, before)] == [True, True]
    assert (after["outcome"], steps_of(after)) == ("done", [2, 3])
    assert list((job.workdir / "theirs").rglob("*.xplane.pb"))


def test_a_job_that_has_only_imported_jax_does_not_have_it_started(job):
    job.save(start_step=1)
    job.run("""
        import jax
        dyn_prof.init(DIR)
        dyn_prof.step(), dyn_prof.step()
        jax.config.update("jax_num_cpu_devices", 4)
    """)
    assert job.receipts()[0]["backend"] == "native"


def test_jax_leaves_the_jobs_tracer_and_says_what_it_cannot_do(job):
    code = """
    from inside import *
    def tracer(*event): pass
    sys.setprofile(tracer)
    begin(with_stack=True)
    assert sys.getprofile() is tracer
    sys.setprofile(None)
    assert settle()["warnings"] == []

    os.environ["TF_PROFILER_TRACE_VIEWER_MAX_EVENTS"] = "20"
    def busy():
        for _ in range(30):
            with jax.profiler.TraceAnnotation("busy"): pass
    [warning] = capture(busy)["warnings"]
    assert "keeps only a trace's first 20 events" in warning, warning

    del jax.profiler.ProfileOptions
    check_failed(capture(), "needs JAX 0.6.1")
    """
    job.run(JAX + code)


NPU = """
    import torch, torch_npu
    from inside import *
    from torch_npu import calls, profiler
    dyn_prof.init(DIR)
"""
NPU_ENV = {"PYTHONPATH": f"{JOBS / 'ascend'}:{JOBS}"}


@pytest.mark.parametrize(("env", "domain"), [({}, "io"), ({"OLD_NPU": "1"}, "default")])
def test_torch_npu_gets_the_options_the_steps_and_the_markers(job, env, domain):
    options = {"profiler_level": "Level1", "l2_cache": True}
    flags = {"with_stack": True, "record_shapes": True}
    job.save(start_step=5, warmup=2, active=2, experimental_config=options, **flags)
    code = """
    for step in range(12):
        if step in (6, 8):
            with dyn_prof.mstx.annotate("load", "a stream", "io"):
                dyn_prof.mstx.mark("here")
        dyn_prof.step()
    print(json.dumps(calls))
    """
    assert json.loads(job.run(NPU + code, env=NPU_ENV | env)) == [
        [["cpu", "npu"], ["level 1", "no metrics", True], ["record_shapes"]],
        *("init", "start"),
        *("ProfilerStep#7", "begin step 7, None, default"),
        *("ProfilerStep#8", "end step 7, default", "begin step 8, None, default"),
        *(f"begin load, a stream, {domain}", "mark here", f"end load, {domain}"),
        *("end step 8, default", "stop"),
    ]
    [receipt] = job.receipts()
    assert (receipt["outcome"], receipt["warnings"], steps_of(receipt)) == ("done", [], [7, 8])
    assert list(Path(receipt["files"][1]).glob("*_ascend_pt/profiler_info.json"))


def test_the_scripts_own_profiler_comes_first_on_an_npu(job):
    code = """
    def traces():
        return len(list(Path("theirs").glob("*/profiler_info.json")))

    theirs = profiler.profile(on_trace_ready=profiler.tensorboard_trace_handler("theirs"))
    assert capture()["outcome"] == "done"
    theirs.start()
    check_failed(capture(), "running its own profiler")
    theirs.stop()
    assert traces() == 1

    begin(active=5)
    calls.clear()
    theirs.start()
    assert calls[:3] == ["stop", "init", "start"], calls
    check_failed(settle(), "started its own profiler")
    theirs.stop()
    assert traces() == 2

    begin(active=5)
    with torch.autograd.profiler.profile():
        check_failed(settle(), "started its own profiler")
        check_failed(capture(), "running its own profiler")
    assert capture()["outcome"] == "done"
    """
    job.run(NPU + code, env=NPU_ENV)


def test_torch_npus_messages_and_analysis_stay_out_of_the_job(job):
    code = """
    import signal
    reader, writer = os.pipe()
    os.dup2(writer, 1), os.close(reader)
    for call in ("init", "start", "stop"):
        profiler.faults[:] = [call]
        check_failed(capture(), f"{call} broke")
    profiler.faults.clear()
    warnings = capture(with_modules=True, experimental_config={"sys_io": True})["warnings"]
    assert "ignores with_modules" in warnings[0] and "sys_io" in warnings[1], warnings

    noticed = []
    os.register_at_fork(before=lambda: noticed.append("fork"))
    signal.signal(signal.SIGCHLD, lambda *_: noticed.append("SIGCHLD"))
    Path("hold").touch()
    begin(analyse=True)
    step_until(Path("analysing").exists)
    try:
        noticed.append(os.waitpid(-1, os.WNOHANG))
    except ChildProcessError:
        pass
    os.remove("hold")
    receipt = settle()
    assert (noticed, receipt["warnings"]) == ([], []), (noticed, receipt)
    assert list(Path(receipt["files"][-1]).glob("*/kernel_details.csv"))

    Path("corrupt").touch()
    assert "analysis failed" in capture(analyse=True)["warnings"][0]
    """
    job.run(NPU + code, env=NPU_ENV)
