"""mstx marks and ranges, in the trace of either backend."""

import pytest
from harness import read_trace

IMPORTS = ["", "import torch"]


def markers_of(job):
    [receipt] = job.receipts()
    events = read_trace(receipt)["traceEvents"]
    return {event["name"]: event for event in events if event.get("cat") == "mstx"}


def end_of(event):
    return event["ts"] + event["dur"]


@pytest.mark.parametrize("imports", IMPORTS)
def test_markers_of_all_threads_and_steps_are_recorded(job, imports):
    job.save(start_step=1, active=2)
    job.run(f"""
        {imports}
        import threading
        from dyn_prof import mstx

        def on_a_thread(work, *args):
            thread = threading.Thread(target=work, args=args)
            thread.start()
            thread.join()

        @mstx.annotate()
        def decorated():
            mstx.mark('quote " slash \\\\ newline \\n 训练', domain="text")

        dyn_prof.init(DIR)
        mstx.mark("too early")
        assert mstx.range_push("before the capture") == 0
        dyn_prof.step()
        assert mstx.range_push("pushed") == 1
        decorated()
        assert [mstx.range_pop() for _ in range(3)] == [1, 0, -1]
        crossing = mstx.range_start("crossing")
        mstx.range_start("never ended")
        on_a_thread(mstx.mark, "elsewhere")
        dyn_prof.step()
        on_a_thread(mstx.range_end, crossing)
        dyn_prof.step()
        mstx.mark("too late")
    """)
    markers = markers_of(job)
    text = 'quote " slash \\ newline \n 训练'
    others = {"step 1", "step 2", "pushed", "decorated", "crossing", "never ended", "elsewhere"}
    assert set(markers) == {text} | others
    assert markers[text]["args"]["domain"] == "text"
    assert markers["pushed"]["ts"] <= markers["decorated"]["ts"] <= end_of(markers["pushed"])
    assert markers["pushed"]["tid"] == markers["step 1"]["tid"] != markers["elsewhere"]["tid"]
    assert markers["crossing"]["ts"] < markers["step 2"]["ts"] < end_of(markers["crossing"])
    assert markers["never ended"]["args"]["unfinished"]


@pytest.mark.parametrize(
    ("filters", "kept"),
    [({"mstx_domain_include": ["io"]}, {"io"}), ({"mstx_domain_exclude": ["io"]}, {"default"})],
)
def test_domains_filter_markers_but_not_steps(job, filters, kept):
    job.save(start_step=1, experimental_config=filters)
    job.run("""
        dyn_prof.init(DIR)
        dyn_prof.step()
        for domain in ("io", "default"):
            with dyn_prof.mstx.annotate(domain, domain=domain):
                pass
        dyn_prof.step()
    """)
    assert set(markers_of(job)) == kept | {"step 1"}


def test_markers_take_anything_without_raising(job):
    job.save(start_step=1)
    job.run(r"""
        from dyn_prof import mstx
        dyn_prof.init(DIR)
        dyn_prof.step()
        for odd in (None, 3, "\ud800", [], -1, 2**70):
            mstx.mark(odd, domain=odd)
            mstx.range_end(odd)
            mstx.range_push(odd, domain=odd)
            mstx.range_pop(odd)
        dyn_prof.step()
    """)
    assert {"None", "3", "[]"} < set(markers_of(job))


def test_markers_do_not_break_a_compiled_graph(job):
    job.save(start_step=1, active=2)
    job.run("""
        import torch
        from dyn_prof import mstx

        @mstx.annotate("inner")
        def inner(x):
            return x + 1

        @torch.compile(fullgraph=True, backend="eager", dynamic=False)
        def model(x):
            mstx.mark("mark")
            mstx.range_push("pushed")
            started = mstx.range_start("started")
            with mstx.annotate("block"):
                x = inner(x) * 2
            mstx.range_end(started)
            mstx.range_pop()
            return x

        dyn_prof.init(DIR)
        for size in range(1, 5):  # Each size compiles anew, so some do during the capture.
            with mstx.annotate("outside"):
                assert model(torch.ones(size)).tolist() == [4] * size
            dyn_prof.step()
    """)
    assert set(markers_of(job)) == {"step 1", "step 2", "outside"}
