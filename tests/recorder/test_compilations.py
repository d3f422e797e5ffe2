"""Which function was compiled in which step, and why."""

import json

from harness import ask
from histories import findings_of, only_rank


def compilations_in(job):
    events = [it for it in only_rank(job)["events"] if it["kind"] == "compilation"]
    return [(it["first_step"], it["name"], it["reason"]) for it in events]


def test_torch_gives_a_function_and_a_reason_but_no_value_or_source(job):
    code = """
        import torch

        def backend(graph, inputs):
            time.sleep(3 if dyn_prof.status()["step"] == 40 else 0)
            return graph

        @torch.compile(backend=backend)
        def scale(x, token):
            return x * len(token)  # a private comment

        scale(torch.ones(2), "a secret value")
        dyn_prof.init(DIR)
        for step in range(80):
            if step == 60:
                torch._dynamo.reset()
            scale(torch.ones(2 if step < 40 else 3), "a secret value" if step < 20 else "another")
            time.sleep(0.005)
            dyn_prof.step()
    """
    job.run(code)
    assert compilations_in(job) == [
        (20, "scale", "the value of token changed"),
        (40, "scale", "the shape of x changed"),
        (60, "scale", None),
    ]
    texts = [it["text"] for it in findings_of(job, "slow_step")]
    assert any("compiling scale again, because the shape of x changed" in it for it in texts), texts

    # The files are compressed, so what they hold is looked at too.
    kept = [it.read_bytes() for it in job.dir.rglob("*") if it.is_file()]
    kept += [json.dumps(ask(it, job.dir, expect=None)).encode() for it in ("history", "explain")]
    for text in (b"secret value", b"private comment", b"len(token)"):
        assert not any(text in it for it in kept)


def test_jax_gives_a_function(job):
    code = """
        import jax, numpy

        @jax.jit
        def double(x):
            return x * 2

        dyn_prof.init(DIR)
        for size in (2, 2, 3, 3):
            double(numpy.ones(size)).block_until_ready()
            dyn_prof.step()
    """
    job.run(code)
    reason = "it has new shapes, types or static arguments, or was defined anew"
    assert compilations_in(job) == [(0, "double", None), (2, "double", reason)]
