"""Hosts on one machine, each with its own network, name, /dev/shm and control directory.

They are joined by a bridge that leads nowhere else, and all goes with the processes that hold it.
"""

import json
import subprocess
import sys

import pytest
from harness import COMMAND, JOBS, TIMEOUT_S, Job, wait_for

BRIDGE_ADDRESS = "10.213.0.254"


class Namespaces:
    """Those that `command` makes. A process holds them for as long as `job` lasts."""

    def __init__(self, job, *command):
        holder = job.spawn(*command, "sh", "-c", "echo made; exec cat")
        wait_for(lambda: holder.output or holder.poll() is not None)
        if "made" not in holder.output:
            pytest.skip(f"namespaces cannot be made here: {holder.output}")
        self.pid = holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--preserve-credentials"]
        self.enter += ["--user", "--net", "--mount", "--uts"]

    def set_up(self, script):
        command = [*self.enter, "sh", "-ec", f"PATH=$PATH:/usr/sbin:/sbin; {script}"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            pytest.skip(f"namespaces cannot be set up here: {done.stderr}")


class Network(Namespaces):
    def __init__(self, job):
        super().__init__(job, "unshare", "--map-root-user", "--net", "--mount", "--uts")
        self.set_up(f"""
            ip link set lo up
            ip link add hub type bridge
            ip address add {BRIDGE_ADDRESS}/24 dev hub
            ip link set hub up
        """)


class Host(Job):
    """All hosts know their control directory by one `path`. From outside, it is `dir`."""

    def __init__(self, network, workdir, number):
        super().__init__(workdir)
        self.name, self.path = f"node{number}", workdir.parent / "control"
        self.dir.mkdir(mode=0o700)
        self.path.mkdir(exist_ok=True)
        self.namespaces = Namespaces(self, *network.enter, "unshare", "--net", "--mount", "--uts")
        network.set_up(f"""
            ip link add {self.name} type veth peer name eth0 netns {self.namespaces.pid}
            ip link set {self.name} master hub up
        """)
        self.namespaces.set_up(f"""
            hostname {self.name}
            mount -t tmpfs none /dev/shm
            mount --bind '{self.dir}' '{self.path}'
            ip address add 10.213.0.{number + 1}/24 dev eth0
            ip link set eth0 up
            ip link set lo up
        """)

    def start_rank(self, env):
        env = env | {"NAMESPACES_OF": str(self.namespaces.pid), "DIR": str(self.path)}
        return self.spawn(sys.executable, JOBS / "host.py", env=env)

    def start_command(self, verb, *flags):
        return self.spawn(*self.namespaces.enter, COMMAND, verb, self.path, *flags, "--json")

    def command(self, verb, *flags):
        arguments = [*self.namespaces.enter, COMMAND, verb, self.path, *map(str, flags)]
        return subprocess.run(arguments, capture_output=True, text=True, timeout=TIMEOUT_S).stdout

    def ask(self, verb, *flags):
        return json.loads(self.command(verb, *flags, "--json"))

    def status(self):
        return (self.ask("status").get("jobs") or [{"ranks": []}])[0]
