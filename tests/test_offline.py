"""Nothing reaches for a network, in Python or in native code, but for a server that is named."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest
from llama_server import LlamaServer
from walkthrough import COMMANDS, RUNS, interface, lay_out, unshared

# A user has none of the switches that the tests or a CI machine may have set.
SWITCHES = ("ORT_", "HF_HUB_OFFLINE", "HF_HUB_DISABLE", "TRANSFORMERS_", "DO_NOT_TRACK")
IN_ONE_PROCESS = """
import json, sys
from rmtui.cli.main import run
for code, command in json.loads(sys.argv[1]):
    assert run(command) == code, command
"""


@pytest.fixture
def url():
    """The address of a server that must never be called."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.fixture
def traced(tmp_path):
    """The words that start Python under strace, and its log of all threads and children."""
    log = tmp_path / "calls.log"
    strace = ["strace", "-fqq", "--seccomp-bpf", "-e", "trace=%network,execve", "-A", "-o", log]
    if not shutil.which("strace") or subprocess.run([*strace, "true"]).returncode:
        pytest.skip("strace is not installed, or may not trace here")
    return [*unshared("--net"), *strace, sys.executable], log


def reaching_out(log):
    """A name lookup counts too: it opens an Internet socket, or asks the system's resolver."""
    return [
        line for line in log.read_text().splitlines() if "AF_INET" in line or "connect(" in line
    ]


def test_no_command_and_no_engine_opens_a_network_socket(traced, url, tmp_path, sql, request):
    python, log = traced
    lay_out(tmp_path)
    (tmp_path / "linked.json").write_text(
        json.dumps({"prompt": "p", "chosen": "a", "rejected": "b", "image": f"{url}/a.png"})
    )
    commands = [*COMMANDS]
    if os.environ.get("RMTUI_TEST_OPTIMUM"):
        encoder = str(request.getfixturevalue("minilm_bundle"))
        commands.append(("run", "suite", "--model", encoder, "--no-images", "--db", "other.db"))
    refused = [("data", "check", "linked.json"), ("sql", f"FROM '{url}/a.parquet'")]
    refused += [("run", "suite", "--model", url.replace("http", "https"))]
    refused += [("run", "suite", "--model", url, "--as", "head")]
    plan = [(0, command) for command in commands] + [(2, command) for command in refused]
    environment = {k: v for k, v in os.environ.items() if not k.startswith(SWITCHES)}
    place = {"cwd": tmp_path, "env": environment | {"TERM": "xterm-256color", "USER": "user"}}

    done = subprocess.run(
        [*python, "-c", IN_ONE_PROCESS, json.dumps(plan)], **place, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    with interface([*python, "-m", "rmtui"], **place) as terminal:
        terminal.sees("implicit")
        terminal.press("\r")
        terminal.sees("Margin")

    assert {row["run"] for row in sql("FROM runs WHERE status = 'done' AND done = 2")} == RUNS
    assert log.read_text().count("rmtui.kernels.worker") >= len(RUNS), "the workers were not traced"
    assert reaching_out(log) == []
    assert not (tmp_path / "mark").exists()
    # The same watch does notice a socket that native code opens.
    subprocess.run([*python, "-c", "import ctypes; ctypes.CDLL(None).socket(2, 1, 0)"], check=True)
    assert len(reaching_out(log)) == 1


def test_a_server_is_called_only_to_score(traced, tiny_bundle, write_rows):
    python, log = traced
    python = python[python.index("strace") :]  # the server is outside any new namespace

    def trace(*commands):
        log.write_text("")
        plan = json.dumps([(0, command) for command in commands])
        subprocess.run([*python, "-c", IN_ONE_PROCESS, plan], check=True, capture_output=True)
        return [line for line in reaching_out(log) if "connect(" in line or "send" in line]

    data = str(write_rows([{"prompt": "p", "chosen": "a", "rejected": "b"}]))
    with LlamaServer(tiny_bundle) as server:
        calls = trace(("run", data, "--model", f"http://localhost:{server.port}", "--name", "it"))
        own = f'sin_port=htons({server.port}), sin_addr=inet_addr("127.0.0.1")'
        assert calls
        assert [line for line in calls if own not in line] == []
        assert trace(("report", "it"), ("runs",), ("models",)) == []


def test_sql_installs_nothing_and_reaches_no_url(rmtui, sql, url):
    names = "'autoinstall_known_extensions', 'autoload_known_extensions', 'enable_external_access'"
    switches = sql(f"SELECT value FROM duckdb_settings() WHERE name IN ({names})")
    assert switches == [{"value": "false"}] * 3
    for query in (
        f"INSTALL httpfs FROM '{url}'",
        "LOAD httpfs",
        f"FROM read_csv('{url}/a.csv')",
        f"ATTACH '{url}/a.duckdb'",
        f"COPY runs TO '{url}/a.csv'",
        "SET autoinstall_known_extensions = true",
        "RESET lock_configuration",
    ):
        assert rmtui("sql", query).code == 2, query
