"""The CUDA path through torch's real Kineto, over the stand-in for CUPTI in `jobs/gpu`."""


def test_three_captures_each_hold_their_own_kernels(job, gpu_env):
    code = """
        import fake_gpu, torch
        from inside import *

        class Launcher(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                fake_gpu.launch(f"kernel_of_step_{dyn_prof.status()['step']}")
                return x

        def train():
            Launcher.apply(torch.ones(2))

        dyn_prof.init(DIR)
        for _ in range(3):
            receipt = capture(train, active=3)
            events = read_trace(receipt)["traceEvents"]
            kernels = [it for it in events if it.get("cat") == "kernel"]
            steps = range(receipt["first_step"], receipt["last_step"] + 1)
            assert [it["name"] for it in kernels] == [f"kernel_of_step_{it}" for it in steps], kernels

            def ids(events):
                return [it["args"]["External id"] for it in events]

            assert ids(kernels) == ids(it for it in events if it["name"] == "Launcher")
            assert sum(it["name"] == "cudaLaunchKernel" for it in events) == 3
            step_until(lambda: dyn_prof.status()["step"] > receipt["last_step"] + 20, train)
    """
    job.run(code, env=gpu_env)
