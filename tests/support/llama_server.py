"""llama.cpp's own server on a free port, and a proxy in front of it that adds faults."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

PROGRAM = shutil.which(os.environ.get("RMTUI_TEST_LLAMA_SERVER", "llama-server"))


def call(port, path, body=None, headers=()):
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(
            "POST" if body else "GET", path, body and json.dumps(body), dict(headers)
        )
        response = connection.getresponse()
        return response.status, json.loads(response.read())


class LlamaServer:
    """Serves a bundle's GGUF files until it is killed."""

    def __init__(self, bundle, *options, port=None):
        if not PROGRAM:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("llama-server is not installed")
        if port is None:
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
        self.port, self.url, projector = port, f"http://127.0.0.1:{port}/v1", "projector.gguf"
        command = [PROGRAM, "--offline", "--host", "127.0.0.1", "--port", port]
        command += ["--device", "none", "--no-mmproj-offload"]  # this build has Vulkan too
        command += ["--threads", os.environ.get("RMTUI_THREADS", -1)]
        command += ["--model", Path(bundle, "model.gguf"), *options]
        command += ["--mmproj", Path(bundle, projector)] * Path(bundle, projector).exists()
        with tempfile.TemporaryFile() as log:
            self.process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
            while self.process.poll() is None:
                with suppress(OSError):
                    if call(port, "/health")[0] == 200:
                        return
                time.sleep(0.05)
            log.seek(0)
            raise RuntimeError(log.read().decode(errors="replace")[-2000:])

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Proxy(ThreadingHTTPServer):
    """`fault(path, body, forward)` returns a status and JSON, or None to drop the connection.

    With an `owner` it passes for another kind of server, which has only OpenAI's own paths.
    """

    request_queue_size = 64

    def __init__(self, port, fault=None, owner=None, **listed):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port, self.owner, self.listed, self.seen = port, owner, listed, []
        self.fault = fault or (lambda path, body, forward: forward(body))
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def forward(self, path, body, headers):
        if self.owner and not path.startswith("/v1/"):
            return 404, {}
        if self.owner and body and body["max_tokens"] == 1:
            body = body | {"logit_bias": [["x", 1000]]}  # llama-server refuses half a character
        status, answer = call(self.port, path, body, headers)
        if self.owner and path == "/v1/models":
            return status, {"data": [{"id": "judge", "owned_by": self.owner, **self.listed}]}
        return status, answer

    def chats(self, containing=""):
        chats = (body for path, body in self.seen if path.endswith("chat/completions"))
        return [body for body in chats if containing in json.dumps(body["messages"])]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body, proxy = json.loads(content) if content else None, self.server
        key = {name: value for name, value in self.headers.items() if name == "Authorization"}
        proxy.seen.append((self.path, body))
        with suppress(OSError):  # the server behind it, or rmtui, has gone
            if found := proxy.fault(self.path, body, lambda b: proxy.forward(self.path, b, key)):
                status, answer, *headers = found
                self.send_response(status)
                for header in headers:
                    self.send_header(*header)
                self.send_header("Content-Length", len(content := json.dumps(answer).encode()))
                self.end_headers()
                self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass
