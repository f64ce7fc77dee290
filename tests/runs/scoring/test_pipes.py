"""`rmtui score` with - for its data, its output or both."""

import gzip
import json
import signal
import subprocess
import sys

import pytest

from rmtui.cli.main import run
from rmtui.data.files.piped_rows import piped_rows

LONGER = ("--model", "baseline:longer")
ROWS = [{"id": n, "prompt": f"Q{n}", "responses": ["é" * n, "bb"], "gold": [0, 1]} for n in (1, 3)]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
SCORED = [row | {"scores": [row["id"], 2]} for row in ROWS]


def rows_in(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.fixture
def score(capfd, tmp_path, monkeypatch):
    """In this process, with `given` on the standard input."""

    def invoke(given, *arguments):
        (tmp_path / "given").write_bytes(given if isinstance(given, bytes) else given.encode())
        with open(tmp_path / "given") as stdin:
            monkeypatch.setattr(sys, "stdin", stdin)
            code = run(["score", *map(str, arguments)])
        out, err = capfd.readouterr()
        return code, out, err

    monkeypatch.chdir(tmp_path)
    return invoke


def started():
    command = [sys.executable, "-m", "rmtui", "score", "-", "--out", "-", *LONGER]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # A shell's background job ignores Ctrl-C, and so would its children, unless it is handled.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, bufsize=0, **pipes)
    finally:
        signal.signal(signal.SIGINT, earlier)


@pytest.mark.parametrize("ending", ["end", "interrupt", "reader leaves"])
def test_each_line_is_answered_before_the_next_is_written(ending):
    if ending == "interrupt" and sys.platform == "win32":
        pytest.skip("no signal can be sent there")
    with started() as process:
        for row, expected in zip(ROWS, SCORED, strict=True):
            process.stdin.write(json.dumps(row).encode() + b"\n")
            assert json.loads(process.stdout.readline()) == expected
        if ending == "end":
            process.stdin.close()
        elif ending == "interrupt":
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
            process.stdin.write(LINES.encode())
        assert process.wait(60) == (130 if ending == "interrupt" else 0)
        assert process.stdout.closed or process.stdout.read() == b""
        assert b"Traceback" not in process.stderr.read()


def test_a_pipe_gets_the_scores_of_a_file_and_shares_prompts(score, tiny_bundle, write_rows):
    rows = [{"prompt": "Say it. " * 40, "response": f"{n}", "image": "a.png"} for n in range(6)]
    path, model = write_rows(rows), ("--model", tiny_bundle, "--as", "rating", "--json")
    code, out, err = score(path.read_text(), "-", "--out", "-", *model)
    expected = rows_in(score("", path, "--out", "-", *model)[1])
    assert code == 0
    assert rows_in(out) == [e | {"scores": pytest.approx(e["scores"], abs=2e-3)} for e in expected]
    work = json.loads(err[err.index("{") :])["work"]
    assert work["tokens_evaluated"] < work["tokens_requested"] / 2


def test_a_bad_line_is_answered_in_its_place(score):
    bad = [b'{"prompt": ', b"[1]", b'{"prompt": "caf\xe9", "response": "a"}', b'{"prompt": "p"}']
    bad += [b"{} {}", b'{"prompt": "p", "responses": ["a.png", "b.png"]}']
    first, last = LINES.encode().splitlines()
    code, out, _ = score(b"\n".join([first, b"", *bad, last]), "-", "--out", "-", *LONGER)
    head, *middle, tail = rows_in(out)
    assert (code, [head, tail], middle[0]["unread"]) == (3, SCORED, '{"prompt": ')
    assert [row["scores"] for row in middle] == [None] * len(bad)
    assert all(f"line {n}" in row["score_error"] for n, row in enumerate(middle, 3))
    assert "--column response_images=none" in middle[-1]["score_error"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_is_read_however_it_is_saved_and_cut(encoding):
    content = iter(LINES.replace("\n", "\r\n").encode(encoding))
    stated = encoding if encoding == "cp1252" else None
    batches = piped_rows(
        lambda _: bytes([b] if (b := next(content, None)) is not None else []), stated
    )
    assert [[record.fields for record in batch] for batch in batches] == [[row] for row in ROWS]


def test_a_line_past_the_limit_is_not_kept(monkeypatch):
    monkeypatch.setattr("rmtui.data.files.piped_rows.MAX_ROW_SIZE", 200)
    chunks = iter([b"x" * 150] * 6 + [b"\n" + LINES.encode()])
    ((large, *others),) = piped_rows(lambda _: next(chunks, b""))
    assert (len(large.fields["unread"]), "larger than" in large.fields.error) == (300, True)
    assert [record.fields for record in others] == ROWS


def test_a_pipe_into_a_file_and_its_filters(score, tmp_path):
    assert score(LINES, "-", "--out", "out.json", *LONGER)[0] == 0
    assert json.loads((tmp_path / "out.json").read_text("utf-8")) == SCORED
    assert score(LINES, "-", "--out", "out.parquet", *LONGER)[0] == 0
    out = score("", "out.parquet", "--out", "-", "--keep", "best", *LONGER)[1]
    assert [row["completion"] for row in rows_in(out)] == ["bb", "ééé"]
    out = score(LINES, "-", "--out", "-", "--keep", "disputed", *LONGER)[1]
    assert [row["id"] for row in rows_in(out)] == [3]


def test_what_is_no_pipe_of_rows_is_refused(score, tmp_path):
    (tmp_path / "mine.jsonl").write_text(LINES, "utf-8")
    for given, arguments, words in [
        ("", ("-", "--out", "new.jsonl"), "has no rows"),
        (gzip.compress(LINES.encode()), ("-", "--out", "-"), "Unpack it"),
        (LINES, ("-", "mine.jsonl", "--out", "-"), "either - or files"),
        (LINES, ("-", "--out", "mine.jsonl"), "left as it is"),
    ]:
        code, out, err = score(given, *arguments, *LONGER)
        assert (code, out, words in err) == (2, "", True)
    assert {path.name for path in tmp_path.iterdir()} <= {"given", "mine.jsonl", "home"}
