"""The three kinds of request: each is read into items, and answered in its client's shape."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rmtui.bundle import MANIFEST
from rmtui.data.every_row import NoItem, RowReader
from rmtui.data.files.record import Record
from rmtui.data.plan import ReadOptions
from rmtui.errors import InputError
from rmtui.items import Item, Message
from rmtui.runs.loaded import LoadedScorer
from rmtui.runs.scoring.outcomes import Outcome, lone_item
from rmtui.serving.batching import Batcher, Job
from rmtui.serving.images import RequestImages
from rmtui.serving.limits import (
    MAX_CHARACTERS,
    MAX_SEQUENCES,
    RefusalError,
    check_size,
    checked_load,
    recipe_of,
)
from rmtui.serving.rendered import TemplateReader, Turns, template_reader

Reply = dict[str, Any]


class Endpoints:
    """`folder` takes the images that requests carry."""

    def __init__(
        self,
        scorer: LoadedScorer,
        options: ReadOptions,
        folder: Path,
        policy: TemplateReader | None,
    ) -> None:
        self.scorer, self.batcher = scorer, Batcher(scorer)
        self._reader, self._places = RowReader(options), (folder, options.image_root)
        self._about, self._recipe = scorer.about, recipe_of(scorer.about)
        model = Path(scorer.spec.model).expanduser()
        self._own = template_reader(model) if (model / MANIFEST).is_file() else None
        self._policy = policy

    async def score(self, record: Record) -> Reply:
        """A row, as `rmtui score` reads it."""
        images = RequestImages(*self._places)
        item = lone_item(self._reader, record, images)
        if images.refusal:
            raise images.refusal
        if isinstance(item, NoItem):
            raise InputError(item.reason)
        (outcome,) = await self._outcomes([item], images.carried)
        more = {"step_scores": outcome.step_scores, "notes": record.notes.remarks()}
        return {"scores": outcome.scores} | {name: value for name, value in more.items() if value}

    async def get_reward(self, record: Record) -> Reply:
        """OpenRLHF's. A query is a prompt in the policy's template, and what the policy wrote."""
        record, reader = _cleaned(record), _known(self._policy or self._own)
        queries = _texts(record, "query")
        prompts = _texts(record, "prompts") if record.filled("prompts") else [""] * len(queries)
        labels = record.sequence("labels") if record.filled("labels") else [""] * len(queries)
        if not len(queries) == len(prompts) == len(labels):
            raise InputError("query, prompts and labels differ in length. Give one of each.")
        items = [
            replace(_item(reader.rollout(prompt, query)), extra={"reference": label})
            for prompt, query, label in zip(prompts, queries, labels, strict=True)
        ]
        rewards = await self._rewards(items)
        return {"rewards": rewards, "scores": rewards, "extra_logs": {}}

    async def classify(self, record: Record) -> Reply:
        """vLLM's. verl renders a whole conversation with the reward model's own template."""
        record, reader = _cleaned(record), _known(self._own or self._policy)
        if not any(record.get(name) is False for name in ("use_activation", "activation")):
            raise InputError('Scores are not probabilities. Send "use_activation": false.')
        if record.filled("truncate_prompt_tokens"):
            raise InputError("rmtui never cuts a text short. Leave out truncate_prompt_tokens.")
        if not (self._reads_as_sent or reader.is_lossless):
            raise InputError(
                "The chat template trims or joins messages, which this scorer is shown as they "
                "were. Send the messages to /score."
            )
        items = [_item(reader.conversation(text)) for text in _texts(record, "input")]
        data = [
            {"index": index, "label": None, "probs": [reward], "num_classes": 1}
            for index, reward in enumerate(await self._rewards(items))
        ]
        about = {
            "id": f"classify-{uuid.uuid4().hex}",
            "object": "list",
            "created": int(time.time()),
        }
        return about | {"model": self._about.model, "data": data}

    @property
    def _reads_as_sent(self) -> bool:
        """Whether the model is shown the conversation through the template that the client used."""
        if not (self._own and (recipe := self._recipe)):
            return False
        rewrites = recipe.prompt or recipe.text or recipe.chat is False
        return recipe.kind in ("head", "implicit") and not rewrites

    async def _rewards(self, items: Sequence[Item]) -> list[float]:
        return [score for each in await self._outcomes(items, {}) for score in each.scores or ()]

    async def _outcomes(self, items: Sequence[Item], images: dict[Path, bytes]) -> list[Outcome]:
        """All have scores, or the request fails: a trainer would learn from any stand-in."""
        load = checked_load(items, self._about, self._recipe)
        outcomes = await self.batcher.score(Job(items, load, images)) if items else []
        for number, outcome in enumerate(outcomes):
            if outcome.scores is None:
                which = f"Text {number}" if items[1:] else "The request"
                raise RefusalError(
                    422, f"{which} has no score ({outcome.status}). {outcome.reason}"
                )
        return outcomes


def _cleaned(record: Record) -> Record:
    return replace(record, fields=record.cleaned(record.fields))


def _known(reader: TemplateReader | None) -> TemplateReader:
    if reader is None:
        raise InputError(
            "This model has no chat template to read the text by. Start the server with "
            "--policy DIR, or send messages to /score."
        )
    return reader


def _texts(record: Record, field: str) -> list[str]:
    given = record.get(field)
    texts = given if isinstance(given, list) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f'"{field}" must be a text or a list of texts. Messages go to /score.')
    check_size(len(texts), MAX_SEQUENCES, "texts")
    check_size(sum(map(len, texts)), MAX_CHARACTERS, "characters")
    return texts


def _item(turns: Turns) -> Item:
    prompt = [Message(role, (words,)) for role, words in turns[:-1]]
    return Item.from_source(0, prompt, [(turns[-1][1],)])
