"""Watchpoints that are set from outside, on jobs that are already running."""

import json

import pytest
from harness import COMMAND, JOBS, ask, wait_for

# Once the file `plant` exists, rank 1 spoils its first linear layer in the next tenth step.
POISONED = f"""
import pathlib, runpy, sys
sys.path.insert(0, {str(JOBS)!r})
import dyn_prof, nets, os

first_layer = {{}}

def poison(layer, x, forward=nets.torch.nn.Linear.forward):
    y, step, flag = forward(layer, x), dyn_prof.status()["step"], pathlib.Path("plant")
    is_first = first_layer.setdefault("up", layer) is layer
    if is_first and os.environ["RANK"] == "1" and step % 10 == 0 and flag.exists():
        flag.rename(f"planted{{step}}")
        y = y * float("nan")
    return y

nets.torch.nn.Linear.forward = poison
runpy.run_module("ddp", run_name="__main__")
"""


@pytest.mark.slow
def test_a_nan_planted_in_one_layer_step_and_rank_is_reported_as_that_and_can_be_looked_at(job):
    script = job.workdir / "poisoned.py"
    script.write_text(POISONED)
    ranks = job.ddp(script)

    def watch(verb, *flags, expect=0):
        return ask("watch", verb, job.dir, *flags, expect=expect)

    (added,) = watch("add", "--condition", "tensor_overflow", "--on-hit", "pause")["added"]
    wait_for(lambda: watch("list")["watchpoints"][0]["steps"])
    follower = job.spawn(COMMAND, "watch", "hits", job.dir, "--follow")
    assert "not paused" in watch("recheck", expect=1)["error"]
    (job.workdir / "plant").touch()

    wait_for(lambda: job.ranks()[1]["status"] == "PAUSED")
    step = int(next(job.workdir.glob("planted*")).name.removeprefix("planted"))
    assert job.ranks()[1]["step"] == step
    watch("remove", added)
    watch("add", "--condition", "tensor_overflow")
    watch("add", "--condition", "weight_overflow")
    # The weights are still whole: the optimizer has not run.
    assert [it["name"] for it in watch("recheck")["hits"]] == ["blocks.0.up.output.0"]
    watch("remove", "weight_overflow")

    ask("resume", job.dir)
    wait_for(lambda: min(rank["step"] for rank in job.ranks()) > step + 5)
    assert watch("remove", "--all")["watchpoints"] == []
    ask("pause", job.dir)
    ask("resume", job.dir)
    assert all("residue: []" in rank.finish() for rank in ranks)

    answer = watch("hits")
    (hit,) = [it for it in answer["hits"] if it["watchpoint"] == added]
    assert (hit["step"], hit["rank"], hit["module"]) == (step, 1, "blocks.0.up")
    assert (hit["name"], hit["actual"]) == ("blocks.0.up.output.0", 4 * 5 * 16)
    assert "nets.py" in hit["stack"][0]
    # Rank 0 only ever sees what that did to its weights, and rank 1 the rest of that step.
    assert {(it["step"], it["rank"]) for it in answer["hits"]} == {(step, 1)}
    assert answer["inherited"] > 0
    assert f"step {step}, rank 1: tensor_overflow in blocks.0.up.output.0" in follower.finish()


def test_rules_hold_from_step_0_are_edited_live_and_a_hit_can_terminate(job):
    def save(*watchpoints):
        job.dir.mkdir(mode=0o700, exist_ok=True)
        (job.dir / "rules.json").write_text(json.dumps({"watchpoints": watchpoints}))

    save({"condition": "weight_initialization", "params": {"max_gt": 0}, "match": "weight"})
    (process,) = job.loop("--torch")
    (hit,) = wait_for(lambda: ask("watch", "hits", job.dir)["hits"])
    assert (hit["step"], hit["name"]) == (0, "weight")

    save({"condition": "tensor_too_large", "params": {"abs_mean_gt": -1}, "on_hit": "terminate"})
    assert process.wait(90) == 0
    assert ask("watch", "hits", job.dir)["hits"][-1]["action"] == "terminate"


def test_bad_watchpoints_are_refused_with_the_remedy(job):
    job.loop()
    for flags, remedy in [
        ((), "--recommended"),
        (("--condition", "nan"), "tensor_overflow"),
        (("--condition", "tensor_too_large", "--param", "max_gt=big"), "a finite number"),
        (("--recommended", "--on-hit", "stop"), "log, pause, dump, terminate"),
    ]:
        assert remedy in ask("watch", "add", job.dir, *flags, expect=2)["error"]
    assert "watch list" in ask("watch", "remove", job.dir, "w000000", expect=2)["error"]
    ask("watch", "add", job.dir, "--condition", "tensor_overflow")
    wait_for(lambda: "not imported torch" in "".join(ask("watch", "list", job.dir)["warnings"]))
