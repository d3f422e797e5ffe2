"""The examples, run as the docs say."""

import re

import pytest
from harness import COMMAND


@pytest.mark.slow
def test_the_demo_profiles_both_ranks_and_explains_its_slow_step(job):
    output = job.spawn(COMMAND, "demo", job.workdir / "demo").finish()
    traces = list(job.workdir.glob("demo/prof/captures/*/*.pt.trace.json"))
    assert len(traces) == 4
    assert all(str(trace) in output for trace in traces)
    assert "Summary of 2 traces" in output
    assert re.search(r"Step 40 took .* Rank 1 .* in fetch_batch", output), output
    assert "fetch_batch" in (job.workdir / "demo" / "run.html").read_text()
    assert "name a new folder" in job.spawn(COMMAND, "demo", job.workdir / "demo").finish(2)
