"""Users' text as a terminal may show it, and command lines as this platform's users type them."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence

# Control characters are shown by their symbols, so that an escape code cannot act. Direction
# overrides are shown too: they would reorder the text around them.
_VISIBLE = {
    **{code: chr(0x2400 + code) for code in range(0x20) if chr(code) not in "\n\t"},
    0x7F: "\u2421",
    **{code: f"\\x{code:02x}" for code in range(0x80, 0xA0)},
    **{code: f"\\u{code:04x}" for code in (*range(0x202A, 0x202F), *range(0x2066, 0x206A))},
}


def printable(text: str) -> str:
    return text.replace("\r\n", "\n").translate(_VISIBLE)


def single_line(text: str) -> str:
    return " ".join(printable(text).split())


def split_command(line: str) -> list[str]:
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape = ""  # a backslash parts folders
    return list(words)


def _home() -> str:
    """A pattern for the user's home, whose name is often the login name."""
    home = os.path.expanduser("~")
    spellings = {each.rstrip(os.sep) for each in (home, os.path.realpath(home))} - {"", "~"}
    return rf"(?:{'|'.join(map(re.escape, spellings)) or '(?!)'})(?![^\\/])"


def without_home(text: str) -> str:
    return re.sub(rf"(?<![\w./\\-]){_home()}", "~", text)


def join_command(words: Sequence[str]) -> str:
    """A path in the user's home begins with ~. A shell expands that, and on Windows rmtui does."""
    homes = [re.match(_home(), word) for word in words]
    rests = [word[home.end() :] if home else word for word, home in zip(words, homes, strict=True)]
    if sys.platform == "win32":
        return subprocess.list2cmdline("~" * bool(h) + r for h, r in zip(homes, rests, strict=True))
    return " ".join(
        f"~/{rest[1:] and _quoted(rest[1:])}" if home else _quoted(rest)
        for home, rest in zip(homes, rests, strict=True)
    )


def _quoted(word: str) -> str:
    """Double quotes keep a query readable, where the shell would expand nothing inside them."""
    return f'"{word}"' if "'" in word and not set(word) & set('"$`\\!') else shlex.quote(word)
