"""`dyn-prof view`, and the job that the page and the guides are tried on."""

import http.client
import json
import sys
from urllib.parse import urlsplit

from harness import COMMAND, JOBS, wait_for


def start_training(job, fault):
    """Two ranks of `jobs/guides/train.py`, once they are at or past the step of its fault."""
    env = job.process_group(2) | {"FAULT": fault, "OMP_NUM_THREADS": "1"}
    script = JOBS / "guides" / "train.py"
    ranks = [job.spawn(sys.executable, script, env=env | {"RANK": it}) for it in "01"]
    least = 60 if fault == "hang" else 100

    def is_there():
        assert all(it.poll() is None for it in ranks), [it.output for it in ranks]
        return sum(it["step"] >= least for it in job.ranks()) == 2

    wait_for(is_there)
    return ranks


class Served:
    def __init__(self, job, *flags):
        self.process = job.spawn(COMMAND, "view", job.dir, "--json", *flags)
        wait_for(lambda: "\n" in self.process.output)
        self.url = json.loads(self.process.output)["url"]
        parts = urlsplit(self.url)
        self.origin, self.port, self._query = f"http://{parts.netloc}", parts.port, parts.query

    def part(self, route):
        return f"?{self._query}&part={route}"

    def get(self, relative, method="GET", **headers):
        """The status and the body."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        try:
            connection.request(method, f"/{relative}", headers=headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()
