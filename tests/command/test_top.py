"""`dyn-prof top` in a real terminal. What it draws is tested in Rust."""

import contextlib
import os
import re
import signal
import struct
import subprocess
import termios
from fcntl import ioctl

import pytest
from harness import COMMAND, JOBS, TIMEOUT_S, ask, command, wait_for

LEAVES_THE_ALTERNATE_SCREEN, SHOWS_THE_CURSOR = b"\x1b[?1049l", b"\x1b[?25h"


class Top:
    def __init__(self, job):
        self.master, self.terminal = os.openpty()
        os.set_blocking(self.master, False)
        self.modes, self.output, self.rows = termios.tcgetattr(self.terminal), b"", 24
        self.resize()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.terminal)
        self.process = subprocess.Popen(
            [COMMAND, "top", job.dir], start_new_session=True, **streams
        )

    def resize(self):
        self.rows ^= 1
        ioctl(self.terminal, termios.TIOCSWINSZ, struct.pack("4H", self.rows, 100, 0, 0))

    def read(self):
        with contextlib.suppress(BlockingIOError):
            while chunk := os.read(self.master, 1 << 16):
                self.output += chunk
        return self.output

    def wait_until_it_shows(self, text):
        def shows():
            # Only changed cells are sent, until a new size has all of them sent again.
            self.resize()
            plain = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\s", "", self.read().decode(errors="replace"))
            return text.replace(" ", "") in plain

        wait_for(shows, text, pause_s=0.13)

    def assert_gives_the_terminal_back(self):
        wait_for(lambda: self.read() and self.process.poll() is not None)
        assert self.process.returncode == 0
        wait_for(lambda: SHOWS_THE_CURSOR in self.read().partition(LEAVES_THE_ALTERNATE_SCREEN)[2])
        assert termios.tcgetattr(self.terminal) == self.modes


@pytest.fixture
def top(job, request):
    job.loop(ranks=2, script=JOBS / getattr(request, "param", "loop.py"))
    top = Top(job)
    top.wait_until_it_shows("2 ranks in")
    yield top
    top.process.kill()
    top.process.wait()
    os.close(top.master)
    os.close(top.terminal)


def test_a_key_starts_a_capture_and_the_view_outlives_the_job(job, top):
    os.write(top.master, b"p")
    top.wait_until_it_shows(job.receipts(2)[0]["id"] + "done on ranks 0-1")
    for process in job.processes:
        process.finish()
    top.wait_until_it_shows("the job has ended")
    os.write(top.master, b"p")
    top.wait_until_it_shows("error: no live job")
    os.write(top.master, b"q")
    top.assert_gives_the_terminal_back()


@pytest.mark.parametrize("top", ["stalling.py"], indirect=True)
def test_it_shows_the_newest_findings(top):
    top.wait_until_it_shows("NEWEST FINDINGS")


@pytest.mark.parametrize("ending", [b"\x03", signal.SIGINT, signal.SIGTERM])
def test_every_ending_gives_the_terminal_back(top, ending):
    if isinstance(ending, bytes):
        os.write(top.master, ending)
    else:
        top.process.send_signal(ending)
    top.assert_gives_the_terminal_back()


def test_it_ends_when_its_terminal_is_gone(top):
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), top.master)
    assert top.process.wait(TIMEOUT_S) == 1


def test_without_a_terminal_it_points_to_status(job):
    done = command("top", job.dir)
    assert (done.returncode, done.stdout) == (2, "")
    assert "dyn-prof status" in done.stderr
    assert "terminal" in ask("top", job.dir, expect=2)["error"]
