"""`rmtui serve` on a free port of this machine, and a client for it."""

import http.client
import json
import os
import re
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from tempfile import TemporaryFile

import psutil


class Served:
    def __init__(self, process, log):
        self.process, self._log, self.headers = process, log, {}
        until(lambda: "Serving" in self.log or process.poll() is not None)
        found = re.search(r"Serving .*http://127\.0\.0\.1:(\d+)", self.log)
        assert found, self.log
        self.port = int(found[1])

    @property
    def log(self):
        return os.pread(self._log.fileno(), 2**24, 0).decode()

    @property
    def worker(self):
        (worker,) = psutil.Process(self.process.pid).children()
        return worker

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)

    def send(self, path, body=None, **headers):
        """The connection, from which `reply` takes the answer."""
        content = json.dumps(body).encode() if isinstance(body, dict) else body
        connection = self.connect()
        connection.request("GET" if body is None else "POST", path, content, self.headers | headers)
        return connection

    def ask(self, path, body=None, **headers):
        return reply(self.send(path, body, **headers))

    def scores(self, row):
        status, answer = self.ask("/score", row)
        assert status == 200, answer
        return answer["scores"]

    @property
    def health(self):
        return self.ask("/health")[1]

    @contextmanager
    def held(self):
        """The model is at work on a request, and gets no further until the block ends."""
        (worker := self.worker).suspend()
        try:
            first = self.send("/score", {"prompt": "Wait.", "response": "Yes."})
            until(lambda: self.health["queue"] == 1)
            time.sleep(0.3)  # the longest that a batch waits for more
            yield first
        finally:
            if worker.is_running():
                worker.resume()


def reply(connection):
    with closing(connection):
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def serving(home, *options, limits=None, **environment):
    """`limits` stand in for those that would take long to reach."""
    script = f"from rmtui.serving import limits; vars(limits).update({limits or {}})"
    script += "; from rmtui.cli.main import main; main()"
    command = [sys.executable, "-c", script, "serve", "--port", "0", *map(str, options)]
    environment = os.environ | {"RMTUI_HOME": str(home)} | environment
    with (
        TemporaryFile("a+b") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=environment) as process,
    ):
        try:
            yield Served(process, log)
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()
