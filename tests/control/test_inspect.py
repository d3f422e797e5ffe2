"""`dyn-prof inspect`, on running PyTorch jobs."""

import os

import pytest
from harness import JOBS, Job, ask, command, strict_json, wait_for


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("inspect") / "job")
    try:
        job.loop(script=JOBS / "inspected.py")
        yield job
    finally:
        job.close()


def inspect(job, *arguments):
    done = command("inspect", job.dir, *arguments, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    [rank] = strict_json(done.stdout.encode())["ranks"]
    return rank


def refusal(job, *arguments, expect=1):
    return ask("inspect", job.dir, *arguments, expect=expect)["error"]


def run_in(job, line):
    process = job.processes[0]
    before = process.output.count("ran ")
    os.write(process.stdin.fileno(), f"{line}\n".encode())
    wait_for(lambda: process.output.count("ran ") > before or process.poll() is not None)
    assert process.poll() is None, process.output


def test_the_trained_model_has_no_prefix_and_no_code_of_the_job_is_run(known):
    classes = {it["path"]: it["class"] for it in inspect(known)["modules"]}
    assert (classes[""], classes["blocks.1.up"]) == ("Net", "Linear")
    tops = {path for path in classes if path[:1].isupper() and "." not in path}
    assert tops == {"Net", "Linear", "EMA"}
    assert inspect(known, "head.weight.grad")["tensor"]["stats"]["norm"] > 0
    assert "touched" not in known.processes[0].output


def test_a_modules_path_lists_what_is_under_it(known):
    listing = inspect(known, "blocks.0.up")
    assert listing["modules"] == [{"path": "blocks.0.up", "class": "Linear"}]
    assert [(it["name"], it["kind"], it["shape"], it["bytes"]) for it in listing["tensors"]] == [
        ("blocks.0.up.weight", "parameter", [16, 8], 512),
        ("blocks.0.up.weight.grad", "gradient", [16, 8], 512),
        ("blocks.0.up.bias", "parameter", [16], 64),
        ("blocks.0.up.bias.grad", "gradient", [16], 64),
    ]
    text = command("inspect", known.dir, "stats").stdout
    assert ["stats.running_mean", "buffer", "float32", "[5]", "20", "B"] in map(
        str.split, text.split("\n")
    )


def test_a_tensor_has_every_count_and_its_json_is_strict(known):
    tensor = inspect(known, "odd", "--slice", ":")["tensor"]
    assert (tensor["dtype"], tensor["shape"], tensor["bytes"]) == ("torch.bfloat16", [6], 12)
    stats = tensor["stats"]
    assert (stats["count"], stats["min"], stats["max"], stats["norm"]) == (6, -2, 1.5, 2.5)
    assert [count for key, count in stats.items() if key.endswith("_count")] == [1] * 6
    assert sum(tensor["histogram"]["counts"]) == 3
    assert tensor["slice"]["values"] == [-2, 0, 1.5, "NaN", "Infinity", "-Infinity"]


def test_a_slice_follows_the_strides_up_to_its_limit(known):
    text = command("inspect", known.dir, "grid", "--slice", "-2:,1:3").stdout
    assert text.splitlines()[-2:] == ["[798, 1]  1598  2398", "[799, 1]  1599  2399"]
    most = inspect(known, "grid", "--slice", ":200")["tensor"]["slice"]
    assert most["values"] == [row + 800 * column for row in range(200) for column in range(500)]
    assert "at most 100000" in refusal(known, "grid", "--slice", ":201")


@pytest.mark.parametrize("name", ["grid.pt", "grid.safetensors"])
def test_a_saved_tensor_is_whole_and_replaces_nothing(known, name):
    path = known.workdir / name
    assert inspect(known, "grid", "--save", path)["file"] == str(path)
    if name.endswith(".pt"):
        run_in(known, f"assert torch.load({name!r}, weights_only=True).equal(net.grid)")
    else:
        load = f"__import__('safetensors.torch').torch.load_file({name!r})['tensor']"
        run_in(known, f"assert {load}.equal(net.grid)")
    saved = path.read_bytes()
    assert "exists" in refusal(known, "odd", "--save", path, expect=2)
    assert path.read_bytes() == saved
    assert list((known.dir / "replies").iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "status", "advice"),
    [
        (["blocks.0.up.wieght"], 1, "did you mean blocks.0.up.weight?"),
        (["head.weight.data"], 1, "there is no tensor or module"),
        (["head.output.0"], 1, "resume --to"),
        (["embed.weight.grad"], 1, "does not require a gradient"),
        (["absent"], 1, "cannot be seen: meta"),
        (["head", "--slice", "0"], 1, "is no tensor"),
        (["odd", "--slice", "6"], 1, "within the shape [6]"),
        (["odd", "--rank", "0,3"], 1, "rank 3: is not live"),
        (["odd", "--slice", "0:4:2"], 2, "START:END"),
        (["odd", "--save", "odd.npy"], 2, ".safetensors or .pt"),
        (["--slice", "0"], 2, "NAME"),
    ],
)
def test_a_refusal_names_the_remedy(known, arguments, status, advice):
    assert advice in refusal(known, *arguments, expect=status)


def test_a_cleared_gradient_is_explained(known):
    run_in(known, "is_training = False; net.zero_grad()")
    assert "zero_grad" in refusal(known, "head.weight.grad")
    run_in(known, "is_training = True")


def test_registered_models_are_the_only_ones(known):
    run_in(known, "kept = nn.Linear(2, 3); dyn_prof.register(kept, 'kept')")
    assert [it["name"] for it in inspect(known)["tensors"]] == ["kept.weight", "kept.bias"]
    run_in(known, "del kept")
    assert inspect(known)["modules"][0] == {"path": "", "class": "Net"}


def test_ddp_ranks_are_read_running_and_paused_and_end_as_if_undisturbed(job):
    processes = job.ddp()
    assert inspect(job, "blocks.0.up.weight", "--rank", 1)["rank"] == 1

    ask("pause", job.dir)
    name = "blocks.0.up.weight.grad"
    first, second = ask("inspect", job.dir, name, "--rank", "0-1", "--slice", ":")["ranks"]
    assert (first["rank"], second["rank"], first["step"]) == (0, 1, second["step"])
    assert first["tensor"] == second["tensor"]
    assert "one --rank" in refusal(job, name, "--rank", "0-1", "--save", "t.pt", expect=2)

    ask("resume", job.dir, "--to", "blocks.0.up")
    tensors = inspect(job, "blocks.0.up")["tensors"]
    assert {it["name"]: it["shape"] for it in tensors if it["kind"] == "activation"} == {
        "blocks.0.up.input.0": [4, 5, 8],
        "blocks.0.up.output.0": [4, 5, 16],
    }
    assert inspect(job, "blocks.0.up.output.0")["tensor"]["stats"]["negative_count"] > 0
    ask("resume", job.dir)
    for process in processes:
        assert "identical: True, residue: []" in process.finish()


def test_a_step_that_does_not_end_and_a_job_without_torch_are_explained(job):
    process = job.script("""
        dyn_prof.init(DIR)
        dyn_prof.step()
        input()
        from loop import input_is_open
        while input_is_open(0.01):
            dyn_prof.step()
        assert "torch" not in sys.modules
    """)
    job.wait_until_stepping(1)
    assert "step 1 has not ended" in refusal(job, "--timeout", "50ms")
    os.write(process.stdin.fileno(), b"\n")
    assert "has not imported torch" in refusal(job)
    process.finish()
