"""Torch has one profiler for the process, and the script's use of it comes first."""

SETUP = """
    import json, threading, torch
    from inside import *
    from torch.profiler import profile, record_function, schedule

    def train():
        torch.ones(4, 4).mm(torch.ones(4, 4))

    def check_theirs(theirs):
        theirs.export_chrome_trace("theirs.json")
        assert "aten::mm" in {it["name"] for it in json.load(open("theirs.json"))["traceEvents"]}

    def run_theirs():
        with profile() as theirs:
            train()
            dyn_prof.step()
        check_theirs(theirs)

    dyn_prof.init(DIR)
"""
# Freed memory is filled with this, so that a use of it shows.
POISON = {"MALLOC_PERTURB_": "165"}


def test_the_scripts_profiler_works_whenever_it_starts(job):
    code = """
    def check_ours_gave_way():
        check_failed(settle(train), "its own torch.profiler")

    def before(**request):
        with profile() as theirs:
            begin(**request)
            check_ours_gave_way()
            train()
        check_theirs(theirs)

    def scheduled(wait, **request):
        exported = []
        plan = schedule(wait=wait, warmup=2, active=2, repeat=1)
        export = lambda theirs: exported.append(check_theirs(theirs))
        with profile(schedule=plan, on_trace_ready=export) as theirs:
            begin(active=100, **request)
            for _ in range(wait + 5):
                train()
                theirs.step()
                dyn_prof.step()
        assert exported
        check_ours_gave_way()

    def in_their_wait(**request):
        scheduled(2, **request)

    def in_their_warm_up(**request):
        scheduled(0, **request)

    def in_our_warm_up(**request):
        begin(warmup=5, **request)
        run_theirs()
        check_ours_gave_way()

    def in_our_recording(**request):
        begin(active=5, **request)
        dyn_prof.step()
        run_theirs()
        check_ours_gave_way()

    def just_after_our_stop(**request):
        begin(**request)
        for _ in range(2000):
            train()
        dyn_prof.step()
        run_theirs()
        assert "aten::mm" in names_in(settle(train))

    def just_after_our_warm_up_is_cut_short(**request):
        begin(warmup=10**6, limits={"max_seconds": 0.001}, **request)
        step_until(lambda: dyn_prof.status()["status"] == "IDLE")
        run_theirs()
        assert settle(train)["outcome"] == "truncated"

    for case in (
        before, in_their_wait, in_their_warm_up, in_our_warm_up, in_our_recording,
        just_after_our_stop, just_after_our_warm_up_is_cut_short,
    ):
        for request in ({}, {"export": "plain"}, {"profile_memory": True}):
            print(case.__name__, request)
            case(**request)
            assert "aten::mm" in names_in(capture(train, **request))
    """
    job.run(SETUP + code, env=POISON)


def test_a_range_may_stay_open_from_one_capture_into_the_next(job):
    code = """
    def open_ranges(request):
        begin(**request)
        return [record_function("epoch").__enter__() for _ in range(1500)]

    def end(ranges):
        while ranges:
            ranges.pop().__exit__(None, None, None)

    requests = ({}, {"export": "plain"}, {"profile_memory": True})
    for first in requests:
        for second in requests:
            print(first, second)
            ranges = open_ranges(first)
            settle()
            begin(**second)
            end(ranges)
            train()
            assert "aten::mm" in names_in(settle())

        ranges = open_ranges(first)
        dyn_prof.step()
        with profile() as theirs:
            end(ranges)
            train()
        check_theirs(theirs)
        assert "epoch" in names_in(settle())
    """
    job.run(SETUP + code, env=POISON)


def test_other_threads_may_be_inside_operators_as_captures_end(job):
    code = """
    done = threading.Event()

    def keep_busy(size):
        while not done.is_set():
            with record_function("side"):
                torch.ones(size, size).mm(torch.ones(size, size))

    threads = [threading.Thread(target=keep_busy, args=[it], daemon=True) for it in (2, 40, 600)]
    for thread in threads:
        thread.start()
    for request in [{}, {"record_shapes": True}, {"with_stack": True}] * 4:
        print(request)
        assert "aten::mm" in names_in(capture(train, active=2, **request))
    done.set()
    for thread in threads:
        thread.join()
    """
    job.run(SETUP + code, env=POISON)


def test_no_profile_starts_within_an_operator_that_the_last_one_recorded(job):
    job.run("""
        import torch
        from inside import *
        from harness import wait_for

        class Stepping(torch.autograd.Function):
            @staticmethod
            def forward(_, x):
                dyn_prof.step()
                return x

        dyn_prof.init(DIR)
        flags = ["--export", "plain"], ["--profile-memory"], ["--export", "plain"]
        ids = [ask_for_step(step, *it) for step, it in zip((1, 2, 4), flags)]
        for _ in range(3):
            Stepping.apply(torch.ones(1))
        # The third would miss its step if the second were still being finished.
        wait_for(lambda: dyn_prof.status()["owes"] == ids[2:])
        step_until(lambda: not dyn_prof.status()["owes"], lambda: [
            Stepping.apply(torch.ones(1)) for _ in range(2)
        ])
        first, second, third = map(receipt_of, ids)
        check_failed(second, "leave a step between them")
        assert "Stepping" in names_in(first) & names_in(third)
    """)
