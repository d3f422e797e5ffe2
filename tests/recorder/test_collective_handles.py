"""Ranks that wait for a collective through its handle, in one call or in a loop of polls."""

import contextlib
import textwrap

import pytest
import torch
from harness import ask, wait_for

JOB = """
    import threading, torch, torch.distributed as dist
    from group import leave

    def meet(spin_s, block_s):
        end = time.monotonic() + spin_s
        while time.monotonic() < end:
            pass
        lock.acquire(timeout=block_s)
        work = dist.all_reduce(torch.ones(4), async_op=True)
        WAIT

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
# The kernel's own count of how long the rank has waited for a core, as of each step's end.
COUNTING = """
def step_and_count(step=dyn_prof.step):
    with open("/proc/thread-self/schedstat") as file:
        dyn_prof.log(without_core_s=int(file.read().split()[1]) / 1e9)
    step()

dyn_prof.step = step_and_count
"""


def run_ranks(job, code):
    return [it.finish() for it in job.start_ranks(COUNTING + textwrap.dedent(code))]


def check_second_is_blamed(job, step, function):
    """For its time in `function`, unless a busy machine really kept it from a core meanwhile."""
    (it,) = ask("explain", job.dir, "--steps", step)["findings"]
    assert it["ranks"] == [1], it
    if it["cause"] == "cpu":
        [rank] = ask("history", job.dir, "--rank-list", 1)["ranks"]
        waited = {number["step"]: number["value"] for number in rank["numbers"]}
        assert (waited[step] - waited[step - 1]) * 1e3 > it["lost_ms"] / 2, it
    else:
        assert [frame["function"] for frame in it["evidence"]["frames"][:1]] == [function], it


@pytest.mark.parametrize(
    "wait",
    [
        "while not work.is_completed(): pass",
        "while not work.is_completed(): time.sleep(0.002)",
        "while not work.get_future().done(): pass",
        "work.wait()",
        "torch.futures.wait_all([work.get_future().then(id)])",
    ],
)
def test_the_late_rank_is_blamed_whether_it_spins_blocks_or_sleeps(job, wait):
    run_ranks(job, JOB.replace("WAIT", wait))
    for step, function in [(20, "meet"), (50, "meet"), (80, "<module>")]:
        check_second_is_blamed(job, step, function)


def test_a_lone_rank_at_a_handle_is_not_blamed_for_a_slow_link_but_is_for_its_own_work(job):
    code = """
        import threading, torch, torch.distributed as dist
        from group import leave

        def poll(future):
            while not future.done():
                pass

        def own_future():
            future = torch.futures.Future()
            threading.Timer(1.5, future.set_result, [0]).start()
            return future

        def transfer(wait):
            # Each rank's part begins late, on another thread, so both wait as on a slow link.
            other = 1 - dist.get_rank()
            for_other = threading.Timer(1.5, dist.send, [torch.ones(1), other])
            for_other.start()
            wait(dist.irecv(torch.ones(1), other)) if other == 0 else dist.recv(torch.ones(1), 1)
            for_other.join()

        def reduce(wait):
            if dist.get_rank() == 1:
                return wait(dist.barrier(side, async_op=True))
            (late := threading.Timer(1.5, dist.barrier, [side])).start()
            dist.barrier()
            late.join()

        def slow(_):
            time.sleep(1.5)

        def call_back():
            if is_second:
                future = dist.barrier(side, async_op=True).get_future()
                future = future.then(slow)
            # So the callback runs on torch's thread, and not within `then`.
            dist.barrier()
            future.wait() if is_second else dist.barrier(side)

        dist.init_process_group("gloo")
        side, is_second = dist.new_group(), dist.get_rank() == 1
        plan = {
            20: lambda: transfer(lambda it: it.wait()),
            40: lambda: reduce(lambda it: (it.get_future().then(id).wait(), dist.barrier())),
            60: lambda: is_second and poll(own_future()),
            80: lambda: is_second and torch._C.Future.wait(own_future()),
            100: call_back,
        }
        dyn_prof.init(DIR)
        for step in range(120):
            plan[step]() if step in plan else time.sleep(0.01)
            dist.barrier()
            dyn_prof.step()
        leave()
    """
    run_ranks(job, code)
    for step in (20, 40):
        (it,) = ask("explain", job.dir, "--steps", step)["findings"]
        assert (it["ranks"], it["cause"]) == ([], "communication"), it
    for step, function in [(60, "poll"), (80, "<lambda>"), (100, "slow")]:
        check_second_is_blamed(job, step, function)


SLOW_LINK = """
    import threading, torch, torch.distributed as dist
    from group import leave

    def start():
        return dist.barrier(side, async_op=True)

    def poll(work):
        while not work.is_completed():
            time.sleep(0.002)

    def reduce():
        # Unlike a barrier, this does not wait for the group's earlier operations.
        return dist.all_reduce(torch.ones(1), group=other, async_op=True)

    def on_torchs_thread(callback, add="then"):
        if is_second:
            work = reduce()
            future = getattr(work.get_future(), add)(callback)
        dist.barrier()
        return future or work if is_second else reduce().wait()

    def beside_a_callback():
        on_torchs_thread(lambda _: time.sleep(1.8))

    def wait_for_callback(callback, add="then"):
        handle = on_torchs_thread(callback, add)
        return is_second and handle.wait()

    def stuck(_):
        sys.stdin.read()

    def slow(_):
        time.sleep(1.5)

    def after_one_look(callback):
        work = is_second and start()
        future = on_torchs_thread(lambda it: (work.is_completed(), looked.set(), callback(it)))
        if is_second:
            looked.wait()
        dist.barrier()
        return future.wait() if is_second else start().wait()

    def among_many():
        future = on_torchs_thread(slow)
        rest = [start().get_future() for _ in range(1100)]
        torch.futures.wait_all([future] * is_second + rest)

    def behind_another():
        inner = on_torchs_thread(slow)
        wait_for_callback(lambda _: inner.wait())

    def behind_both_threads():
        on_torchs_thread(slow), on_torchs_thread(slow)
        reduce().wait()

    def before_a_barrier(callback, wait=dist.barrier):
        on_torchs_thread(callback)
        wait(other)

    def backend_of(group):
        # Its handles come from no call of a group.
        return group._get_backend(torch.device("cpu"))

    def within_then():
        threading.Thread(target=finished(side).then, args=[lambda _: time.sleep(1.8)]).start()

    def slow_link(wait, before=lambda: None):
        made = before()
        if is_second:
            return wait(made), dist.barrier()
        (late := threading.Timer(1.5, dist.barrier, [side])).start()
        dist.barrier()
        late.join()

    def finished(group=None):
        (future := dist.barrier(group or other, async_op=True).get_future()).wait()
        return future

    dist.init_process_group("gloo")
    side, other, is_second = dist.new_group(), dist.new_group(), dist.get_rank() == 1
    looked = threading.Event()
    plan = dict(zip(range(20, 1000, 20), PLAN))
    dyn_prof.init(DIR)
    for step in range(max(plan) + 20):
        plan[step]() if step in plan else time.sleep(0.01)
        dist.barrier()
        dyn_prof.step()
    leave()
"""


def test_a_wait_is_a_wait_within_a_callback_beside_one_and_for_any_iterable(job):
    ways = [
        "lambda it: it.then(lambda _: start().wait()), finished",
        "lambda it: it.then(lambda _: poll(start())), finished",
        "lambda it: it.wait(), lambda: on_torchs_thread(lambda _: start().wait())",
        "lambda it: it.wait(), lambda: on_torchs_thread(lambda _: poll(start()))",
        "lambda _: start().wait(), beside_a_callback",
        "lambda _: start().get_future().wait(), beside_a_callback",
        "lambda _: start().wait(), lambda: (beside_a_callback(), beside_a_callback())",
        "lambda _: start().wait(), within_then",
        "lambda _: torch.futures.wait_all(type('Own', (list,), {})([start().get_future()]))",
    ]
    with contextlib.suppress(TypeError):
        # An older torch takes only sequences.
        torch.futures.wait_all(it for it in ())
        ways += [
            "lambda _: torch.futures.wait_all(it.get_future() for it in [start()])",
            "lambda _: torch.futures.wait_all({0: start().get_future()}.values())",
        ]
    plan = ", ".join(f"lambda: slow_link({it})" for it in ways)
    run_ranks(job, SLOW_LINK.replace("PLAN", f"[{plan}]"))
    for number, way in enumerate(ways, 1):
        (it,) = ask("explain", job.dir, "--steps", 20 * number)["findings"]
        assert (it["ranks"], it["cause"]) == ([], "communication"), way


def check_callback_is_blamed(job, ways):
    run_ranks(job, SLOW_LINK.replace("PLAN", f"[{', '.join(ways)}]"))
    for number in range(1, len(ways) + 1):
        check_second_is_blamed(job, 20 * number, "slow")


def test_a_rank_is_blamed_for_a_slow_callback_however_its_wait_leads_there(job):
    ways = ["lambda: after_one_look(slow)", "among_many", "behind_another", "behind_both_threads"]
    check_callback_is_blamed(job, ways)


def test_a_rank_is_blamed_for_a_callback_that_its_barrier_waits_for(job):
    ways = [
        "slow",
        "slow, lambda it: dist.barrier(it, async_op=True).wait()",
        "slow, lambda it: dist.barrier(it, async_op=True).get_future().wait()",
        "slow, lambda it: poll(dist.barrier(it, async_op=True))",
    ]
    check_callback_is_blamed(job, [f"lambda: before_a_barrier({it})" for it in ways])


def test_a_wait_that_a_callback_may_or_may_not_hold_up_has_no_rank_and_no_cause(job):
    ways = [
        "lambda: before_a_barrier(slow, lambda it: backend_of(it).barrier().wait())",
        "lambda: slow_link(lambda _: backend_of(side).barrier().wait(), beside_a_callback)",
    ]
    run_ranks(job, SLOW_LINK.replace("PLAN", f"[{', '.join(ways)}]"))
    for number, way in enumerate(ways, 1):
        (it,) = ask("explain", job.dir, "--steps", 20 * number)["findings"]
        assert (it["ranks"], it["cause"]) == ([], "unknown"), way


@pytest.mark.parametrize(
    "way",
    [
        "wait_for_callback(stuck)",
        "wait_for_callback(stuck, 'add_done_callback')",
        "before_a_barrier(stuck)",
    ],
)
def test_a_rank_whose_callback_is_stuck_is_blamed_for_the_hang(job, way):
    ranks = job.start_ranks(SLOW_LINK.replace("PLAN", f"[lambda: {way}]"))

    def hangs():
        findings = ask("explain", job.dir, expect=None).get("findings", [])
        return [it for it in findings if it["kind"] == "hang" and it["evidence"]["frames"]]

    (hang,) = wait_for(hangs, "the hang", pause_s=1)
    assert (hang["ranks"], hang["evidence"]["frames"][0]["function"]) == ([1], "stuck")
    assert ask("stacks", job.dir)["odd_ranks"] == [1]
    for it in reversed(ranks):
        it.finish()


def test_stacks_sees_a_rank_that_spins_on_a_handle_wait_like_one_that_is_blocked(job):
    code = """
        import torch.distributed as dist

        dist.init_process_group("gloo")
        side, other = dist.new_group(), dist.new_group()
        dyn_prof.init(DIR)
        dyn_prof.step()
        work = dist.barrier([side, other][dist.get_rank()], async_op=True)
        while dist.get_rank() == 1 and not work.is_completed():
            pass
        work.wait()
    """
    job.start_ranks(code)

    def states():
        return [it["stepping"][1] for it in ask("stacks", job.dir, expect=None).get("ranks", [])]

    wait_for(lambda: states() == ["handle", "busy_wait"], "both ranks to be seen waiting")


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
            work = dist.barrier(async_op=True)
            while not work.is_completed():
                pass
            dyn_prof.step()
        pending.wait() if plan else dist.barrier(side)
        leave()
    """
    run_ranks(job, code)
    for step, function in [(20, "tokenize"), (50, "back_off")]:
        check_second_is_blamed(job, step, function)


def test_handles_and_their_subclasses_answer_as_they_did(job):
    code = """
        import torch, torch.distributed as dist, weakref
        from datetime import timedelta
        from group import leave

        class Inheriting(dist.Work):
            pass

        class Overriding(dist.Work):
            def is_completed(self):
                return not super().is_completed()

            def wait(self, timeout=None):
                return "mine"

        class Failing(dist.Work):
            def is_completed(self):
                raise KeyError("mine")

        class Group(dist.ProcessGroup):
            def barrier(self, *args):
                return super().barrier(*args)

        def outcome(call, *args):
            try:
                return call(*args)
            except Exception as error:
                return type(error)

        def iterables(future):
            both = [future, future.then(lambda _: 7)]
            yield from ((it for it in both), map(lambda it: it, both), iter(both), {future})
            yield (1 / 0 for _ in both)

        def observed():
            ask = dist.Work.is_completed
            work = dist.all_reduce(torch.ones(1), async_op=True)
            work.wait()
            future = work.get_future()
            torch._dynamo.reset()
            compiled = torch.compile(lambda it, x: x + it.is_completed(), backend="eager")
            world, own, ones = dist.group.WORLD, Group(0, 1), [torch.ones(1)]
            total = torch.compile(lambda x: (dist.all_reduce(x), x + 1)[1], backend="eager")
            return [
                (total(torch.ones(1)).item(), world.allreduce(tensors=ones).wait(), ones),
                [outcome(it, ones) for it in (own.allreduce, world.barrier, Group.allreduce)],
                [outcome(it) for it in (own.barrier, world.allreduce, dist.ProcessGroup.barrier)],
                (ask.__name__, ask.__module__),
                (work.is_completed(), compiled(work, torch.ones(1)).item()),
                [outcome(it().is_completed) for it in (Inheriting, Overriding, Failing)],
                [outcome(ask, it) for it in (Inheriting(), Overriding(), Failing(), "no handle")],
                outcome(work.is_completed, "extra"),
                [outcome(it) for it in (work.wait, Overriding().wait, dist.Work.wait)],
                [outcome(dist.Work.wait, Overriding()), work.wait(timeout=timedelta(seconds=9))],
                (future.then(lambda it: it.value()[0].item()).wait(), future.done()),
                outcome(future.then(lambda _: 1 / 0).wait),
                [outcome(torch._C.Future.done, "no future"), outcome(future.then, "no callback")],
                [outcome(torch.futures.wait_all, it) for it in ([future], [], [None], 7)],
                [outcome(torch.futures.wait_all, it) for it in iterables(future)],
                [outcome(future.add_done_callback, it) for it in (id, "no callback")],
                torch.compile(lambda it, x: x + it.wait(), backend="eager")(work, torch.ones(1)),
            ]

        dist.init_process_group("gloo")
        before, original = observed(), dist.Work.is_completed
        dyn_prof.init(DIR)
        assert dist.Work.is_completed != original
        assert observed() == before, (observed(), before)
        assert weakref.ref(dist.barrier(async_op=True).get_future())() is None
        (future := dist.barrier(async_op=True).get_future()).wait()
        held = weakref.ref(callback := lambda _: 0)
        future.then(callback).wait()
        del callback
        assert held() is None
        leave()
    """
    run_ranks(job, code)
