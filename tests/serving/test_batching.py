"""Which requests go together, and what a fault in one costs the others."""

import asyncio
from dataclasses import replace

import pytest

import rmtui as api
from rmtui.data.messages import user_prompt
from rmtui.data.recipes.recipe import load_recipe
from rmtui.errors import EngineError, InputError, ServerError
from rmtui.items import Item
from rmtui.scorers.protocol import ScorerInfo
from rmtui.serving.batching import Batcher, Job, next_batch
from rmtui.serving.limits import Load, RefusalError, checked_load


def item(prompt, *responses):
    return Item.from_source(0, user_prompt(prompt), [(text,) for text in responses])


def jobs(prompts):
    return [Job([item(prompt, "yes")], Load(1, 10), {}) for prompt in prompts]


def prompts_of(batch):
    return "".join(job.items[0].prompt[0].content[0] for job in batch)


async def test_a_prompts_rollouts_go_together_however_far_apart_they_wait():
    assert prompts_of(next_batch(jobs("ab" * 200))) == "a" * 200
    assert len(next_batch(jobs("a" * 2000))) == 1024


async def test_a_group_that_has_only_begun_waits_for_one_batch():
    waiting = jobs("aaabbbc")
    assert prompts_of(next_batch(waiting)) == "aaabbb"
    assert prompts_of(next_batch(waiting)) == "aaabbbc"
    assert prompts_of(next_batch(jobs("abc"))) == "abc"
    waiting = jobs("abbb")  # the end of one group of four, and the beginning of the next
    assert prompts_of(next_batch(waiting, [waiting[0].group] * 3)) == "a"


@pytest.mark.parametrize("fault", [EngineError, InputError])
async def test_a_job_that_breaks_its_batch_fails_alone(monkeypatch, fault):
    scorer = api.open_scorer("baseline:longer")
    sizes, results = [], scorer.results

    def breaking(items):
        sizes.append(len(items))
        if any(each.prompt[0].content == ("c",) for each in items):
            raise fault("It broke.")
        return results(items)

    monkeypatch.setattr(scorer, "results", breaking)
    running = asyncio.create_task((batcher := Batcher(scorer)).run())
    answers = await asyncio.gather(*map(batcher.score, jobs("abcde")), return_exceptions=True)
    running.cancel()
    assert "It broke." in str(answers.pop(2))
    assert (sizes[0], [outcome.scores for (outcome,) in answers]) == (5, [[3]] * 4)


async def test_a_dead_server_is_asked_once_and_a_lone_client_waits_for_nobody(monkeypatch):
    scorer, sizes = api.open_scorer("baseline:longer"), []

    def dead(items):
        sizes.append(len(items))
        raise ServerError("It is gone.")

    monkeypatch.setattr(scorer, "results", dead)
    running = asyncio.create_task((batcher := Batcher(scorer)).run())
    for prompts in ("abc", "a", "b"):
        answers = await asyncio.gather(*map(batcher.score, jobs(prompts)), return_exceptions=True)
        assert set(map(str, answers)) == {"It is gone."}
    running.cancel()
    batcher._spare, batcher._waiting = 1, dict.fromkeys(jobs("a"))
    assert (sizes, batcher._patience()) == ([3, 1, 1], 0)


def test_the_work_of_judges_rubrics_and_steps_counts():
    about = ScorerInfo("m", "judge", "cpu", {}, {"scorer": {}}, requests_per_pair=2)
    assert checked_load([item("p", *"x" * 32)], about, None).sequences == 32 * 31
    rating = replace(about, kind="rating", requests_per_pair=0)
    for asked, info, recipe in [
        (item("p", *"x" * 33), about, None),
        (item("p", "step\n\n" * 2000), rating, load_recipe("steps-turns")),
        (
            replace(item("p", "x"), extra={"rubric": list(map(str, range(2000)))}),
            rating,
            load_recipe("rubric"),
        ),
    ]:
        with pytest.raises(RefusalError, match="sequences"):
            checked_load([asked], info, recipe)
