"""Ranks that wait for a collective by asking again and again whether it has finished."""

import pytest
from harness import ask

JOB = """
    import threading, torch, torch.distributed as dist
    from group import leave

    def meet(spin_s, block_s):
        end = time.monotonic() + spin_s
        while time.monotonic() < end:
            pass
        lock.acquire(timeout=block_s)
        work = dist.all_reduce(torch.ones(4), async_op=True)
        while not work.is_completed():
            TURN

    (lock := threading.Lock()).acquire()
    dist.init_process_group("gloo")
    dyn_prof.init(DIR)
    for step in range(100):
        late = step if dist.get_rank() == 1 else None
        time.sleep(1.5 if late == 80 else 0.01)
        meet(1.5 * (late == 20), 1.5 * (late == 50))
        dyn_prof.step()
    leave()
"""


def run_ranks(job, code):
    group = job.process_group(2)
    ranks = [job.script(code, env=group | {"RANK": str(rank)}) for rank in range(2)]
    return [it.finish() for it in ranks]


def blamed(job, step):
    (it,) = ask("explain", job.dir, "--steps", step)["findings"]
    return it["ranks"], [frame["function"] for frame in it["evidence"]["frames"][:1]]


@pytest.mark.parametrize("turn", ["pass", "time.sleep(0.002)"])
def test_the_late_rank_is_blamed_whether_it_spins_blocks_or_sleeps(job, turn):
    run_ranks(job, JOB.replace("TURN", turn))
    for step, function in [(20, "meet"), (50, "meet"), (80, "<module>")]:
        assert blamed(job, step) == ([1], [function])


def test_a_rank_that_looks_at_a_handle_without_polling_it_is_still_blamed(job):
    code = """
        import torch, torch.distributed as dist
        from group import leave

        def tokenize():
            for _ in range(300):
                assert not pending.is_completed()
                end = time.thread_time() + 0.005
                while time.thread_time() < end:
                    pass

        def back_off():
            assert not pending.is_completed()
            time.sleep(1.5)

        dist.init_process_group("gloo")
        side, plan = dist.new_group(), {}
        if dist.get_rank() == 1:
            pending, plan = dist.barrier(side, async_op=True), {20: tokenize, 50: back_off}
        dyn_prof.init(DIR)
        for step in range(70):
            plan[step]() if step in plan else time.sleep(0.01)
            dist.barrier()
            dyn_prof.step()
        pending.wait() if plan else dist.barrier(side)
        leave()
    """
    run_ranks(job, code)
    for step, function in [(20, "tokenize"), (50, "back_off")]:
        assert blamed(job, step) == ([1], [function])


def test_handles_and_their_subclasses_answer_as_they_did(job):
    code = """
        import torch, torch.distributed as dist
        from group import leave

        class Inheriting(dist.Work):
            pass

        class Overriding(dist.Work):
            def is_completed(self):
                return not super().is_completed()

        class Failing(dist.Work):
            def is_completed(self):
                raise KeyError("mine")

        def outcome(call, *args):
            try:
                return call(*args)
            except Exception as error:
                return type(error)

        def observed():
            ask = dist.Work.is_completed
            work = dist.all_reduce(torch.ones(1), async_op=True)
            work.wait()
            torch._dynamo.reset()
            compiled = torch.compile(lambda it, x: x + it.is_completed(), backend="eager")
            return [
                (ask.__name__, work.is_completed(), compiled(work, torch.ones(1)).item()),
                [outcome(it().is_completed) for it in (Inheriting, Overriding, Failing)],
                [outcome(ask, it) for it in (Inheriting(), Overriding(), Failing(), "no handle")],
                outcome(work.is_completed, "extra"),
            ]

        dist.init_process_group("gloo")
        before, original = observed(), dist.Work.is_completed
        dyn_prof.init(DIR)
        assert dist.Work.is_completed != original
        assert observed() == before, (observed(), before)
        leave()
    """
    run_ranks(job, code)
