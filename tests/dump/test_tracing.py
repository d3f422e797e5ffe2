"""A job that traces its model gets the graph that it would get if nobody were looking."""

import pytest


@pytest.mark.slow
def test_each_tracer_makes_the_same_graph_under_each_observer(job):
    job.run("""
        import torch
        from observers import OBSERVERS
        from tracers import TRACERS, graph_by

        dyn_prof.init(DIR)
        finders = list(sys.meta_path)
        with OBSERVERS["watch"]():
            assert "torch._dynamo" not in sys.modules
            first = graph_by("strict export")
        assert not [it for it in sys.meta_path if "dyn_prof" in repr(it) and it not in finders]
        assert first == graph_by("strict export")

        for tracer in TRACERS:
            expected = graph_by(tracer)
            for name, observing in OBSERVERS.items():
                # An older torch has no operators looked at once it has compiled something.
                torch._dynamo.reset()
                with observing():
                    assert graph_by(tracer) == expected, (tracer, name)
        assert "dyn_prof" not in torch._dynamo.convert_frame._compile.__code__.co_filename
    """)


def test_a_receipt_tells_of_calls_that_were_left_out_for_a_tracer(job):
    job.run("""
        import json, torch
        from dyn_prof._torch.version import release
        from tracers import graph_by

        dyn_prof.init(DIR)
        with dyn_prof.dump(level="L1") as dump:
            graph_by("make_fx")
        is_told = "a model that the job traced" in json.dumps(dump.receipt["warnings"])
        assert is_told == (release() < (2, 6)), dump.receipt
    """)
