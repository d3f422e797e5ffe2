"""Whom the receipt of a `slow_step` trigger names."""

import pytest
from harness import JOBS

# A busy machine neither makes three steps in a row this slow, nor the usual one 75 ms.
TRIGGER = {"slow_step": {"factor": 20, "count": 3}}


def fired(job, env, **rules):
    job.save_rules(triggers=[TRIGGER], **rules)
    job.ddp(JOBS / "late.py", env=env)
    first, second = job.receipts(2)
    assert first["trigger"] == second["trigger"]
    return first["trigger"]


@pytest.mark.parametrize(
    ("late", "env"), [(1, {}), (0, {"AFTER": "1"})], ids=["in the same steps", "a step earlier"]
)
def test_the_rank_that_the_other_waited_for_is_named(job, late, env):
    cause = fired(job, {"LATE": str(late)} | env)
    assert (cause["rank"], cause["step"], len(cause["step_ms"])) == (late, 42, 23)
    assert min(cause["step_ms"][-3:]) >= 1500


def test_without_evidence_it_fires_and_names_nobody(job):
    cause = fired(job, {"LATE": "1"}, recorder="off")
    assert (cause["rank"], cause["step"]) == (None, 42)
