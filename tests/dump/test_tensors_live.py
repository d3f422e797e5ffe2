"""Dumps and operator checks of jobs that are already running."""

import json
import signal
from pathlib import Path

from dumps import entries_of, file_of, root_of
from harness import ask, command, wait_for


def test_a_ddp_job_is_dumped_in_each_way_and_checked_and_stays_bit_identical(job):
    ranks = job.ddp()

    receipts = ask("dump", job.dir, "--level", "mix", "--active", 2)["receipts"]
    assert [(it["rank"], it["outcome"], it["lockstep"]) for it in receipts] == [
        (0, "done", True),
        (1, "done", True),
    ]
    assert receipts[0]["first_step"] == receipts[1]["first_step"] == receipts[1]["last_step"] - 1
    entries = entries_of(receipts[1], 1)
    assert "Module.head.Linear.backward.0" in entries
    assert "collective" in entries["Distributed.allreduce_.0.backward"]["input"][0][0]["note"]
    assert ask("compare", root_of(receipts[0]))["first_difference"] is None

    job.save(task="dump", start_step=-1, is_rank=True, rank_list=[1], dump={"list": ["head"]})
    assert len(entries_of(job.receipts(3)[-1])) == 3

    config = job.workdir / "config.json"
    theirs = {"task": "tensor", "dump_path": "out", "rank": [0], "step": [], "level": "L0"}
    config.write_text(json.dumps(theirs | {"tensor": {"list": ["Embed"], "data_mode": ["all"]}}))
    ask("dump", job.dir, "--config", config, "--no-wait")
    wait_for(lambda: len(list(job.workdir.glob("out/*/step*/rank0/dump.json"))) >= 3)
    ask("cancel", job.dir)
    receipt = job.receipts(4)[-1]
    assert (receipt["outcome"], file_of(receipt)["task"]) == ("cancelled", "tensor")
    assert (Path(receipt["files"][3]) / "Module.embed.Embedding.forward.0.output.0.pt").exists()

    checks = ask("crosscheck", job.dir, "--active", 2)["receipts"]
    assert [(it["checked"] > 100, it["mismatches"]) for it in checks] == [(True, [])] * 2
    assert checks[0]["skipped_reasons"]["it is a collective"]

    for rank in ranks:
        assert "identical: True, residue: []" in rank.finish()


def test_named_steps_are_picked_and_a_step_that_dies_leaves_what_it_recorded(job):
    job.save(task="dump", start_step=1, dump={"steps": [2, "4-9"]})
    process = job.script("""
        import multiprocessing, torch
        from nets import Training, residue
        dyn_prof.init(DIR)
        training = Training()
        for step in range(5):
            training.step()
            assert bool(residue(training.net)) == (step in (2, 4))
            dyn_prof.step()
        worker = multiprocessing.get_context("fork").Process(
            target=lambda: os._exit(len(residue(training.net))))
        worker.start(), worker.join()
        assert worker.exitcode == 0
        training.net.head.forward = lambda x: 1 / 0
        training.step()
    """)
    assert "ZeroDivisionError" in process.finish(expect=1)

    (receipt,) = job.receipts(1)
    assert sorted(it.name for it in root_of(receipt).glob("step*")) == ["step2", "step4", "step5"]
    assert [file_of(receipt, index=it)["complete"] for it in range(3)] == [True, True, False]
    name, last = list(entries_of(receipt, 2).items())[-1]
    assert (name, last["output"]) == ("Module.head.Linear.forward.0", [None])
    assert receipt["outcome"] == "truncated"


def test_a_killed_job_leaves_a_journal_that_compare_reads(job):
    process = job.script("""
        import torch
        from nets import Training
        training = Training()
        torch.nn.init.constant_(training.net.blocks[1].up.bias, float("nan"))
        training.net.head.forward = lambda x: sys.stdin.read()
        with dyn_prof.dump(DIR):
            training.step()
    """)

    def journal():
        return "".join(it.read_text() for it in job.dir.glob("*/step0/rank0/dump.partial.jsonl"))

    wait_for(lambda: "Module.stats.BatchNorm1d.forward.0" in journal())
    process.send_signal(signal.SIGKILL)
    process.wait()
    found = ask("compare", job.dir, expect=1)["first_difference"]
    assert found["entry"] == "Module.blocks.1.up.Linear.forward.0"


def test_a_job_without_torch_says_why_it_has_no_dump(job):
    job.loop()
    (receipt,) = ask("dump", job.dir, expect=1)["receipts"]
    assert "has not imported torch" in receipt["reason"]


def test_a_mismatch_makes_the_command_exit_with_1(job):
    job.script("""
        import faulty, loop
        dyn_prof.init(DIR)
        while loop.input_is_open(0.01):
            faulty.step()
            dyn_prof.step()
    """)
    job.wait_until_stepping(1)
    done = command("crosscheck", job.dir)
    assert done.returncode == 1
    assert "faulty.double.default in the forward pass of 1, step" in done.stdout
    assert ask("crosscheck", job.dir, "--deny", "faulty")["receipts"][0]["mismatches"] == []
