"""One user's whole visit, for the proof of being offline and for the check of the binary."""

import fcntl
import os
import pty
import re
import select
import shutil
import struct
import subprocess
import termios
import time
from contextlib import contextmanager
from functools import cache

import numpy as np
from safetensors.numpy import save_file

from rmtui.exporters.random_model import WIDTH, write_random_checkpoint

GIVE_UP_SECONDS = 120
RUN = ("run", "suite", "--limit", "2", "--name")
COMMANDS = [
    ("export", "checkpoint", "--out", "judge", "--quant", "q8_0"),
    ("export", "checkpoint", "--head", "head.safetensors", "--out", "head"),
    ("data", "make", "--out", "suite", "--n", "6"),
    (*RUN, "judge", "--model", "judge"),
    (*RUN, "writer", "--model", "judge", "--as", "rating", "--generate", "--max-new-tokens", "4"),
    (*RUN, "head", "--model", "head"),
    (*RUN, "implicit", "--model", "judge", "--reference", "head"),
    (*RUN, "length", "--model", "baseline:longer"),
    ("report", "judge", "--out", "report.html"),
    ("report", "head", "--out", "rows.parquet"),
    ("pack", "head", "implicit", "--out", "runs.rmtui", "--with-model"),
    ("unpack", "runs.rmtui", "--out", "received"),
    ("sql", "SELECT count(*), now(), uuid(), 1.5 FROM 'rows.parquet'"),
]
RUNS = {command[len(RUN)] for command in COMMANDS if command[0] == "run"}


def lay_out(folder):
    """What the commands start from. The checkpoint's own code would leave a mark if it ran."""
    source = write_random_checkpoint(folder / "checkpoint")
    (source / "custom.py").write_text(f"open({str(folder / 'mark')!r}, 'w')")
    config = (source / "config.json").read_text()
    hook = '{"auto_map": {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"},'
    (source / "config.json").write_text(config.replace("{", hook, 1))
    head = np.random.default_rng(0).standard_normal((1, WIDTH), np.float32)
    save_file({"weight": head}, folder / "head.safetensors")


@cache
def unshared(*kinds):
    """The words that give a command namespaces of its own, or none where that is not allowed."""
    words = (shutil.which("unshare"), "--map-root-user", *kinds)
    allowed = words[0] and not subprocess.run([*words, "true"], capture_output=True).returncode
    return words if allowed else ()


class Terminal:
    def __init__(self, descriptor):
        self._descriptor, self._seen = descriptor, b""

    def press(self, keys):
        self._seen = b""
        os.write(self._descriptor, keys.encode())

    @property
    def text(self):
        return re.sub(r"\x1b\[[0-9;?<>$]*[a-zA-Z]", "", self._seen.decode(errors="replace"))

    def read(self):
        """False once the program has let go of the terminal."""
        try:
            if select.select([self._descriptor], [], [], 1)[0]:
                self._seen += (more := os.read(self._descriptor, 1 << 16))
                return bool(more)
        except OSError:
            return False
        return True

    def sees(self, words):
        deadline = time.monotonic() + GIVE_UP_SECONDS
        while words not in self.text:
            assert self.read() and time.monotonic() < deadline, (
                f"No {words!r} in {self.text[:9000]}"
            )


@contextmanager
def interface(command, size=(40, 120), **options):
    """The TUI on a real terminal. It must end well when it is told to quit."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen(command, **streams, **options, start_new_session=True)
    os.close(theirs)
    try:
        yield (terminal := Terminal(ours))
        terminal.press("\x11")  # Ctrl-Q
        deadline = time.monotonic() + GIVE_UP_SECONDS
        while terminal.read() and time.monotonic() < deadline:
            pass
        assert process.wait(GIVE_UP_SECONDS) == 0, terminal.text
    finally:
        if process.poll() is None:
            os.killpg(process.pid, 9)
        os.close(ours)
