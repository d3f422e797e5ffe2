"""A step may end inside a backward pass or a compiled function, and a profile still gets it."""

SETUP = """
    import threading, torch
    from inside import *
    from harness import numbered

    weight = torch.ones(4, 4, requires_grad=True)

    def forward():
        return weight.mm(weight).sum()

    def profile(train, *flags):
        start = dyn_prof.status()["step"] + 2
        ask_for_step(start, "--active", 2, *flags)
        while dyn_prof.status()["owes"]:
            train()
        return start, settle()

    def check(train):
        for flags in ([], ["--profile-memory"], ["--export", "plain"]):
            start, receipt = profile(train, *flags)
            assert (receipt["outcome"], receipt["warnings"]) == ("done", []), receipt
            trace = read_trace(receipt)
            assert numbered(trace, "ProfilerStep#") == [start, start + 1]
            assert sum(it["name"] == "MmBackward0" for it in trace["traceEvents"]) == 2, flags
            assert not torch.autograd._profiler_enabled()

    dyn_prof.init(DIR)
"""


def test_steps_that_end_in_a_backward_pass(job):
    code = """
    hook = weight.register_post_accumulate_grad_hook(lambda _: dyn_prof.step())
    check(lambda: forward().backward())

    engine = torch.autograd.Variable._execution_engine
    rest = (torch.ones(()),), False, False, (), True, True
    check(lambda: engine.run_backward((forward(),), *rest))

    class Deep(torch.autograd.Function):
        '''Torch runs a deeply nested pass on a thread of its own, as it does a device's.'''

        @staticmethod
        def forward(context, value, depth):
            context.depth = depth
            return value.clone()

        @staticmethod
        def backward(context, grad):
            with torch.enable_grad():
                descend(context.depth - 1)
            return grad, None

    def descend(depth=65):
        (Deep.apply(torch.ones((), requires_grad=True), depth) if depth else forward()).backward()

    threads = set()
    weight.register_hook(lambda _: threads.add(threading.get_ident()))
    check(descend)
    assert threading.get_ident() not in threads
    hook.remove()

    def three_steps(_):
        for _ in range(3):
            dyn_prof.step()

    hook = weight.register_post_accumulate_grad_hook(three_steps)
    start, receipt = profile(lambda: forward().backward())
    assert receipt["outcome"] == "missed" and "within a backward pass" in receipt["reason"], receipt
    hook.remove()

    hook = weight.register_post_accumulate_grad_hook(lambda _: dyn_prof.shutdown())
    begin(export="plain", active=5)
    forward().backward()
    check_failed(settle(), "backward pass")
    assert not torch.autograd._profiler_enabled()
    """
    job.run(SETUP + code)


def test_steps_that_end_in_a_compiled_function_have_none_of_our_code_compiled(job):
    code = """
    @torch.compile(backend="eager")
    def train():
        forward().backward()
        dyn_prof.step()

    train(), train()
    frames = dict(torch._dynamo.utils.counters["frames"])
    check(train)
    assert torch._dynamo.utils.counters["frames"] == frames
    """
    job.run(SETUP + code)
