"""Real jobs for tests to look at, as a user would: through files and the command."""

import contextlib
import gzip
import importlib.metadata
import importlib.util
import inspect
import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import fork_server

ROOT = Path(__file__).parents[2]
JOBS = ROOT / "tests" / "jobs"
SUPPORT = ROOT / "tests" / "support"
SHARED = ROOT.parent / "shared"
COMMAND = Path(sys.executable).parent / "dyn-prof"
# Only a failing test waits this long.
TIMEOUT_S = 180

# Read from its source, since importing torch here would slow every run.
_PROFILER = Path(importlib.util.find_spec("torch").origin).parent / "autograd" / "profiler.py"
PROFILES_ALL_THREADS = "def _stop_collection" in _PROFILER.read_text()
IS_OLD_TORCH = importlib.metadata.version("torch").startswith(("2.4.", "2.5."))


def wait_for(condition, what=None, pause_s=0.01):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(pause_s)
    return value


def write_whole(path, text):
    """In place, a reader could find the file empty for as long as the writer is held up."""
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text)
    draft.replace(path)


def command(*arguments, **options):
    """Runs `dyn-prof`, and returns the completed process."""
    arguments = [COMMAND, *map(str, arguments)]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=TIMEOUT_S, **options)


def ask(*arguments, expect=0):
    """Runs `dyn-prof --json`, checks its exit status unless `expect` is None, and parses it."""
    done = command(*arguments, "--json")
    assert expect in (None, done.returncode), done.stdout + done.stderr
    return json.loads(done.stdout)


def strict_json(data):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(data.decode(), parse_constant=refuse)


def read_trace(receipt):
    """A receipt's trace, which must be strict JSON."""
    path = Path(receipt["files"][0])
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return strict_json(data)


def numbered(trace, prefix):
    """The N of each of a trace's host events that is named `prefix` + N, in order of time."""
    events = [it for it in trace["traceEvents"] if it.get("cat") != "gpu_user_annotation"]
    named = sorted((it["ts"], it["name"]) for it in events if it["name"].startswith(prefix))
    return [int(name.removeprefix(prefix)) for _, name in named]


def steps_of(receipt):
    return list(range(receipt["first_step"], receipt["last_step"] + 1))


def torchrun(ranks):
    return ("-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}")


class Process(subprocess.Popen):
    """A process in a group of its own.

    Each stream has its own file: an unbuffered `print` writes piece by piece, and in one file a
    line of our log could land between the pieces.
    """

    def __init__(self, arguments, log, **options):
        self._files = log.with_suffix(".err"), log.with_suffix(".out")
        with self._files[0].open("wb") as stderr, self._files[1].open("wb") as stdout:
            super().__init__(
                [*map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                **options,
            )

    @property
    def output(self):
        """Its standard error, and then its standard output. While it runs, only whole lines."""
        is_running = self.poll() is None
        texts = [file.read_text(errors="replace") for file in self._files]
        return "".join(text[: text.rfind("\n") + 1] if is_running else text for text in texts)

    def finish(self, expect=0):
        """Closes its input, which ends `loop.py`. Checks its status, and returns its output."""
        self.stdin.close()
        assert self.wait(TIMEOUT_S) == expect, self.output
        return self.output

    def suspend(self):
        """Returns once all of its threads have stopped, which they do some time after SIGSTOP."""
        self.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)

    def destroy(self):
        self.stdin.close()
        if self.poll() is None:
            # A launcher's ranks are in groups of their own, and only it can end them.
            self.send_signal(signal.SIGCONT)
            self.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.wait(10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()


class ForkedProcess(Process):
    """The same, from the fork server."""

    def _execute_child(self, *values):
        names = inspect.signature(super()._execute_child).parameters
        it = dict(zip(names, values, strict=True))
        streams = [it["p2cread"], it["c2pwrite"], it["errwrite"]]
        self.pid = fork_server.start(it["args"], it["cwd"], it["env"], streams)
        self._child_created = True
        os.close(it["p2cread"])


class Job:
    """A control directory, and the processes that were started on it."""

    def __init__(self, workdir):
        workdir.mkdir(exist_ok=True)
        self.workdir = workdir
        self.dir = workdir / "prof"
        self.config = self.dir / "profiler_config.json"
        self.processes = []
        self._reserved = []

    def spawn(self, *arguments, env=None):
        """Starts any command in the job's working directory, with `DIR` in its environment."""
        environment = os.environ | {"DIR": str(self.dir), "PYTHONPATH": str(JOBS)} | (env or {})
        log = self.workdir / f"process{len(self.processes)}"
        kind = ForkedProcess if fork_server.can_start(arguments, env or {}) else Process
        self.processes.append(kind(arguments, log, cwd=self.workdir, env=environment))
        return self.processes[-1]

    def script(self, code, env=None, launcher=(), wrapper=()):
        """Starts Python `code`, for which `dyn_prof` and `DIR` are ready."""
        path = self.workdir / f"script{len(self.processes)}.py"
        prelude = "import os, sys, time\nimport dyn_prof\nDIR = os.environ['DIR']\n"
        path.write_text(prelude + textwrap.dedent(code))
        return self.spawn(*wrapper, sys.executable, "-u", *launcher, path, env=env)

    def run(self, code, env=None, expect=0):
        """Runs Python `code` to its end, and returns its output."""
        return self.script(code, env).finish(expect)

    def loop(self, *flags, ranks=1, env=None, script=JOBS / "loop.py"):
        """Starts `jobs/loop.py` for `ranks`, a count or a list, and waits until they step."""
        ranks = range(ranks) if isinstance(ranks, int) else ranks
        arguments = (sys.executable, script, *flags)
        started = [self.spawn(*arguments, env={"RANK": str(it)} | (env or {})) for it in ranks]
        pids = {process.pid for process in started}

        def all_step():
            assert all(it.poll() is None for it in started), [it.output for it in started]
            return pids <= {rank["pid"] for rank in self._stepping()}

        wait_for(all_step)
        return started

    def ddp(self, script=JOBS / "ddp.py", *flags, env=None):
        """Starts two ranks of `script` in one process group, and waits until they step."""
        return self.loop(*flags, ranks=2, env=self.process_group(2) | (env or {}), script=script)

    def start_ranks(self, code, env=None):
        """Starts `code` as both ranks of a new group."""
        group = self.process_group(2) | (env or {})
        return [self.script(code, env=group | {"RANK": str(rank)}) for rank in range(2)]

    def process_group(self, size):
        """The environment of a new group's ranks, but for `RANK`."""
        port = str(self.reserve_port())
        return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": str(size)}

    def reserve_port(self):
        """A port that a server can bind by its number, and that the kernel gives to no other."""
        self._reserved.append(holder := socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]

    def status(self):
        jobs = ask("status", self.dir, expect=None).get("jobs")
        return jobs[0] if jobs else {"ranks": [], "last_error": None}

    def ranks(self):
        return self.status()["ranks"]

    def _stepping(self):
        # To run the command over and over would take a core from the job that is starting.
        return [rank for rank in self.ranks() if rank["step"] > 0] if self.dir.exists() else []

    def wait_until_stepping(self, count):
        wait_for(lambda: len(self._stepping()) == count)

    def wait_until_all(self, status):
        wait_for(lambda: {rank["status"] for rank in self.ranks()} == {status}, status)

    def save(self, **request):
        """Saves the config file, before the job starts or while it runs."""
        self.dir.mkdir(mode=0o700, exist_ok=True)
        write_whole(self.config, json.dumps(request))

    def save_rules(self, **rules):
        self.dir.mkdir(mode=0o700, exist_ok=True)
        write_whole(self.dir / "rules.json", json.dumps(rules))

    def profile(self, *flags, expect=0):
        """Runs `dyn-prof profile`, and returns the receipts."""
        return ask("profile", self.dir, *flags, expect=expect)["receipts"]

    def receipts(self, count=0):
        """All receipts, by id and rank, once there are at least `count`."""

        def paths():
            return sorted(self.dir.glob("captures/*/*.receipt.json"))

        wait_for(lambda: len(paths()) >= count, f"{count} receipts")
        return [json.loads(path.read_text()) for path in paths()]

    def logs(self):
        return "".join(path.read_text() for path in sorted(self.dir.glob("log/*.log")))

    def wait_for_log(self, text):
        """Returns how often it is there. A line is written some time after what it tells of."""
        return wait_for(lambda: self.logs().count(text), text)

    def segments(self):
        """The files in /dev/shm that are this job's: a segment holds its directory's path."""
        found = []
        for path in Path("/dev/shm").glob("dyn_prof.*"):
            with contextlib.suppress(OSError):
                if f'"{self.dir}"'.encode() in path.read_bytes():
                    found.append(path)
        return found

    def close(self):
        for process in self.processes:
            process.destroy()
        for holder in self._reserved:
            holder.close()


def inbox(job):
    return sorted(job.dir.glob("inbox/*.json"))


class OtherHost:
    """A host with one rank, which the command knows only through the job's files."""

    def __init__(self, job, name="far", rank=1):
        self.dir, self.name = job.dir, name
        self.rank = {"rank": rank, "host": name, "pid": 7, "token": 99, "status": "IDLE"}
        self.file = job.dir / "status" / "far.json"
        job.dir.mkdir(mode=0o700, exist_ok=True)
        self.file.parent.mkdir(exist_ok=True)
        self.report()

    def report(self, **keys):
        status = {"format": 1, "host": self.name, "ranks": [self.rank]}
        write_whole(self.file, json.dumps(status | keys))

    def hear(self, job):
        capture = wait_for(lambda: inbox(job))[0].stem
        self.rank |= {"heard": 1, "owes": [capture]}
        self.report(delivered={capture: 0})
        return capture

    def answer(self, capture, **keys):
        receipt = {"format": 1, "id": capture, "task": "profile", "outcome": "done"}
        receipt |= {"lockstep": False, "files": [], "stall_ms": 0, "warnings": []}
        path = self.dir / "captures" / capture / f"rank{self.rank['rank']}.receipt.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, json.dumps(receipt | self.rank | keys))

    def fall_silent(self):
        long_ago = time.time() - 100
        os.utime(self.file, (long_ago, long_ago))
