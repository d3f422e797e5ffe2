"""Headless Chromium, driven over its DevTools pipe."""

import json
import os
import shutil
import signal
import subprocess

CHROMIUM = shutil.which(os.environ.get("CHROMIUM", "chromium"))
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --disable-dev-shm-usage --remote-debugging-pipe"""


class Browser:
    """One tab."""

    def __init__(self, profile):
        flags = [*FLAGS.split(), f"--user-data-dir={profile}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        # Chromium reads commands from descriptor 3 and answers on 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", CHROMIUM, *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self.unread, self.events, self.session = b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Runtime", "Network", "Log", "Page"):
            self.call(f"{domain}.enable")
        self.call("Page.setLifecycleEventsEnabled", enabled=True)
        size = {"width": 1280, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def call(self, method, **params):
        message = {"id": 1, "method": method, "params": params} | self.session
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while "id" not in (reply := self._receive()):
            self.events.append(reply)
        assert "result" in reply, reply
        return reply["result"]

    def open(self, url):
        # The last page must fall silent, and a URL that differs only in its hash must load.
        self._load("about:blank")
        self.events.clear()
        self._load(url)

    def _load(self, url):
        loader = self.call("Page.navigate", url=url)["loaderId"]
        # An expression that is sent while one page replaces another is refused.
        while (loader, "load") not in (
            (it["loaderId"], it["name"]) for it in self.seen("Page.lifecycleEvent")
        ):
            self.events.append(self._receive())

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def texts(self, selector):
        return self.evaluate(
            f"[...document.querySelectorAll({selector!r})].map(it => it.textContent)"
        )

    def attributes(self, selector, name):
        found = f"[...document.querySelectorAll({selector!r})]"
        return self.evaluate(f"{found}.map(it => it.getAttribute({name!r}))")

    def box(self, selector):
        found = f"document.querySelector({selector!r})"
        return self.evaluate(f"{found}.getBoundingClientRect().toJSON()")

    def press(self, key):
        code, text = {"Tab": (9, ""), "Enter": (13, "\r")}[key]
        named = {"key": key, "code": key, "windowsVirtualKeyCode": code}
        self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **named)
        self.call("Input.dispatchKeyEvent", type="keyUp", **named)

    def tab_to(self, selector):
        for _ in range(500):
            self.press("Tab")
            if self.evaluate(f"document.activeElement.matches({selector!r})"):
                return
        raise AssertionError(f"Tab does not reach {selector}")

    def drag(self, selector, start, end):
        """With the mouse, between those shares of its width."""
        box = self.box(selector)
        for kind, share in [("mousePressed", start), ("mouseMoved", end), ("mouseReleased", end)]:
            place = {"x": box["x"] + share * box["width"], "y": box["y"] + 40}
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def click(self, selector):
        self.evaluate(f"document.querySelector({selector!r}).click()")

    def seen(self, method):
        """The parameters of each such event since the page was opened."""
        return [event["params"] for event in self.events if event["method"] == method]

    def close(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()

    def _receive(self):
        while b"\0" not in self.unread:
            more = self.process.stdout.read1()
            assert more, "Chromium has ended"
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)
