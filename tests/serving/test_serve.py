"""Real servers, which the tests start on loopback."""

import asyncio
import base64
import io
import json
import re
import socket
import struct
import zlib
from pathlib import Path

import aiohttp
import psutil
import pytest
import transformers
from PIL import Image
from served import reply, serving, until

from rmtui.serving import limits
from rmtui.serving.access import Access

OPTIONS = ("--image-size", 64, "--max-tokens", 600)
ROW = {"prompt": "Name a colour.", "responses": ["Blue.", "Seven, I think."]}
TOKEN = "a secret of some length"


def chat(*texts):
    """From the last, which is the user's, backwards."""
    roles = ["user", "assistant", "user", "system"]
    return [{"role": r, "content": t} for r, t in zip(roles, texts[::-1], strict=False)][::-1]


def png(colour="red", size=(40, 30)):
    Image.new("RGB", size, colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def encoded(content):
    return f"data:image/png;base64,{base64.b64encode(content).decode()}"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    (root := folder / "root").mkdir()
    (folder / "root-beside").mkdir()
    for name in ("root/a.png", "outside.png", "root-beside/a.png"):
        (folder / name).write_bytes(png())
    (root / "inner.png").symlink_to("a.png")
    (root / "link.png").symlink_to(folder / "outside.png")
    (root / "up").symlink_to(folder)
    return root


@pytest.fixture(scope="module")
def server(head, root, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    options = "--model", head, *OPTIONS, "--image-root", root, "--max-queue", 20
    with serving(home, *options, TMPDIR=str(home)) as served:
        served.home = home
        yield served


@pytest.fixture(scope="module")
def guarded(tiny_checkpoint, tmp_path_factory):
    """A baseline, so that a score is the length of what was read as the response."""
    options = "--model", "baseline:longer", "--policy", tiny_checkpoint
    home, lower = tmp_path_factory.mktemp("home"), {"MAX_HELD": 5000, "BODY_SECONDS": 2}
    with serving(home, *options, limits=lower, RMTUI_TOKEN=TOKEN) as served:
        served.headers = {"Authorization": f"Bearer {TOKEN}"}
        yield served


@pytest.fixture(scope="module")
def tokenizer(tiny_checkpoint):
    return transformers.AutoTokenizer.from_pretrained(tiny_checkpoint)


@pytest.fixture
def by_run(rmtui, sql, write_rows):
    def scores(rows, *options):
        assert rmtui("run", write_rows(rows), *options).code == 0
        found = sql("SELECT score FROM scores ORDER BY row, source_position")
        return pytest.approx([row["score"] for row in found], abs=2e-3)

    return scores


def posted(url, body):
    """As both trainers post."""

    async def post():
        async with aiohttp.ClientSession() as session, session.post(url, json=body) as response:
            response.raise_for_status()
            return await response.json()

    return asyncio.run(post())


def as_openrlhf(tokenizer, messages, response, stop=True):
    prompt = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    ids = [tokenizer.encode(text, add_special_tokens=False) for text in (prompt, f" {response}")]
    query = tokenizer.decode([*ids[0], *ids[1], *[tokenizer.eos_token_id] * stop])
    return {"query": [query], "prompts": [prompt], "labels": [""]}


def as_verl(tokenizer, messages, response):
    talk = [*messages, {"role": "assistant", "content": response}]
    text = tokenizer.apply_chat_template(talk, tokenize=False).removeprefix(tokenizer.bos_token)
    return {"model": "any/path", "input": text, "activation": False}


def test_rows_get_the_scores_of_run_in_their_own_order(server, head, by_run):
    rows = [
        ROW | {"gold": [0, 1]},
        {"prompt": chat("Be brief.", "Hi", "Hello", "Why?"), "chosen": "So.", "rejected": "No."},
        ROW | {"prompt": chat([{"type": "image", "image": encoded(png())}, "Name a colour."])},
    ]
    found = [score for row in rows for score in server.scores(row)]
    assert found == by_run(rows, "--model", head, *OPTIONS)
    assert abs(found[0] - found[1]) > 0.01 < abs(found[0] - found[4])
    for field in ("response", "completion"):
        single = server.scores({"prompt": ROW["prompt"], field: ROW["responses"][1]})
        assert single == pytest.approx(found[1:2], abs=2e-3)
    assert server.scores({"prompt": "Which file?", "response": "cat.png"})
    assert list(server.home.glob("rmtui-*/*")) == []
    assert server.health.items() >= {"status": "ok", "kind": "head", "queue": 0}.items()


@pytest.mark.parametrize("kind", ["head", "rating"])
def test_the_trainers_requests_get_the_scores_of_run(
    kind, server, head, tiny_bundle, tokenizer, by_run, home
):
    prompts = [chat("Name a colour."), chat("Be brief.", "Hi", "Hello", "Why é?\n")]
    responses = ["Blue.\n", "", "user: <|im_start|> and <image> are text"]
    options = ("--model", head) if kind == "head" else ("--model", tiny_bundle, "--as", kind)
    expected = by_run([{"prompt": p, "responses": responses} for p in prompts], *options)
    rollouts = [(tokenizer, prompt, response) for prompt in prompts for response in responses]

    def check(served):
        url = f"http://127.0.0.1:{served.port}"
        for stop in (True, False):
            answers = [posted(f"{url}/get_reward", as_openrlhf(*r, stop)) for r in rollouts]
            assert [reward for answer in answers for reward in answer["rewards"]] == expected
        answers = [posted(f"{url}/classify", as_verl(*rollout)) for rollout in rollouts]
        assert [answer["data"][-1]["probs"][-1] for answer in answers] == expected

    if kind == "head":
        check(server)
    else:
        with serving(home, *options) as served:
            check(served)


def test_verls_reward_function_in_the_manual(server, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/serve.md").read_text("utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(code.replace("8000", str(server.port)), names := {})
    given = {"data_source": "", "ground_truth": "", "extra_info": {"prompt": ROW["prompt"]}}
    reward = asyncio.run(names["compute_score"](solution_str="Blue.", **given))
    assert reward == pytest.approx(server.scores(ROW)[0], abs=2e-3)


def test_no_trainer_gets_a_number_for_what_was_not_scored(server, tokenizer):
    long, short = (tokenizer, chat("Why?"), "x" * 700), (tokenizer, chat("Why?"), "So.")
    both = {name: as_openrlhf(*short)[name] + value for name, value in as_openrlhf(*long).items()}
    foreign = "<|user|>\nWhy?</s>\n<|assistant|>\n"
    for path, body, status, words in [
        ("/get_reward", both, 422, "Text 1 has no score (too_long)"),
        ("/classify", as_verl(*long), 422, "too_long"),
        ("/score", ROW | {"prompt": "x" * 700}, 422, "the limit is 600"),
        ("/get_reward", {"query": [f"{foreign}So."], "prompts": [foreign]}, 400, "--policy"),
        ("/get_reward", both | {"prompts": ["one"]}, 400, "differ in length"),
        ("/get_reward", as_openrlhf(tokenizer, chat("<image>What?"), "A cat."), 400, "images"),
        ("/classify", {"input": "Why? So.", "use_activation": False}, 400, "chat template"),
        ("/classify", {"input": as_verl(*short)["input"]}, 400, "not probabilities"),
        ("/classify", as_verl(*short) | {"truncate_prompt_tokens": 5}, 400, "never cuts"),
        ("/classify", as_verl(*short) | {"input": [[1, 2]]}, 400, "list of texts"),
    ]:
        found, answer = server.ask(path, body)
        assert (found, list(answer)) == (status, ["error"])
        assert words in answer["error"] and answer["error"] in server.log
    # OpenRLHF sends its other servers nothing.
    assert server.ask("/get_reward", {"query": [], "prompts": [], "labels": []})[1]["rewards"] == []


def test_a_policy_is_read_by_its_own_template_or_by_none(guarded, tokenizer):
    plain = {"query": [f"Why? So.{tokenizer.eos_token}"], "prompts": ["Why? "], "labels": [None]}
    for body in (as_openrlhf(tokenizer, chat("Why?"), "So."), plain):
        assert guarded.ask("/get_reward", body)[1]["rewards"] == [3]


def test_waiting_requests_share_their_prompt_and_a_bad_one_spoils_no_other(server):
    good = [{"prompt": "Say it. " * 50, "response": f"It is {n}."} for n in range(8)]
    alone = [server.scores(row)[0] for row in good]
    damaged = encoded(png(size=(400, 300))[:-40])
    bad = [good[0] | {"response": "x" * 700}, good[0] | {"image": damaged}]
    with server.held() as first:
        before = server.health["work"]
        sent = [server.send("/score", row) for row in (*good[:4], *bad, *good[4:])]
        until(lambda: server.health["queue"] == 11)
    assert reply(first)[0] == 200
    answers = list(map(reply, sent))
    assert [status for status, _ in answers] == [200] * 4 + [422] * 2 + [200] * 4
    merged = [answer["scores"][0] for status, answer in answers if status == 200]
    assert merged == pytest.approx(alone, abs=2e-3)
    evaluated = server.health["work"]["tokens_evaluated"] - before["tokens_evaluated"]
    assert 350 < evaluated < 2 * 350


def test_a_full_queue_is_429_and_a_client_that_leaves_gives_up_its_place(server):
    with server.held() as first:
        sent = [server.send("/score", ROW) for _ in range(19)]
        until(lambda: server.health["queue"] == 20)
        assert server.ask("/score", ROW)[0] == 429
        sent.pop().close()
        until(lambda: server.health["queue"] == 19)
        sent.append(server.send("/score", ROW))
    assert [reply(connection)[0] for connection in (first, *sent)] == [200] * 20


def test_bodies_that_wait_are_limited_in_size_and_time(guarded):
    assert guarded.ask("/score", ROW | {"prompt": "x" * 5000})[0] == 429
    assert guarded.ask("/score", b" " * 4000, **{"Content-Length": 4001})[0] == 408
    assert guarded.scores(ROW | {"prompt": "x" * 4000})


def test_a_dead_worker_is_replaced(server):
    expected = pytest.approx(server.scores(ROW), abs=2e-3)
    with server.held() as first:
        second, dead = server.send("/score", ROW), server.worker
        dead.kill()
        assert (reply(first)[0], reply(second)[1]["scores"]) == (200, expected)
    assert server.worker != dead


def test_sigterm_finishes_what_was_accepted(head, home):
    def refuses():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", served.port))

    with serving(home, "--model", head) as served:
        with served.held() as first:
            sent = [served.send("/score", ROW) for _ in range(3)]
            until(lambda: served.health["queue"] == 4)
            worker = served.worker
            served.process.terminate()
            until(refuses)
            served.process.terminate()
        assert [reply(connection)[0] for connection in (first, *sent)] == [200] * 4
        assert served.process.wait() == 0
        assert not worker.is_running() and "Traceback" not in served.log


def test_it_listens_on_loopback_alone(server):
    sockets = psutil.Process(server.process.pid).net_connections()
    assert [each.laddr for each in sockets if each.status == "LISTEN"] == [
        ("127.0.0.1", server.port)
    ]


@pytest.mark.parametrize(
    ("host", "token", "words"),
    [
        ("0.0.0.0", "", "Set RMTUI_TOKEN"),
        ("::", " ", "Set RMTUI_TOKEN"),
        ("0.0.0.0", "short", "too short"),
        ("some-name", TOKEN, "not an IP address"),
    ],
)
def test_another_address_needs_a_token(rmtui, monkeypatch, host, token, words):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it would bind"))
    monkeypatch.setenv("RMTUI_TOKEN", token)
    outcome = rmtui("serve", "--model", "baseline:longer", "--host", host)
    assert (outcome.code, words in outcome.err) == (2, True)


def test_on_another_address_a_name_must_be_this_machines(monkeypatch):
    monkeypatch.setenv("RMTUI_TOKEN", TOKEN)
    access, signed = Access.of("0.0.0.0"), {"Authorization": f"Bearer {TOKEN}"}
    for host in ("192.0.2.1:8000", socket.gethostname()):
        access.check(signed | {"Host": host})
    for headers in (signed | {"Host": "example.org"}, {"Host": "192.0.2.1"}):
        with pytest.raises(limits.RefusalError):
            access.check(headers)


def test_a_port_in_use_is_found_before_the_model_is_opened(rmtui, server):
    outcome = rmtui("serve", "--model", "nothing", "--port", server.port)
    assert (outcome.code, f"Port {server.port} is in use" in outcome.err) == (2, True)


def test_the_token_is_needed_and_never_shown(guarded):
    for given in ("", "Bearer", f"Bearer {TOKEN}x", f"Other {TOKEN}", "Basic ?", "Bearer é"):
        assert guarded.ask("/score", ROW, Authorization=given)[0] == 401
    assert guarded.ask("/health", Authorization="")[0] == 401
    assert guarded.scores(ROW) == [5, 15]
    url = f"http://rmtui:{TOKEN.replace(' ', '%20')}@127.0.0.1:{guarded.port}/score"
    assert posted(url, ROW) == {"scores": [5, 15]}
    with socket.create_connection(("127.0.0.1", guarded.port)) as connection:
        connection.sendall(f"GET /health HTTP/1.1\r\nAuthorization : {TOKEN}\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)
    assert TOKEN not in guarded.log + str(psutil.Process(guarded.process.pid).cmdline())


def test_a_foreign_host_or_origin_is_refused(server):
    here = f"127.0.0.1:{server.port}"
    for host in ("example.org", "localhost.example.org", "127.0.0.1.example.org", "192.0.2.1", "["):
        assert server.ask("/score", ROW, Host=host)[0] == 403
    for origin in ("http://example.org", "null", "http://127.0.0.1:1", f"http://{here}.example"):
        assert server.ask("/score", ROW, Origin=origin)[0] == 403
    assert server.ask("/health", Host="example.org")[0] == 403
    for headers in ({"Host": "localhost:9"}, {"Host": "[::1]"}, {"Origin": f"http://{here}"}):
        assert server.ask("/score", ROW, **headers)[0] == 200


def test_a_path_is_read_only_under_the_image_root(server, guarded, root):
    def forms(path):
        part = [{"type": "image", "image": path}]
        yield from (ROW | {name: path} for name in ("image", "image_path"))
        yield ROW | {"images": [{"path": path}]}
        yield ROW | {"prompt": [{"role": "user", "content": part}]}
        yield {"prompt": "Draw.", "response": part}

    expected = pytest.approx(server.scores(ROW | {"image": encoded(png())}), abs=2e-3)
    for path in ("a.png", "inner.png", str(root / "a.png")):
        assert server.scores(ROW | {"image": path}) == expected
        assert {guarded.ask("/score", row)[0] for row in forms(path)} == {403}
    outside = ["../outside.png", "../root-beside/a.png", str(root.parent / "outside.png")]
    outside += ["link.png", "up/outside.png", "../absent", "a\0.png"]
    assert {server.ask("/score", row)[0] for path in outside for row in forms(path)} == {403}
    assert "holds no file" in server.ask("/score", ROW | {"image": "b.png"})[1]["error"]


def test_a_url_is_never_fetched(server):
    with socket.create_server(("127.0.0.1", 0)) as other:
        url = f"http://127.0.0.1:{other.getsockname()[1]}/a.png"
        part = {"type": "image_url", "image_url": {"url": url}}
        for given in ({"image": url}, {"image_url": url}, {"prompt": chat([part])}):
            assert server.ask("/score", ROW | given)[0] == 400
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


def claiming(edge, colour="red"):
    """A small PNG whose header gives another size."""
    content = png(colour)
    header = b"IHDR" + struct.pack(">II", edge, edge) + content[24:29]
    return encoded(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


def test_what_is_too_large_is_413(server):
    pictures = [encoded(png((n % 256, n // 256, 0), (1, 1))) for n in range(257)]
    for given, words in [
        ({"responses": ["a"] * 1025}, "1,024 sequences"),
        ({"prompt": "x" * 8000, "responses": ["a"] * 1000}, "characters"),
        ({"prompt": chat("") * 500, "responses": [""] * 1000}, "characters"),
        ({"image": claiming(9000)}, "pixels"),
        ({"image": claiming(60000)}, "pixels"),
        ({"images": [claiming(7000), claiming(7000, "blue")]}, "pixels"),
        ({"images": pictures}, "256 images"),
    ]:
        status, answer = server.ask("/score", ROW | given)
        assert (status, words in answer["error"]) == (413, True)
    assert server.ask("/score", b"", **{"Content-Length": limits.MAX_BODY + 1})[0] == 413
    assert server.ask("/score", iter([b" " * 2**20] * 65))[0] == 413  # with no stated length
    assert server.health["queue"] == 0


def test_a_body_that_is_no_row_is_400(server):
    rows = [{}, {"prompt": "p"}, {"prompt": "p", "responses": []}, ROW | {"prompt": 1.5}]
    texts = [b"", b"{", b"[1]", b"\xff", b"{}{}", b'{"a":' + b"[" * 10**5]
    for path in ("/score", "/get_reward", "/classify"):
        assert {server.ask(path, body)[0] for body in (*rows, *texts)} == {400}
    assert [server.ask(path)[0] for path in ("/", "/score")] == [404, 405]
    assert server.scores(b"\xef\xbb\xbf" + json.dumps(ROW, indent=1).encode())
    assert "Traceback" not in server.log
