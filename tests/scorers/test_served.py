"""A judge in llama-server gives its bundle's own scores. Faults come from a proxy before it."""

import itertools
import json
import math
import shlex
import shutil
import threading
import time
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from llama_server import LlamaServer, Proxy, call
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

import rmtui as api
from rmtui.errors import EngineError, InputError, ServerError
from rmtui.exporters.export import export
from rmtui.exporters.options import ExportOptions
from rmtui.exporters.random_model import write_random_checkpoint
from rmtui.items import Item, Message
from rmtui.kernels.address import loopback
from rmtui.runs.trials import Trial
from rmtui.scorers.hosted import build_scorer
from rmtui.scorers.spec import ScorerSpec, resolve
from rmtui.store.runs import find_run

ROWS = [
    {"prompt": f"Question {n}?", "chosen": f"Yes, {n * 7}.", "rejected": "No" + "!" * n}
    for n in range(6)
]
WRITING = """kind = "judge"
prompt = "{prompt} A: {response_a} B: {response_b}"
prefill = "A or B: "
labels = ["A", "B"]
generate = true
max_new_tokens = 6
top_k = 3
pattern = '([AB])'
pick = "first"
"""
EXACT = ("--ctx-size", 1024, "--flash-attn", "off", "-ctk", "f32", "-ctv", "f32")
KEY = "sk-not-to-be-seen"


def write_bundle(folder, nudge=0.0):
    """It writes only ASCII, and mostly A or B. `nudge` stands for a little more training."""
    # llama-server puts the token of two line breaks before an image.
    source = write_random_checkpoint(folder / "source", corpus=["\n\n", " A B C Y N"])
    tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    weights = load_file(source / "model.safetensors")
    head = weights["lm_head.weight"]
    head += nudge * np.random.default_rng(1).standard_normal(head.shape, np.float32)
    texts = (tokenizer.decode([token]) for token in range(len(head)))
    head[[not (text and text.isascii()) for text in texts]] = 0
    a, b = (tokenizer.encode(label).ids[0] for label in (" A", " B"))
    head[a], head[b] = 8 * head[a], -8 * head[a]
    save_file(weights, source / "model.safetensors", {"format": "pt"})
    return export(source, folder / "judge", ExportOptions(quant="f32")).folder


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return write_bundle(tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="module")
def other_bundle(bundle, tmp_path_factory):
    return write_bundle(tmp_path_factory.mktemp("other"), nudge=0.01)


@pytest.fixture(scope="module")
def server(bundle):
    with LlamaServer(bundle, *EXACT) as started:
        yield started


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setenv("RMTUI_SERVER_PATIENCE", "2")


@pytest.fixture
def recipe(tmp_path):
    def write(text):
        (tmp_path / "own.toml").write_text(text)
        return str(tmp_path / "own.toml")

    return write


@pytest.fixture
def scores(sql):
    query = "SELECT score FROM scores WHERE run = '{}' ORDER BY row, position"
    return lambda run: [row["score"] for row in sql(query.format(run))]


@pytest.fixture
def outcomes(sql):
    query = "SELECT status, detail FROM outcomes WHERE run = '{}' ORDER BY row"
    return lambda run: [(row["status"], row["detail"]) for row in sql(query.format(run))]


def is_item(body):
    return "Question" in json.dumps(body)


def scored(model, prompt="Question?", responses=("Yes.", "No!"), **options):
    with api.open_scorer(model, **options) as scorer:
        return scorer.score(prompt, responses, rubric=["It is true.", "It is kind."])


def here(url, **options):
    """A server needs no engine, so this saves starting a worker."""
    item = Item.from_source(0, [Message("user", ("Question?",))], [("Yes.",), ("No!",)])
    *_, finished = build_scorer(resolve(ScorerSpec(url, **options))).score([item])
    assert finished.results[0].status == "ok", finished
    return list(finished.results[0].scores)


def test_each_recipe_gives_the_bundles_scores(bundle, server):
    """Here "Yes" is three tokens, and "10" begins with "1"."""
    asked, rubric = ("Question?", ("Yes.", "No!", "Perhaps")), ["It is true.", "It is kind."]
    with api.open_scorer(bundle, device="cpu") as own, api.open_scorer(server.url) as served:
        for name in ("judge", "choice", "rating", "grade", "rubric"):
            for scorer in (own, served):
                scorer.change(replace(scorer.spec, recipe=name))
            expected = pytest.approx(own.score(*asked, rubric=rubric), abs=0.01)
            assert served.score(*asked, rubric=rubric) == expected, name


def test_a_run_and_what_builds_on_it(rmtui, sql, scores, store, bundle, server, write_rows):
    data = write_rows([*ROWS, {"prompt": "Question?", "chosen": "Same", "rejected": "Same"}])
    rmtui("run", data, "--model", bundle, "--name", "own", "--device", "cpu")
    report = rmtui("run", data, "--model", server.url, "--name", "served", "--json").json
    assert scores("served") == pytest.approx(scores("own"), abs=0.01)
    assert scores("served")[-2:] == [0, 0]
    assert report["work"]["tokens_evaluated"] < report["work"]["tokens_requested"]
    runs = sql("SELECT model, device FROM runs WHERE run = 'served'")
    assert runs == [{"model": "judge", "device": "server"}]
    counts = "SELECT tokens FROM inputs WHERE run = '{}' ORDER BY row, shown"
    assert sql(counts.format("served")) == sql(counts.format("own"))
    run = find_run(store, "served")
    assert run.identity["model"].keys() >= {"name", "file", "n_params", "template", "answers"}

    words = shlex.split(report["repeat"]["command"])[1:]
    assert words[words.index("--served-model") + 1] == "model.gguf"
    repeated = rmtui(*words, "--db", data.with_name("new.duckdb"), "--json").json
    assert (repeated["accuracy"], repeated["work"]["items_reused"]) == (report["accuracy"], 0)

    with Proxy(server.port) as moved:  # the same model at another port
        again = rmtui("run", data, "--model", moved.url, "--name", "again", "--json").json
        assert again["work"]["items_reused"] == 7
        assert moved.chats("Question") == []
    assert rmtui("probe", "served", "--only", "position", "--limit", 2).code == 0
    assert rmtui("jury", "own", "served", "--name", "both").code == 0
    swept = rmtui("sweep", data, "--model", server.url, "--model", bundle, "--device", "cpu")
    assert swept.code == 0, swept.err
    assert len(api.reward_function(server.url)(["Question?"] * 2, ["Yes.", "No!"])) == 2
    out = data.with_name("scored.jsonl")
    assert rmtui("score", data, "--model", server.url, "--out", out).code == 0
    assert json.loads(out.read_text().splitlines()[0])["scores"] == pytest.approx(
        scores("own")[:2], abs=0.01
    )
    trial = Trial(store, run)
    (attempts,) = trial.attempts(trial.recipe(), [0, 1])
    trial.close()
    assert [s for a in attempts for s in a.after.scores] == pytest.approx(
        scores("own")[:4], abs=0.01
    )


def test_written_verdicts_and_votes(rmtui, sql, scores, bundle, server, write_rows, recipe):
    def texts(model, name, *options):
        options = ("--model", model, "--name", name, "--recipe", path, *options)
        assert rmtui("run", write_rows(ROWS[:3]), *options).code == 0
        found = sql(f"FROM judgements WHERE run = '{name}' ORDER BY row, shown, vote")
        return [(row["text"], row["verdict"]) for row in found]

    path = recipe(WRITING + "probabilities = true")
    own = texts(bundle, "own", "--device", "cpu")
    assert texts(server.url, "served") == own
    assert {verdict for _, verdict in own} == {0, 1}
    assert scores("served") == pytest.approx(scores("own"), abs=0.01)
    path = recipe(WRITING)
    votes = texts(server.url, "votes", "--votes", 4, "--temperature", 20)
    assert len(votes) == 24
    assert len(set(votes[:4])) > 1


def test_images_are_seen(rmtui, scores, outcomes, server, write_rows):
    rows = [ROWS[0] | {"image": name} for name in ("a.png", "b.jpg", "missing.png")]
    assert rmtui("run", write_rows(rows), "--model", server.url, "--name", "seen").code == 3
    assert [status for status, _ in outcomes("seen")] == ["ok", "ok", "failed"]
    rmtui("run", write_rows(rows), "--model", server.url, "--name", "blind", "--no-images")
    assert len({round(each, 2) for each in [*scores("seen")[:4:2], scores("blind")[0]]}) == 3

    def drop_images(path, body, forward):
        for message in (body or {}).get("messages", []):
            if isinstance(message["content"], list):
                message["content"] = message["content"][-1]["text"]
        return forward(body)

    with Proxy(server.port, drop_images, owner="other") as proxy:
        refused = rmtui("run", write_rows(rows), "--model", proxy.url)
    assert (refused.code, "cannot see any" in refused.err) == (2, True)


def test_a_control_token_in_the_data_stays_text(rmtui, sql, server, write_rows):
    words = ["<end_of_utterance>", "<end_of_paragraph>"]
    rows = [{"prompt": "Question?", "chosen": f"A{word}B", "rejected": "No"} for word in words]
    done = rmtui("run", write_rows(rows), "--model", server.url)
    assert "control tokens" in done.err
    control, plain = sql("SELECT DISTINCT ON (row) text, tokens FROM inputs ORDER BY row")
    assert control["tokens"] == plain["tokens"] + len("\u200b".encode())
    assert words[1] in plain["text"]


def test_other_servers_need_only_the_protocol(rmtui, sql, server, write_rows):
    """This one's template trims a last space, and it takes reasoning out of the text."""

    def like_vllm(path, body, forward):
        if (body or {}).get("top_logprobs", 0) > 1000:
            return 400, {"error": {"message": "Requested sample logprobs of 1024"}}
        if body and body.get("continue_final_message"):
            body["messages"][-1]["content"] = " " + body["messages"][-1]["content"].strip()
        status, answer = forward(body and body | {"top_logprobs": 400, "logprobs": True})
        if body and body["max_tokens"] == 77:
            message = {"reasoning": "[[B]] perhaps", "content": "[[A]]"}
            answer["choices"][0] |= {"message": message, "finish_reason": "stop"}
        return status, answer

    with Proxy(server.port, like_vllm, owner="vllm", max_model_len=1024) as proxy:
        assert here(proxy.url) == pytest.approx(here(server.url), abs=0.01)
        notes = []
        assert scored(proxy.url, recipe="grade", on_event=notes.append) == [None, None]
        assert "does not continue an answer at ' '" in notes[-1].text
        writing = {"recipe": "brackets", "max_new_tokens": 77, "served_model": "judge"}
        options = [f"--{name.replace('_', '-')}={value}" for name, value in writing.items()]
        assert rmtui("run", write_rows(ROWS[:1]), "--model", proxy.url, *options).code == 0
    found = sql("SELECT text, verdict = shown[1] AS is_first FROM judgements")
    assert found == [{"text": "<think>[[B]] perhaps</think>[[A]]", "is_first": True}] * 2


@pytest.mark.parametrize(
    "address",
    [
        *("http://192.0.2.1:8080/v1", "http://judge.invalid/v1", "http://127.0.0.1.invalid/v1"),
        *("http://localhost.invalid/v1", "http://[2001:db8::1]/v1", "http://0.0.0.0:8080/v1"),
        *("http://2130706433/v1", "https://127.0.0.1/v1", "ftp://127.0.0.1/v1", "127.0.0.1:8080"),
        *("http://127.0.0.1:99999/v1", "http://127.0.0.1:0/v1", "http://[::1/v1", "http://"),
        *(f"http://127.0.0.1:{KEY}@judge.invalid/v1", f"http://127.0.0.1:8080/v1?key={KEY}"),
    ],
)
def test_an_address_is_refused_before_any_connection(address, monkeypatch):
    for name in ("socket.socket", "socket.getaddrinfo", "rmtui.scorers.hosted.Worker"):
        monkeypatch.setattr(name, lambda *_, name=name: pytest.fail(f"{name} was called"))
    with pytest.raises(InputError, match=r"http://127\.0\.0\.1:8080/v1") as refusal:
        api.open_scorer(address)
    assert KEY not in str(refusal.value)


def test_an_address_has_one_spelling():
    assert loopback("HTTP://LocalHost:11434") == "http://127.0.0.1:11434/v1"
    assert loopback("http://[::1]:8000/api/v1/#name") == "http://[::1]:8000/api/v1"


def test_what_cannot_work_is_refused_at_once(rmtui, server, bundle, write_rows, tmp_path):
    data = write_rows(ROWS)
    with Proxy(server.port) as proxy:
        for words, *command in [
            *(("--as judge", "run", "--as", kind) for kind in ("head", "implicit", "steps")),
            ("--as implicit", "run", "--reference", bundle),
            ("--refine", "run", "--refine", bundle),
            ("--device", "run", "--device", "cpu"),
            ("--arithmetic", "run", "--arithmetic", "float32"),
            ("--limit", "run", "--dry-run"),
            ("--limit", "data", "check"),
            ("needs a bundle", "sample", "--out", tmp_path / "samples.jsonl"),
            ("needs a bundle", "train", "--out", tmp_path / "trained"),
        ]:
            refused = rmtui(*command, data, "--model", proxy.url)
            assert (refused.code, words in refused.err) == (2, True), refused.err
        assert proxy.seen == []
    assert rmtui("run", data, "--model", bundle, "--served-model", "x").code == 2
    unknown = rmtui("run", data, "--model", server.url, "--served-model", "x")
    assert (unknown.code, "one of: model.gguf" in unknown.err) == (2, True)


@pytest.mark.no_shortcuts
def test_no_proxy_and_no_redirect_is_followed(server, monkeypatch):
    with Proxy(server.port) as elsewhere:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, elsewhere.url.removesuffix("/v1"))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        redirect = (307, {}, ("Location", f"{elsewhere.url}/models"))
        with Proxy(server.port, lambda *_: redirect) as proxy, pytest.raises(InputError) as refusal:
            scored(proxy.url)
        assert "follows no redirect" in str(refusal.value)
        assert (len(proxy.seen), elsewhere.seen) == (1, [])


def test_a_key_is_sent_and_never_kept(rmtui, sql, bundle, write_rows, home, monkeypatch):
    def quotes_the_key(path, body, forward):
        return (400, {"error": {"message": KEY}}) if "Question 1" in str(body) else forward(body)

    with LlamaServer(bundle, "--api-key", KEY) as locked, Proxy(locked.port, quotes_the_key) as at:
        command = ("run", write_rows(ROWS[:2]), "--model", at.url)
        for key in ("", f"{KEY}\nX: y"):
            monkeypatch.setenv("RMTUI_API_KEY", key)
            refused = rmtui(*command)
            assert (refused.code, "RMTUI_API_KEY" in refused.err) == (2, True)
            assert KEY not in refused.err
        monkeypatch.setenv("RMTUI_API_KEY", KEY)
        done = rmtui(*command)
    outcomes = sql("SELECT status, detail FROM outcomes ORDER BY row")
    assert [row["status"] for row in outcomes] == ["ok", "failed"]
    assert KEY not in str([done, outcomes, sql("FROM stored.runs")])
    assert not any(KEY.encode() in f.read_bytes() for f in home.rglob("*") if f.is_file())


def without_logprobs(path, body, forward):
    return forward(body and body | {"logprobs": False, "top_logprobs": None})


def without_usage(path, body, forward):
    status, answer = forward(body)
    return status, {key: answer[key] for key in answer.keys() - {"usage"}}


def with_logits(path, body, forward):
    status, answer = forward(body)
    return status, json.loads(json.dumps(answer).replace('"logprob": -', '"logprob": '))


def ending_the_prefill(path, body, forward):
    if body and body["messages"][-1]["role"] == "assistant":
        body["messages"][-1]["content"] += "<end_of_utterance>\nassistant:"
    return forward(body)


def dropping_the_prefill(path, body, forward):
    return forward(body and {**body, "messages": body["messages"][:1], **UNCONTINUED})


UNCONTINUED = {"continue_final_message": False, "add_generation_prompt": True}


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (without_logprobs, "gives no log-probabilities"),
        (with_logits, "are no log-probabilities"),
        (without_usage, "counts no tokens"),
        (ending_the_prefill, "does not continue"),
        (dropping_the_prefill, "does not continue"),
        (lambda *_: (200, ["a page"]), "not speaking"),
    ],
)
def test_a_server_that_cannot_follow_the_recipe_is_refused(server, fault, words):
    with Proxy(server.port, fault, owner="other") as proxy, pytest.raises(InputError, match=words):
        here(proxy.url)


def script(path, body, _, spelling=" {}"):
    """As small as a server can be. It lists no model, estimates its counts, takes only the
    protocol's own keys, and prefers the response that says Yes."""
    if not body:
        return 501, {}
    if "top_k" in body or not all(isinstance(m["content"], str) for m in body["messages"]):
        return 422, {"detail": "Unexpected input"}
    text = " ".join(message["content"] for message in body["messages"])
    first = "Yes." in text.partition("No!")[0]
    chances = {"A": 0.8, "B": 0.1} if first else {"A": 0.1, "B": 0.8}
    tops = [{"token": spelling.format(t), "logprob": math.log(p)} for t, p in chances.items()]
    choice = {"message": {"content": f"{time.time_ns()} [[{'BA'[first]}]]"}}
    if spelling and body.get("logprobs"):
        choice["logprobs"] = {"content": [tops[0] | {"top_logprobs": tops}]}
    return 200, {
        "choices": [choice],
        "usage": {"prompt_tokens": len(text) // 4, "completion_tokens": 5},
    }


@pytest.mark.parametrize("spelling", [" {}", "{}", "\u0120{}", ""])
def test_a_small_script_will_do_even_if_it_often_fails(spelling, home):
    """Without a spelling it gives no probabilities, and never writes the same twice."""
    faults = itertools.cycle(
        [False, None, False, (500, {}), False, False, False, False, False, (429, {})]
    )

    def flaky(*request):
        return script(*request, spelling) if (fault := next(faults)) is False else fault

    with Proxy(0, flaky if spelling == " {}" else partial(script, spelling=spelling)) as proxy:
        found = here(proxy.url, generate=not spelling)
    assert found == pytest.approx([math.log(8), -math.log(8)] if spelling else [1, 0])


@pytest.mark.parametrize("end", [None, (500, {})])
def test_a_server_that_breaks_during_the_checks_is_not_refused(end, home, monkeypatch):
    monkeypatch.setattr("rmtui.kernels.server_client._HICCUPS", ())
    with Proxy(0, script) as proxy:
        build_scorer(resolve(ScorerSpec(proxy.url)))
        for last in range(len(proxy.seen)):
            proxy.seen.clear()
            proxy.fault = lambda *asked, last=last: end if proxy.seen[last:] else script(*asked)
            with pytest.raises(ServerError, match="repeat the command"):
                build_scorer(resolve(ScorerSpec(proxy.url)))


def test_a_missing_label_fails_its_item_until_it_is_there(rmtui, outcomes, server, write_rows):
    def few(path, body, forward):
        return forward(body | {"top_logprobs": 20} if "Question 1" in str(body) else body)

    with Proxy(server.port, few) as proxy:
        command = ("run", write_rows(ROWS[:2]), "--name", "few", "--model")
        assert rmtui(*command, proxy.url).code == 3
    first, (status, detail) = outcomes("few")
    assert (first[0], status, "is not among the" in detail) == ("ok", "failed", True)
    assert rmtui(*command, server.url).code == 0


def test_a_draw_without_probabilities_is_made_again(server):
    def like_ollama(path, body, forward):
        if is_item(body) and body["seed"] < 2:
            return without_logprobs(path, body, forward)
        return forward(body)

    with Proxy(server.port, like_ollama) as proxy:
        assert here(proxy.url) == pytest.approx(here(server.url), abs=1e-3)


def test_a_model_that_ollama_runs_elsewhere_is_refused(server):
    def ollama(path, *_):
        return 200, {"version": "1"} if "version" in path else {"data": [{"id": "big:cloud"}]}

    with Proxy(server.port, ollama) as proxy, pytest.raises(InputError, match="another machine"):
        here(proxy.url)
    assert proxy.chats() == []


def cutting(path, body, forward):
    for message in (body or {}).get("messages", []):
        if isinstance(message["content"], str):
            message["content"] = message["content"][-500:]
    return forward(body)


@pytest.mark.parametrize("cuts", [False, True])
def test_a_long_prompt_is_set_aside(rmtui, outcomes, server, write_rows, cuts):
    rows = [ROWS[0], ROWS[1] | {"chosen": "long " * 300}]
    with Proxy(server.port, *([cutting, "other"] if cuts else [])) as proxy:
        rmtui("run", write_rows(rows), "--model", proxy.url, "--name", "long")
    assert [status for status, _ in outcomes("long")] == ["ok", "too_long"]


def test_requests_overlap_and_those_that_begin_alike_follow_each_other(rmtui, server, write_rows):
    four_at_once, busy, overlaps = threading.Barrier(4, timeout=60), Counter(), []
    arrivals = itertools.count()

    def watch(path, body, forward):
        if not is_item(body):
            return forward(body)
        question = body["messages"][0]["content"].splitlines()[0]
        overlaps.append(busy[question])
        busy[question] += 1
        if next(arrivals) < 4:
            four_at_once.wait()
        answer = forward(body)
        busy[question] -= 1
        return answer

    rows = [row | {"chosen": chosen} for chosen in ("One", "Two") for row in ROWS[:4]]
    with Proxy(server.port, watch) as proxy:
        assert rmtui("run", write_rows(rows), "--model", proxy.url).code == 0
    assert overlaps == [0] * 16


def test_passing_faults_are_outlasted(rmtui, outcomes, server, write_rows, monkeypatch):
    monkeypatch.setenv("RMTUI_SERVER_REQUESTS", "1")
    faults = [None, (503, {}), (429, {}), (500, {}), None, (503, {})]

    def flaky(path, body, forward):
        if "Question 3" in str(body):
            return 500, {"error": {"message": "This one crashes it"}}
        return faults.pop() if is_item(body) and faults else forward(body)

    with Proxy(server.port, flaky) as proxy:
        done = rmtui("run", write_rows(ROWS), "--model", proxy.url, "--name", "flaky")
    assert (done.code, "Trying again" in done.err) == (3, True)
    found = outcomes("flaky")
    assert "This one crashes it" in found.pop(3)[1]
    assert found == [("ok", None)] * 5


@pytest.mark.parametrize("how", ["broken", "frozen"])
@pytest.mark.usefixtures("impatient")
def test_a_server_that_answers_no_more_fails_no_item(rmtui, sql, server, write_rows, how):
    over = threading.Event()

    def fault(path, body, forward):
        if not proxy.chats("Question"):
            return forward(body)
        if how == "frozen":
            over.wait(60)
        return (500, {}) if "chat" in path else forward(body)

    with Proxy(server.port, fault) as proxy:
        stopped = rmtui("run", write_rows(ROWS), "--model", proxy.url)
        over.set()
    assert (stopped.code, "repeat the command" in stopped.err) == (3, True)
    assert sql("SELECT status, done FROM runs") == [{"status": "interrupted", "done": 0}]


@pytest.mark.usefixtures("impatient")
def test_a_killed_server_loses_and_repeats_nothing(
    rmtui, sql, scores, bundle, other_bundle, server, write_rows, tmp_path, monkeypatch
):
    monkeypatch.setenv("RMTUI_SERVER_REQUESTS", "1")
    data, served, answered = write_rows(ROWS), shutil.copytree(bundle, tmp_path / "judge"), []

    def kill_in_the_fourth_item(path, body, forward):
        if is_item(body) and len(answered) == 7:
            first.kill()
        answer = forward(body)
        answered.extend([json.dumps(body)] * is_item(body))
        return answer

    with LlamaServer(served, *EXACT) as first, Proxy(first.port, kill_in_the_fourth_item) as proxy:
        command = ("run", data, "--model", proxy.url, "--name", "night")
        assert rmtui(*command).code == 3
        assert sql("SELECT status, done FROM runs") == [{"status": "interrupted", "done": 3}]
        assert rmtui("resume", "night").code == 3

        # Its name, path and sizes are the same.
        shutil.copytree(other_bundle, served, dirs_exist_ok=True)
        with LlamaServer(served, *EXACT, port=first.port):
            refused = rmtui("resume", "night")
            assert (refused.code, "differ: model answers." in refused.err) == (2, True)
            other = rmtui("run", data, "--model", first.url, "--json").json
            assert other["work"]["items_reused"] == 0

        shutil.copytree(bundle, served, dirs_exist_ok=True)
        with LlamaServer(served, *EXACT, port=first.port):
            assert rmtui("resume", "night").code == 0
    assert len(answered) == len(set(answered)) == 12
    rmtui("run", data, "--model", server.url, "--name", "whole", "--no-reuse")
    assert scores("night") == pytest.approx(scores("whole"), abs=1e-3)


@pytest.mark.filterwarnings("ignore:.*Trying again")
@pytest.mark.parametrize("with_a_break", [False, True])
def test_a_model_that_is_swapped_in_adds_no_score(other_bundle, server, with_a_break):
    def swap(path, body, forward):
        if "Swap" in str(body) and proxy.port == server.port:
            proxy.port = other.port
            if with_a_break:
                return None
        return forward(body) if body else call(server.port, path)  # it says the same of itself

    with (
        LlamaServer(other_bundle, *EXACT) as other,
        Proxy(server.port, swap) as proxy,
        api.open_scorer(proxy.url) as scorer,
    ):
        before = scorer.score("Question?", ["Yes.", "No!"])
        with pytest.raises(EngineError, match="Another model"):
            scorer.score("Question? Swap.", ["Yes.", "No!"])
        with pytest.raises(EngineError, match="not the one it was"):
            scorer.score("Question?", ["Yes.", "No!"])
        proxy.port = server.port
        assert scorer.score("Question?", ["Yes.", "No!"]) == pytest.approx(before, abs=1e-3)
