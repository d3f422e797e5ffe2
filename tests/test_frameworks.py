"""The backends other than torch's."""

import json
from pathlib import Path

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
    assert step["ts"] < work["ts"] + work["dur"] / 2 < step["ts"] + step["dur"]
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


def test_torch_npu_gets_the_options_the_steps_and_the_markers(job):
    options = {"profiler_level": "Level1", "l2_cache": True}
    job.save(start_step=5, warmup=2, active=2, with_stack=True, experimental_config=options)
    output = job.run(
        """
        import json, torch_npu
        dyn_prof.init(DIR)
        for step in range(12):
            if step in (6, 8):
                with dyn_prof.mstx.annotate("load", "a stream", "io"):
                    dyn_prof.mstx.mark("here")
            dyn_prof.step()
        print(json.dumps(torch_npu.calls))
        """,
        env={"PYTHONPATH": str(JOBS / "ascend")},
    )
    assert json.loads(output) == [
        [["cpu", "npu"], ["level 1", "no metrics", True], ["with_stack"]],
        "WARMUP",
        *("RECORD 7", "begin step 7, None, default"),
        *("RECORD 8", "end step 7, default", "begin step 8, None, default"),
        *("begin load, a stream, io", "mark here", "end load, io"),
        "end step 8, default",
    ]
    [receipt] = job.receipts()
    assert (receipt["outcome"], receipt["warnings"], steps_of(receipt)) == ("done", [], [7, 8])
    assert (Path(receipt["files"][1]) / "host_ascend_pt" / "profiler_info.json").exists()
