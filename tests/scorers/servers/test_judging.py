"""A judge in llama-server gives its bundle's own scores."""

import json
import shlex
from dataclasses import replace

import pytest
from llama_server import LlamaServer, Proxy
from served_judge import ROWS, here

import rmtui as api
from rmtui.errors import InputError
from rmtui.kernels.address import loopback
from rmtui.runs.trials import Trial
from rmtui.store.runs import find_run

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
KEY = "sk-not-to-be-seen"


def scored(model, prompt="Question?", responses=("Yes.", "No!"), **options):
    with api.open_scorer(model, **options) as scorer:
        return scorer.score(prompt, responses, rubric=["It is true.", "It is kind."])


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
