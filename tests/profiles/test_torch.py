"""The torch backend's options."""

import pytest
from harness import numbered, read_trace, steps_of


def has(test):
    return lambda trace: any(test(event) for event in trace["traceEvents"])


EVIDENCE = {
    "--record-shapes": has(lambda event: [4, 8] in event.get("args", {}).get("Input Dims", [])),
    "--profile-memory": has(lambda event: event["name"] == "[memory]"),
    "--with-stack": has(lambda event: event.get("cat") == "python_function"),
    "--with-flops": lambda trace: trace.get("with_flops") == 1,
    "--with-modules": lambda trace: trace.get("with_modules") == 1,
}


@pytest.mark.parametrize("export", ["background", "plain"])
def test_each_option_shows_in_the_trace_only_when_asked_for(job, export):
    [process] = job.loop("--torch")
    [receipt] = job.profile("--export", export)
    bare = read_trace(receipt)
    assert "aten::addmm" in {event["name"] for event in bare["traceEvents"]}
    for flag, shows in EVIDENCE.items():
        [receipt] = job.profile(flag, "--active", 2, "--export", export)
        trace = read_trace(receipt)
        assert (shows(bare), shows(trace), receipt["warnings"]) == (False, True, []), flag
        assert numbered(trace, "ProfilerStep#") == steps_of(receipt)
    assert "Warning" not in process.finish()


def test_metadata_and_the_rank_are_in_the_trace_with_no_process_group(job):
    metadata = {"run": 'ablation "b" \\ 训练', "nested": {"tp": 2}}
    job.loop("--torch", ranks=[3])
    job.save(start_step=-1, metadata=metadata)
    [receipt] = job.receipts(1)
    trace = read_trace(receipt)
    assert receipt["metadata"] == {key: trace[key] for key in metadata} == metadata
    assert trace["distributedInfo"]["rank"] == 3


def test_an_absent_device_is_only_a_warning(job):
    job.loop("--torch")
    job.save(start_step=-1, activities=["cpu", "NPU"])
    [receipt] = job.receipts(1)
    assert receipt["outcome"] == "done"
    assert ["NPU" in warning for warning in receipt["warnings"]] == [True]


def test_nothing_stays_installed_after_a_capture(job):
    job.save(start_step=1, with_stack=True)
    job.run("""
        import torch
        from torch.autograd import profiler
        before = dict(vars(profiler))
        dyn_prof.init(DIR)
        dyn_prof.step()
        assert vars(profiler) != before
        while dyn_prof.status()["owes"]:
            dyn_prof.step()
        assert vars(profiler) == before
        assert not torch.autograd._profiler_enabled() and sys.getprofile() is None
        assert "torch._inductor" not in sys.modules
    """)
    assert job.receipts()[0]["outcome"] == "done"
