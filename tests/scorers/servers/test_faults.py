"""A server's faults lose no score and make none wrong. They come from a proxy before it."""

import itertools
import json
import math
import shutil
import threading
import time
from collections import Counter
from functools import partial

import pytest
from llama_server import LlamaServer, Proxy, call
from served_judge import EXACT, ROWS, here, is_item

import rmtui as api
from rmtui.errors import EngineError, InputError, ServerError
from rmtui.scorers.hosted import build_scorer
from rmtui.scorers.spec import ScorerSpec, resolve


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
