"""What the server of `dyn-prof view` answers, and to whom."""

import json
import socket
from pathlib import Path

from harness import ask
from pages import Served


def test_it_takes_the_token_and_its_own_host_and_origin_under_any_prefix(job):
    job.loop()
    page = Served(job, "--allow-host", "hub.example")
    state, asking = page.part("state"), page.part("ask/stacks")
    assert page.get(state)[0] == page.get(f"proxy/8765/{state}", Host="hub.example")[0] == 200
    assert page.get("?part=state")[0] == page.get("?token=0&part=state")[0] == 403
    assert b"--allow-host" in page.get(state, Host="other.example")[1]
    assert page.get(asking, "POST", Origin="http://other.example")[0] == 403
    assert page.get(asking)[0] == page.get(page.part("ask/terminate"), "POST")[0] == 404
    assert json.loads(page.get(state)[1])["actions"] == {}
    assert page.get(asking, "POST", Origin=page.origin)[0] == 202

    with socket.create_connection(("127.0.0.1", page.port)) as stalled:
        stalled.sendall(b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2000\r\n\r\n")
        assert b" 403 " in stalled.recv(100)
        assert page.get(state)[0] == 200

    listening = f"0100007F:{page.port:04X} 00000000:0000 0A"
    assert listening in Path("/proc/net/tcp").read_text(), "it is on loopback alone"
    assert "--port" in ask("view", job.dir, "--port", page.port, expect=2)["error"]


def test_it_serves_no_file_but_a_captures_own_trace(job):
    job.loop()
    [receipt] = job.profile()
    page, trace = Served(job), Path(receipt["files"][0])
    download = page.part(f"trace/{receipt['id']}/0")
    assert page.get(download) == (200, trace.read_bytes())

    outside = job.workdir / trace.name
    trace.rename(outside)
    trace.symlink_to(outside)
    assert page.get(download)[0] == 404
    trace.unlink()
    stored = trace.with_name("rank0.receipt.json")
    stored.write_text(json.dumps(receipt | {"files": [str(outside)]}))
    assert page.get(download)[0] == page.get(page.part("trace/../0"))[0] == 404
