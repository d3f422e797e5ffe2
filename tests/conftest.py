import compileall
import importlib.util
import itertools
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import dyn_prof
import fork_server
import pytest
from browser import CHROMIUM, Browser
from daemons import Daemon
from harness import JOBS, PROFILES_ALL_THREADS, SUPPORT, Job


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and the tests' processes would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Under PYTHONDONTWRITEBYTECODE, each of thousands of commands would compile the package.
    for folder in (Path(dyn_prof.__file__).parent, JOBS, SUPPORT):
        compileall.compile_dir(folder, quiet=2)


def pytest_unconfigure():
    fork_server.stop()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks as `quick` each file's first test and those that start no job, in their first case."""
    files, functions = set(), set()
    for item in items:
        if any(map(item.get_closest_marker, ("slow", "gpu", "msprobe", "deepspeed"))):
            continue
        is_cheap = item.function not in functions and "new_job" not in item.fixturenames
        if is_cheap or item.path not in files:
            item.add_marker("quick")
        files.add(item.path)
        functions.add(item.function)


def pytest_runtest_setup(item):
    if item.get_closest_marker("all_threads") and not PROFILES_ALL_THREADS:
        pytest.skip("this torch's profiler belongs to one thread")


@pytest.fixture
def new_job(request, tmp_path):
    """Makes jobs. Their processes end with the test."""
    if "short_dir" in request.fixturenames:
        request.getfixturevalue("short_dir")  # So that it is removed once nothing writes in it.
    jobs, numbers = [], itertools.count()

    def make():
        jobs.append(Job(tmp_path / f"job{next(numbers)}"))
        return jobs[-1]

    yield make
    for job in jobs:
        job.close()


@pytest.fixture
def job(new_job):
    return new_job()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("there is no chromium on PATH; install it, or name one in CHROMIUM")
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    """A launcher around the tests must not pass for the launcher of their jobs."""
    for name in (
        "RANK",
        "WORLD_SIZE",
        "OMPI_COMM_WORLD_RANK",
        "PMI_RANK",
        "SLURM_PROCID",
        "SLURM_JOB_ID",
    ):
        monkeypatch.delenv(name, raising=False)
    for name in ("DYN_PROF_DIR", "DYN_PROF_STEP_ON", "PROF_CONFIG_PATH", "MSMONITOR_USE_DAEMON"):
        monkeypatch.delenv(name, raising=False)
    for name in ("DYN_PROF_SECRET", "DYN_PROF_SECRET_FILE", "DYN_PROF_RECORDER"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def _seeded():
    """A test's random numbers must not depend on the run, or on the tests before it."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


@pytest.fixture(scope="session")
def gpu_env(tmp_path_factory):
    """The environment of a job that imports `fake_gpu`."""
    packages = Path(importlib.util.find_spec("torch").origin).parent.parent
    folders = list(packages.glob("nvidia/*/include"))
    if not any((it / "cupti.h").exists() for it in folders):
        pytest.skip("this torch is no CUDA build, so its profiler would not call CUPTI")
    library = tmp_path_factory.mktemp("gpu") / "cupti.so"
    includes = [f"-I{it}" for it in (JOBS / "gpu", *folders)]
    source = JOBS / "gpu" / "cupti.c"
    subprocess.run(["cc", "-shared", "-fPIC", *includes, "-o", library, source], check=True)
    return {"LD_PRELOAD": str(library)}


def _recorder(block, prof_dir):
    def record(work, outcome="done", **options):
        with block(prof_dir, **options) as recording:
            work()
        assert recording.receipt["outcome"] == outcome, recording.receipt
        return recording.receipt

    return record


@pytest.fixture
def dump(tmp_path):
    """Dumps a function in the test's own process, and returns the receipt."""
    return _recorder(dyn_prof.dump, tmp_path / "prof")


@pytest.fixture
def check(tmp_path):
    """The same, for an operator check."""
    return _recorder(dyn_prof.crosscheck, tmp_path / "prof")


@pytest.fixture
def short_dir():
    """A directory in /tmp, which Kineto may write in, and whose path fits a socket's name."""
    with tempfile.TemporaryDirectory(dir="/tmp") as path:
        yield Path(path)


@pytest.fixture
def new_daemon(new_job, short_dir):
    owner = new_job()
    return lambda *flags: Daemon(owner, short_dir, *flags)


@pytest.fixture
def daemon(new_daemon):
    return new_daemon()


@pytest.fixture
def control(tmp_path):
    """Has the test's own process join a job, and gives its control directory."""
    dyn_prof.init(tmp_path / "prof")
    yield tmp_path / "prof"
    dyn_prof.shutdown()
