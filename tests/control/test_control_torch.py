"""Pauses in real DDP jobs: at boundaries and at modules, on one host and on two."""

from harness import ask, command, wait_for

# Rank 1 holds itself once in a backward pass, as a watchpoint does, when the file `hit` appears.
HELD_WITHIN = """
import datetime, os, sys, threading, time
import dyn_prof, torch, torch.distributed as dist
from dyn_prof._torch import pause
from group import leave
from nets import Training, residue

def serve():
    for line in sys.stdin:
        print(eval(line), flush=True)

def on_gradient(grad):
    if dist.get_rank() == 1 and os.path.exists("hit"):
        os.remove("hit")
        pause.hold("a test", "head", {"head.output.0": grad})

dist.init_process_group("gloo")
dyn_prof.init(os.environ["DIR"])
training = Training(wrap=torch.nn.parallel.DistributedDataParallel)
training.net.head.register_forward_hook(lambda _, __, out: out.register_hook(on_gradient) and None)
threading.Thread(target=serve, daemon=True).start()
try:
    while True:
        training.step()
        time.sleep(0.005)
        dyn_prof.step()
finally:
    step = torch.tensor(dyn_prof.status()["step"])
    dist.all_reduce(step, dist.ReduceOp.MAX)
    print("saved", int(step) == dyn_prof.status()["step"], residue(training.net), flush=True)
    leave(sys.exc_info()[1].code)
"""

# Twice, rank 1 makes a NaN in a forward pass, and the job reports on its weights when it is ended.
ENDED_BY_HITS = """
import os, time
import dyn_prof, torch, torch.distributed as dist
from group import leave
from nets import Training

def poison(x):
    is_due = dist.get_rank() == 1 and os.path.exists(action)
    if is_due:
        os.remove(action)
    return torch.relu(x) * (float("nan") if is_due else 1)

dist.init_process_group("gloo")
dyn_prof.init(os.environ["DIR"])
training = Training(wrap=torch.nn.parallel.DistributedDataParallel, seed=dist.get_rank())
training.net.blocks[1].act.forward = poison
for action in ("terminate", "pause"):
    watchpoints = dyn_prof.watch("tensor_overflow", on_hit=action)
    try:
        while True:
            training.step()
            # Uneven, for the reason that jobs/host.py gives.
            time.sleep(0.005 if dyn_prof.status()["step"] % 4 else 0.2)
            dyn_prof.step()
    except SystemExit:
        weights = torch.nn.utils.parameters_to_vector(training.net.parameters()).detach()
        both = [torch.empty_like(weights) for _ in range(2)]
        dist.all_gather(both, weights)
        print(action, "finite:", bool(weights.isfinite().all()), "same:", torch.equal(*both))
    dyn_prof.unwatch(watchpoints)
leave()
"""


def places(answer):
    """The distinct steps and modules at which ranks are held."""
    held = [rank for rank in answer["ranks"] if rank["status"] == "PAUSED"]
    return [(rank["step"], rank["pause"]["module"]) for rank in held]


def test_stepping_leaves_the_weights_as_they_would_have_been(job):
    ranks = job.ddp()
    first = places(ask("pause", job.dir))
    step = first[0][0]
    assert first == [(step, None)] * 2

    def resume(*flags, expect=0):
        one, other = places(ask("resume", job.dir, *flags, expect=expect))
        assert one == other
        return one[0] - step, one[1]

    assert [resume("--steps", 1) for _ in range(3)] == [(1, None), (2, None), (3, None)]
    assert resume("--next") == (3, "embed")
    assert resume("--next") == (3, "blocks.0.norm")
    assert resume("--to", "blocks.1") == (3, "blocks.1")
    assert resume("--to", "ReLU") == (4, "blocks.0.act")
    assert resume("--steps", 2) == (6, None)
    assert resume("--to", "nowhere", expect=1) == (7, None)
    assert "no module that matches nowhere" in job.ranks()[0]["pause"]["why"]
    assert resume("--to", "blocks.*.down") == (7, "blocks.0.down")

    ask("resume", job.dir)
    wait_for(lambda: all(rank["step"] > step + 10 for rank in job.ranks()))
    ranks[0].stdin.close()
    for rank in ranks:
        assert "identical: True, residue: []" in rank.finish()


def start_on_two_hosts(hosts, script=HELD_WITHIN):
    """One rank in each directory, so that only the store of rank 0 joins them."""
    group = hosts[0].process_group(2)
    group["DYN_PROF_SECRET"] = "a secret that only the job and its owner know"
    ranks = [host.script(script, group | {"RANK": str(rank)}) for rank, host in enumerate(hosts)]
    for host in hosts:
        host.wait_until_stepping(2)
    return ranks


def test_across_hosts_a_held_rank_strands_nobody_and_terminate_runs_finally_blocks(job, new_job):
    far = new_job()
    ranks = start_on_two_hosts([job, far])

    def evaluate(code, expected):
        ranks[1].stdin.write(f"{code}\n".encode())
        ranks[1].stdin.flush()
        wait_for(lambda: expected in ranks[1].output, expected)

    first = places(ask("pause", job.dir))
    step = first[0][0]
    assert first == [(step, None)] * 2
    ask("resume", job.dir, "--to", "head")
    evaluate("sorted(pause.activations())", "['head.input.0', 'head.output.0']")

    far.workdir.joinpath("hit").touch()
    assert places(ask("resume", job.dir, "--steps", 1000)) == [(step, "head")]
    assert places(ask("resume", job.dir, "--steps", 2)) == [(step + 2, None)] * 2
    evaluate("pause.activations(), residue(training.net)", "({}, [])")

    # Only the rank that is held is told of a short timeout, so a slow machine fails no collective.
    ask("pause", job.dir, "--timeout", "1h")
    short = "dist.group.WORLD._get_backend(torch.device('cpu')).options"
    evaluate(f"setattr({short}, '_timeout', datetime.timedelta(seconds=2)) or 'set'", "set\n")
    far.workdir.joinpath("hit").touch()
    ask("resume", job.dir, "--steps", 20, expect=None)
    far.wait_for_log("in a collective, which times out after 2s")
    evaluate(f"setattr({short}, '_timeout', datetime.timedelta(hours=1)) or 'reset'", "reset\n")
    wait_for(lambda: all(rank["step"] > step + 30 for rank in job.ranks()))

    ask("terminate", job.dir, "--yes")
    for rank in ranks:
        assert "saved True []" in rank.finish(0)


def test_a_job_that_is_ended_after_a_hit_applies_no_nan_on_any_host(job, new_job):
    far = new_job()
    ranks = start_on_two_hosts([job, far], ENDED_BY_HITS)
    far.workdir.joinpath("terminate").touch()
    wait_for(lambda: all("terminate finite:" in rank.output for rank in ranks))
    ended_at = far.ranks()[1]["step"]
    wait_for(lambda: all(rank["step"] > ended_at + 1 for rank in job.ranks()))

    far.workdir.joinpath("pause").touch()
    ((step, _),) = wait_for(lambda: places(job.status()))
    said = command("terminate", job.dir, "--yes").stdout
    assert f"terminated: the optimizer's update is skipped from step {step} on" in said
    assert "may have applied" not in said
    for rank in ranks:
        output = rank.finish(0)
        assert "terminate finite: True same: True" in output
        assert "pause finite: True same: True" in output
