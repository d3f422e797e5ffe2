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
