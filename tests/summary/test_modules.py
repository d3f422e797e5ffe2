"""Profiles by module and by line, on real jobs."""

import sys

import pytest
from harness import JOBS, Job, ask, command

SETUP = """
    import torch
    from inside import *
    from harness import command, steps_of
    from torch import nn

    def summary_of(train, **request):
        receipt = capture(train, **{"with_modules": True} | request)
        assert (receipt["outcome"], receipt["warnings"]) == ("done", []), receipt
        [rank] = ask("summary", receipt["files"][0])["ranks"]
        return rank, {it["name"]: it for it in rank["modules"]}

    dyn_prof.init(DIR)
"""


@pytest.mark.slow
class TestAHuggingFaceModel:
    @pytest.fixture(scope="class")
    @staticmethod
    def gpt(tmp_path_factory):
        job = Job(tmp_path_factory.mktemp("gpt"))
        (job.workdir / "fault").touch()
        job.spawn(sys.executable, JOBS / "gpt_with_faults.py")
        try:
            job.wait_until_stepping(1)
            yield job
        finally:
            job.close()

    @staticmethod
    def capture(job, fault, steps=5):
        (job.workdir / "fault").write_text(fault)
        done = command("profile", job.dir, "--with-modules", "--warmup", 1, "--active", steps)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout, job.dir / "captures" / done.stdout.split()[1].rstrip(":")

    @pytest.fixture(scope="class")
    @staticmethod
    def healthy(gpt):
        return TestAHuggingFaceModel.capture(gpt, "none", steps=9)

    def test_modules_add_up_to_the_operators_and_none_is_called_slow(self, healthy):
        text, traces = healthy
        summary = ask("summary", traces)
        [rank] = summary["ranks"]
        model = rank["modules"][0]
        assert (model["name"], model["class"], model["calls"]) == ("", "GPT2LMHeadModel", 9)
        operators = sum(it["self_us"] for it in rank["ops"])
        assert model["operator_us"] + rank["outside_modules_us"] == pytest.approx(
            operators, rel=0.02
        )
        # All of the backward pass is some module's, but for the nodes that start it.
        nodes = sum(it["total_us"] for it in rank["ops"] if "evaluate_function" in it["name"])
        assert model["backward_us"] == pytest.approx(nodes, rel=0.02)
        assert not {"slow_module", "slow_line"} & {it["kind"] for it in summary["finding_details"]}
        assert "(GPT2Block)" in text

    @pytest.mark.parametrize(
        ("fault", "said", "function"),
        [
            ("forward", "Slow module: the forward pass of transformer.h.2.mlp ", "multiply"),
            ("backward", "Slow module: the backward pass of transformer.h.1.ln_2 ", "backward"),
            ("line", "Slow line: ", "spin"),
        ],
    )
    def test_a_planted_fault_is_the_first_finding_and_fails_the_gate(
        self, gpt, healthy, fault, said, function
    ):
        text, traces = self.capture(gpt, fault)
        summary = ask("summary", traces)
        assert summary["findings"][0].startswith(said)
        assert summary["findings"][0] in text
        assert summary["finding_details"][0]["evidence"]["frames"][0]["function"].endswith(function)

        gated = ask("summary", traces, "--baseline", healthy[1], "--fail-above", "5%", expect=1)
        assert gated["finding_details"][0]["kind"] == "slowdown"
        assert f"{function} (gpt_with_faults.py:" in gated["findings"][0]
        ask("summary", healthy[1], "--baseline", traces, "--fail-above", "5%")


def test_flops_are_those_that_torch_counts(job):
    code = """
    from torch.utils.flop_counter import FlopCounterMode

    model = nn.Sequential(
        nn.Conv2d(4, 6, (3, 5), stride=2, padding=1, dilation=(1, 2)),
        nn.ConvTranspose2d(6, 3, 2, stride=2),
        nn.Flatten(),
        nn.LazyLinear(7),
    )
    train = lambda: model(torch.ones(2, 4, 16, 20)).sum().backward()
    train()
    with FlopCounterMode(display=False) as counter:
        train()

    rank, modules = summary_of(train, with_flops=True)
    counts = counter.get_flop_counts()["Global"]
    counted = {str(op).replace(".", "::"): flops for op, flops in counts.items()}
    assert {it["name"]: it["flops"] for it in rank["ops"] if it["flops"]} == counted
    assert modules[""]["flops"] == counter.get_total_flops()
    assert "FLOP/s" in command("summary", rank["file"]).stdout

    query = torch.ones(2, 3, 8, 16, requires_grad=True)
    attend = nn.functional.scaled_dot_product_attention
    rank, _ = summary_of(lambda: attend(query, query, query).sum().backward(), with_flops=True)
    product = 2 * 2 * 3 * 8 * 8 * 16
    assert sorted(it["flops"] for it in rank["ops"] if it["flops"]) == [2 * product, 5 * product]
    """
    job.run(SETUP + code)


def test_compiled_code_is_one_module_and_a_second_model_has_its_own_tree(job):
    code = """
    class Critic(nn.Sequential):
        pass

    inner = torch.compile(nn.Sequential(nn.Linear(4, 4), nn.Tanh()), backend="aot_eager")
    model, critic, loss = nn.Sequential(inner), Critic(nn.Linear(4, 1)), nn.L1Loss()
    squash = torch.compile(lambda x: x.sin().cos(), backend="aot_eager")
    train = lambda: loss(squash(critic(model(torch.ones(4)))), torch.ones(1)).backward()
    train()

    with torch._dynamo.config.patch(error_on_recompile=True):
        _, modules = summary_of(train)
        train()
    [region] = [it for it in modules if it.startswith("Torch-Compiled Region")]
    parents = dict.fromkeys(["", "Critic", "L1Loss", region]) | {"0": "", "Critic.0": "Critic"}
    assert {name: it["parent"] for name, it in modules.items()} == parents
    assert all(it["forward_us"] > 0 and it["backward_us"] > 0 for it in modules.values())
    assert not nn.modules.module._global_forward_hooks
    """
    job.run(SETUP + code)


def test_kernels_go_to_the_module_that_launched_them(job, gpu_env):
    code = """
    class Launcher(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x + fake_gpu.launch("ahead"))
        backward = staticmethod(lambda _, x: x + fake_gpu.launch("back"))

    class Layer(nn.Module):
        forward = staticmethod(Launcher.apply)

    model = nn.Sequential(nn.Linear(2, 2), Layer())
    rank, modules = summary_of(lambda: model(torch.ones(2)).sum().backward())
    kernels = {it["name"]: it["total_us"] for it in rank["kernels"]}
    times = {name: [it["forward_us"], it["backward_us"]] for name, it in modules.items()}
    assert times["1"] == times[""] == [kernels["ahead"], kernels["back"]], times
    assert times["0"] == [0, 0] and kernels["back"] > 0
    """
    job.run("    import fake_gpu" + SETUP + code, env=gpu_env)


def test_our_ranges_nest_wherever_a_step_ends(job):
    code = """
    class Stepping(nn.Module):
        def forward(self, x):
            dyn_prof.mstx.range_end(crossing)
            with dyn_prof.mstx.annotate("nested"):
                x = x + 1
            dyn_prof.step()
            return x * 2

    model = nn.Sequential(nn.Linear(2, 2), Stepping())
    begin(with_modules=True, with_stack=True, active=4)
    for _ in range(5):
        crossing = dyn_prof.mstx.range_start("crossing")
        model(torch.ones(2))
    receipt = settle()

    spans = [
        (it["tid"], round(it["ts"] * 1e3), -round(it["dur"] * 1e3), it["name"])
        for it in events_in(receipt, ph="X", pid=os.getpid())
    ]
    assert sum(it[3] == "nn.Module: 1 (Stepping, 0 parameters)" for it in spans) == 4
    assert steps_of(receipt) == [0, 1, 2, 3]
    open_ends = {}
    for thread, start, minus_length, name in sorted(spans):
        ends = open_ends.setdefault(thread, [])
        while ends and ends[-1] <= start:
            ends.pop()
        assert not ends or start - minus_length <= ends[-1], name
        ends.append(start - minus_length)
    """
    job.run(SETUP + code)
