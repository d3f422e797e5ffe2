"""A real daemon for tests, and the bytes that dynolog's and msmonitor's clients send to it."""

import json
import os
import re
import socket
import struct
from pathlib import Path

from harness import COMMAND, TIMEOUT_S, wait_for

STATUS = b'{"fn":"getStatus"}'
VERSION = b'{"fn":"getVersion"}'
DCGM_PAUSE = b'\n{\n    "fn": "dcgmProfPause",\n    "duration_s": 300\n}'
DCGM_RESUME = b'{"fn":"dcgmProfResume"}'
NPU_MONITOR = """NPU_MONITOR_START=true NPU_MONITOR_STOP=false REPORT_INTERVAL_S=60 DURATION=0
MSPTI_ACTIVITY_KIND=Marker NPU_MONITOR_LOG_FILE= NPU_MONITOR_EXPORT_TYPE=DB JSONL_ROTATE_LOG_LINES=
JSONL_ROTATE_LOG_FILES= NPU_MONITOR_FILTER="""


def trace_call(config, job_id=0, pids=(0,), limit=3):
    """Put together by substitution, as the clients do it. Spaces part the lines of `config`."""
    lines = "\\n".join(config.split())
    return f"""
{{
    "fn": "setKinetOnDemandRequest",
    "config": "{lines}",
    "job_id": {job_id},
    "pids": [{",".join(map(str, pids))}],
    "process_limit": {limit}
}}""".encode()


def gputrace(log_file, *, iterations=None, round_up=1, start_ms=0, shapes=False, **selection):
    when = f"PROFILE_START_TIME={start_ms} ACTIVITIES_DURATION_MSECS=500"
    if iterations:
        when = f"""PROFILE_START_ITERATION=0 PROFILE_START_ITERATION_ROUNDUP={round_up}
            ACTIVITIES_ITERATIONS={iterations}"""
    config = f"""ACTIVITIES_LOG_FILE={log_file} {when}
        PROFILE_REPORT_INPUT_SHAPES={str(shapes).lower()} PROFILE_WITH_STACK=false
        PROFILE_WITH_FLOPS=false PROFILE_WITH_MODULES=false"""
    return trace_call(config, **selection)


def nputrace(log_file, start_step, iterations, **selection):
    config = f"""ACTIVITIES_LOG_FILE={log_file} PROFILE_START_ITERATION=0
        PROFILE_START_STEP={start_step} ACTIVITIES_ITERATIONS={iterations}
        PROFILE_RECORD_SHAPES=false PROFILE_PROFILE_MEMORY=false PROFILE_WITH_STACK=false
        PROFILE_WITH_FLOPS=false PROFILE_WITH_MODULES=false PROFILE_ACTIVITIES=CPU,NPU
        PROFILE_ANALYSE=false PROFILE_ASYNC_MODE=false PROFILE_PROFILER_LEVEL=Level0
        PROFILE_AIC_METRICS=AiCoreNone PROFILE_L2_CACHE=false PROFILE_OP_ATTR=false
        PROFILE_MSPROF_TX=false PROFILE_GC_DETECT_THRESHOLD=None PROFILE_DATA_SIMPLIFICATION=true
        PROFILE_EXPORT_TYPE=Text PROFILE_HOST_SYS=None PROFILE_SYS_IO=false
        PROFILE_SYS_INTERCONNECTION=false PROFILE_MSTX_DOMAIN_INCLUDE=None
        PROFILE_MSTX_DOMAIN_EXCLUDE=None PROFILE_IS_RANK=false PROFILE_RANK_LIST=None"""
    return trace_call(config, **selection)


def framed(body):
    return struct.pack("=i", len(body)) + body


def read_to_end(connection):
    """What the other end sends until it closes or resets."""
    received = b""
    try:
        while more := connection.recv(65536):
            received += more
    except ConnectionResetError:
        pass
    return received


def exchange(connection, body):
    with connection:
        connection.sendall(framed(body))
        reply = read_to_end(connection)
    assert reply == framed(reply[4:]), reply
    return json.loads(reply[4:])


def printed(log_file, pid):
    """The path that the clients print."""
    return Path(str(log_file).replace(".json", f"_{pid}.json"))


class Daemon:
    """`dyn-prof daemon` on a free port, with its Kineto socket in `sockets`."""

    def __init__(self, owner, sockets, *flags):
        self.env = {"KINETO_IPC_SOCKET_DIR": str(sockets)}
        self.process = owner.spawn(COMMAND, "daemon", "--port", 0, *flags, env=self.env)
        self.port = self.port_of("RPC")
        self.address = f"127.0.0.1:{self.port}"

    def port_of(self, service):
        return int(self.wait_for_line(rf"serving {service} on [\d.]+:(\d+).*\n")[1])

    def wait_for_line(self, pattern):
        def found():
            assert self.process.poll() is None, self.process.output
            return re.search(pattern, self.process.output)

        return wait_for(found, pattern)

    def connect(self, user=None):
        """The kernel takes a socket's user from whoever made it."""
        own = os.geteuid()
        os.seteuid(own if user is None else user)
        try:
            connection = socket.socket()
        finally:
            os.seteuid(own)
        connection.settimeout(TIMEOUT_S)
        connection.connect(("127.0.0.1", self.port))
        return connection

    def call(self, body, user=None):
        return exchange(self.connect(user), body)

    def sees(self, pid, user=None):
        """What `dyno status` says of `pid`. Other jobs may be running on this host."""
        processes = self.call(STATUS, user)["processes"]
        return [it for it in processes if it["pid"] == pid]


class Poller(socket.socket):
    """Polls as Kineto does, for the turns that real torch cannot be made to take."""

    def __init__(self, directory, pid):
        super().__init__(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.daemon, self.pid = f"{directory}/dynolog", pid
        self.bind(f"{directory}/dynoconfigclient{pid}")
        self.settimeout(TIMEOUT_S)

    def poll(self, mask=2):
        payload = struct.pack("=iiqi", mask, 1, 0, self.pid)
        self.sendto(struct.pack("=Q32s", len(payload), b"req") + payload, self.daemon)
