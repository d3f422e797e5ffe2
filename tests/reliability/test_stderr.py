"""The job's standard error may be full, broken or closed, and that is its own affair."""


def test_captures_and_warnings_leave_any_kind_of_standard_error_alone(job):
    job.run("""
        import contextlib, signal, torch
        from inside import *

        saved = os.dup(2)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)

        def work(spoil=lambda: None):
            old = [torch.ones(100) for _ in range(3000)]
            for request in ({"profile_memory": True}, {}, {"export": "plain"}):
                begin(active=2, **request)
                spoil()
                dyn_prof.step()
                old.clear()  # Torch warns of memory that it did not see made.
                assert "aten::ones" in names_in(settle(lambda: torch.ones(1)))
            dyn_prof.set_state("an error to log")
            dyn_prof.shutdown()
            log = max(Path(DIR).glob("log/*"), key=os.path.getmtime)
            assert "set_state takes" in log.read_text()

        def closed_and_reused():
            dyn_prof.init(DIR)
            # As if it had closed that, and C had then opened a file, without close-on-exec.
            with open("checkpoint", "wb") as file:
                os.dup2(file.fileno(), 2)
            work()
            assert Path("checkpoint").read_bytes() == b""

        def closed_from_the_start():
            os.close(2)
            dyn_prof.init(DIR)
            with open("checkpoint", "wb"):
                assert os.readlink("/proc/self/fd/2") == "/dev/null"
                work()
            assert Path("checkpoint").read_bytes() == b""

        def pipe():
            reader, writer = os.pipe()
            os.dup2(writer, 2)
            dyn_prof.init(DIR)
            return reader

        def full():
            reader = pipe()
            other = os.open("/proc/self/fd/2", os.O_WRONLY | os.O_NONBLOCK)

            def fill():
                with contextlib.suppress(BlockingIOError):
                    while True:
                        os.write(other, b"x")

            work(fill)

        def broken():
            os.close(pipe())
            work()

        for case in (closed_and_reused, closed_from_the_start, full, broken):
            try:
                case()
            finally:
                os.dup2(saved, 2)
    """)
