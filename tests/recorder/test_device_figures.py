"""The allocator's figures and NVML's. Only the last test has a real device."""

import subprocess

import pytest
from harness import JOBS, wait_for
from histories import findings_of, numbers_in, only_rank, unseen_in

SETUP = """
    import torch
    from fake_device import nvml, state, variable

    def train(steps, ms=20, wait="block"):
        for _ in range(steps):
            getattr(nvml, f"fake_{wait}")(ms)
            dyn_prof.step()

    def wait_for_reading():
        calls = variable("calls").value
        while variable("calls").value < calls + 2:
            nvml.fake_block(20)

    is_second = os.environ.get("RANK") == "1"
    dyn_prof.init(DIR)
"""


@pytest.fixture(scope="session")
def nvml_env(tmp_path_factory):
    """Once it is loaded, its name finds it."""
    library, source = tmp_path_factory.mktemp("nvml") / "nvml.so", JOBS / "gpu" / "nvml.c"
    flags = ["-shared", "-fPIC", "-Wl,-soname,libnvidia-ml.so.1"]
    subprocess.run(["cc", *flags, "-o", library, source], check=True)
    return {"FAKE_NVML": str(library)}


def run_two_ranks(job, code, env):
    env = env | {"WORLD_SIZE": "2"}
    processes = [job.script(SETUP + code, env | {"RANK": rank}) for rank in "01"]
    return [it.finish() for it in processes]


def verdict_on(job, step):
    [finding] = [it for it in findings_of(job, "slow_step") if it["first_step"] == step]
    return finding["ranks"], finding["cause"], finding["text"]


def test_a_host_that_spins_at_one_line_waits_for_its_device(job, nvml_env):
    code = """
    def seconds_without_core():
        with open("/proc/thread-self/schedstat") as file:
            return int(file.read().split()[1]) / 1e9

    # They take turns, so that one core is enough.
    train(1, 3000 if is_second else 0)
    for step in range(1, 70):
        before = seconds_without_core()
        train(1, 2000 if step == 50 else 5, "spin")
        if step == 50:
            print(seconds_without_core() - before)
    time.sleep(0 if is_second else 3)
    """
    if max(map(float, run_two_ranks(job, code, nvml_env))) > 0.4:
        pytest.skip("this machine is so busy that the ranks did wait for a core")
    assert verdict_on(job, 50)[:2] == ([], "device")


def test_native_code_beside_an_idle_gpu_is_no_wait_for_it(job, nvml_env):
    code = """
    train(2)
    wait_for_reading()
    train(48)
    variable("busy_percent").value = 0
    train(1, 3000, "spin")
    variable("busy_percent").value = 100
    train(20)
    """
    job.run(SETUP + code, nvml_env)
    # A busy machine may have kept it from a core for most of that step.
    assert verdict_on(job, 50)[:2] in (([0], "code"), ([0], "cpu"))


def test_a_throttled_clock_and_an_allocators_retries_blame_their_rank(job, nvml_env):
    code = """
    train(2)
    wait_for_reading()
    train(98)
    state.retries += 3 * is_second
    train(1, 4000)
    train(99)
    if is_second:
        variable("reasons").value, variable("mhz").value = 0x40, 600
    train(1, 4000)
    """
    run_two_ranks(job, code, nvml_env)
    ranks, cause, text = verdict_on(job, 100)
    assert (ranks, cause) == ([1], "memory")
    assert "retried 3 times" in text
    ranks, cause, text = verdict_on(job, 200)
    assert (ranks, cause) == ([1], "device")
    assert "600 MHz" in text


@pytest.mark.parametrize(
    ("fault", "unseen"),
    [
        ('variable("is_stuck").value = 1', "NVML did not answer"),
        ('state.uuid = "unknown"', "NVML could not find the GPU: Not Found"),
    ],
    ids=["stuck", "no such GPU"],
)
def test_a_fault_of_nvml_is_unseen_and_holds_nothing_up(job, nvml_env, fault, unseen):
    code = """
    from loop import input_is_open

    while input_is_open(0.02):
        dyn_prof.step()
    """
    process = job.script(SETUP.replace("dyn_prof.init", f"{fault}; dyn_prof.init") + code, nvml_env)
    job.wait_until_stepping(1)
    wait_for(lambda: unseen in unseen_in(job), pause_s=1)
    process.finish()
    figures = {
        (it["device_allocated_bytes"], it["device_reserved_bytes"])
        for it in only_rank(job)["memory"]
    }
    assert figures - {(None, None)} == {(3 << 20, 8 << 20)}


@pytest.mark.gpu
def test_a_real_gpu_is_recorded_and_never_waited_for(job):
    code = """
        import torch

        # The last one, so that a stray use of device 0 shows.
        torch.cuda.set_device(torch.cuda.device_count() - 1)
        loss, graph = torch.zeros((), device="cuda"), torch.cuda.CUDAGraph()
        dyn_prof.init(DIR)
        dyn_prof.log(first=loss)
        with torch.cuda.graph(graph):
            loss += 1
            dyn_prof.log(in_graph=loss)
            time.sleep(1.5)
            dyn_prof.step()

        for _ in range(4):
            torch.cuda._sleep(2_000_000_000)
            graph.replay()
            dyn_prof.log(loss=loss)
            dyn_prof.step()
            assert not torch.cuda.current_stream().query()
            torch.cuda.synchronize()
        assert not any(map(torch._C._cuda_hasPrimaryContext, range(torch.cuda.current_device())))
    """
    job.run(code)
    assert numbers_in(job) == {"first": [(0, 0)], "loss": [(it, it) for it in range(1, 5)]}
    assert any(it["device_reserved_bytes"] for it in only_rank(job)["memory"])
    assert "clocks" not in unseen_in(job)
