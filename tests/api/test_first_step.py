"""What is saved before a job starts sees its first step."""

import json
import sys
import textwrap
from pathlib import Path

import pytest
from harness import ask, numbered, read_trace, steps_of

AUTOMATIC = {"DYN_PROF_DIR": "prof"}

MODEL = """
    import torch

    class Root(torch.nn.Module):
        def forward(self, x):
            return (-x.abs()).sqrt()

    model = torch.nn.Sequential(torch.nn.Linear(4, 4), Root(), torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    call = torch.nn.Module._wrapped_call_impl
"""

# The launcher and the loader's worker build all that a rank does, and both call modules.
LAUNCHER = """
    def collate(rows):
        return model[0](torch.stack(rows)).detach()

    def train(rank):
        rows = torch.ones(3, 4)
        for batch in torch.utils.data.DataLoader(rows, num_workers=1, collate_fn=collate,
                                                 multiprocessing_context="fork"):
            model(batch).sum().backward()
            optimizer.step()
        assert torch.nn.Module.__call__ is call

    if __name__ == "__main__":
        with torch.no_grad():
            model(torch.ones(4))
        torch.multiprocessing.start_processes(train, start_method="fork")
"""


def entries_of(receipt):
    [path] = [it for it in map(Path, receipt["files"]) if it.name == "dump.json"]
    return list(json.loads(path.read_text())["data"])


@pytest.mark.slow
def test_it_is_dumped_and_watched_under_run_and_only_the_rank_joins(job):
    job.save(task="dump", dump={"steps": [0]})
    (job.dir / "rules.json").write_text('{"watchpoints": ["tensor_overflow"]}')
    job.run(MODEL + LAUNCHER, env=AUTOMATIC)
    [receipt] = job.receipts()
    assert (receipt["outcome"], steps_of(receipt)) == ("done", [0])
    assert "Module.0.Linear.forward.0" in entries_of(receipt)
    first = ask("watch", "hits", job.dir, "--all", expect=None)["hits"][0]
    assert (first["step"], first["module"]) == (0, "1")
    assert job.logs().count(" joined ") == 1


@pytest.mark.parametrize(
    "asked",
    [
        {"task": "dump", "dump": {"steps": [0]}},
        {"task": "dump", "start_step": -1, "dump": {"steps": ["0-0"]}},
        {"task": "crosscheck", "start_step": "first"},
        {"start_step": "first"},
    ],
    ids=str,
)
def test_every_task_sees_it_after_init(job, asked):
    job.save(**asked)
    loop = """
    dyn_prof.init(DIR)
    for _ in range(2):
        model(torch.ones(4)).backward()
        dyn_prof.step()
    """
    job.run(MODEL + loop)
    [receipt] = job.receipts()
    assert (receipt["outcome"], steps_of(receipt)) == ("done", [0])
    assert receipt["events"] or receipt["checked"]


# A new interpreter, since those of `job.run` have imported torch.
def run_anew(job, code):
    code = "import dyn_prof, sys\ndyn_prof.init('prof')\n" + textwrap.dedent(code)
    return job.spawn(sys.executable, "-c", code).finish()


@pytest.mark.parametrize("task", ["dump", "profile"])
def test_init_may_come_before_torch(job, task):
    job.save(task=task, start_step="first")
    (job.dir / "rules.json").write_text('{"watchpoints": ["tensor_overflow"]}')
    loop = """
    assert "torch" not in sys.modules
    import torch
    for _ in range(2):
        torch.nn.Sequential(torch.nn.Threshold(1, torch.nan))(torch.zeros(1))
        dyn_prof.step()
    """
    assert "not seen" not in run_anew(job, loop)
    [receipt] = job.receipts()
    assert (receipt["outcome"], receipt["backend"], steps_of(receipt)) == ("done", "torch", [0])
    if task == "dump":
        assert "Module.0.Threshold.forward.0" in entries_of(receipt)
    else:
        assert "aten::threshold" in {it["name"] for it in read_trace(receipt)["traceEvents"]}
    assert ask("watch", "hits", job.dir, "--all", expect=None)["hits"][0]["step"] == 0


def test_torch_may_never_come(job):
    job.save(task="dump", start_step="first")
    run_anew(job, "dyn_prof.step()")
    job.save(start_step="first")
    run_anew(job, "dyn_prof.mstx.mark('iteration 0'), dyn_prof.step()")
    dump, profile = sorted(job.receipts(), key=lambda it: it["task"])
    assert (dump["outcome"], "has not imported torch" in dump["reason"]) == ("failed", True)
    assert numbered(read_trace(profile), "iteration ") == steps_of(profile) == [0]


def test_it_has_the_checkpoints_number_if_that_is_set_after_init(job):
    job.save(task="dump", start_step="first")
    loop = """
    dyn_prof.init(DIR)
    dyn_prof.set_state({"cur_step": 100})
    for _ in range(2):
        model(torch.ones(4))
        dyn_prof.step()
    """
    job.run(MODEL + loop)
    [receipt] = job.receipts()
    dumps = [it for it in map(Path, receipt["files"]) if it.name == "dump.json"]
    assert [it.parent.parent.name for it in dumps if "Linear" in it.read_text()] == ["step100"]


def test_its_loss_scale_is_known_though_the_scaler_was_named_first(job):
    job.save()
    (job.dir / "rules.json").write_text('{"watchpoints": ["gradient_exploding"]}')
    loop = """
    import torch
    model, scaler = torch.nn.Linear(4, 1), torch.amp.GradScaler("cpu", init_scale=2**20)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with torch.autocast("cpu", torch.float16):
        scaler.scale(model(torch.ones(4)).float().sum()).backward()
    scaler.step(optimizer)
    assert model.weight.grad.isinf().all() and dyn_prof.hits() == []
    """
    job.run(loop, env=AUTOMATIC)
    assert " in step 0" in job.logs()


def test_it_may_be_one_compiled_function(job):
    job.save(start_step="first")
    loop = """
    graphs = []
    loss = torch.compile(lambda x: model(x).sum(), fullgraph=True,
                         backend=lambda graph, _: graphs.append(graph) or graph)
    for iteration in range(3):
        loss(torch.ones(4)).backward()
        dyn_prof.mstx.mark(f"iteration {iteration}")
        optimizer.step()
    assert len(graphs) == 1
    """
    job.run(MODEL + loop, env=AUTOMATIC)
    [receipt] = job.receipts()
    assert numbered(read_trace(receipt), "iteration ") == steps_of(receipt) == [0]


def test_it_is_the_first_call_of_the_function_that_steps(job):
    job.save(task="dump", dump={"steps": [0]})
    serve = "    def handle():\n        model(torch.ones(4))\n    handle(), handle()\n"
    (job.workdir / "serve.py").write_text(textwrap.dedent(MODEL + serve))
    env = AUTOMATIC | {"DYN_PROF_STEP_ON": "serve:handle"}
    job.spawn(sys.executable, "serve.py", env=env).finish()
    assert "Module.2.Linear.forward.0" in entries_of(*job.receipts())
