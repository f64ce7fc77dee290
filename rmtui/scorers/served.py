"""A judge or a rater whose model runs in a server on this machine."""

import json
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import accumulate
from pathlib import PureWindowsPath
from typing import Any

import msgspec

from rmtui.errors import InputError, ServerError
from rmtui.events import Note
from rmtui.files import write_whole
from rmtui.items import Item, Judgement, Message, ModelInput, digest
from rmtui.kernels.chat import joined
from rmtui.kernels.requests import Failure
from rmtui.kernels.served_model import ChatRequest, Reply, ServedModel, distance
from rmtui.kernels.server_backend import ServerBackend
from rmtui.kernels.server_client import Client, RejectedError, UnreachableError
from rmtui.kernels.server_protocol import ChatServer
from rmtui.places import home
from rmtui.scorers.identity import describe_recipe
from rmtui.scorers.judging import (
    Posed,
    labels_for,
    plan_judging,
    sampling_for,
    votes,
    with_logprobs,
)
from rmtui.scorers.planned import ItemPlan, PlannedScorer, parts_of
from rmtui.scorers.spec import Setup
from rmtui.scorers.verdicts import find_verdict


def _model_identity(server: ChatServer, backend: ServerBackend) -> dict[str, Any]:
    """Two fine-tunes can have one name and size, and only their answers tell them apart.

    Those vary in their last digits, so the first answers that were seen stand for all like them.
    """
    facts = {key: value for key, value in server.facts.items() if key != "context"}
    if "path" in facts:
        facts["file"] = PureWindowsPath(facts["path"]).name  # which knows both kinds of slash
    facts |= {key: digest(facts[key]) for key in facts.keys() & {"path", "template"}}
    folder, answers = home() / "servers" / digest(facts), backend.fingerprint
    if not answers:
        return facts
    for path in sorted(folder.glob("*.json")):
        with suppress(OSError, ValueError):
            if distance(seen := json.loads(path.read_bytes()), answers) <= backend.tolerance:
                return facts | {"answers": digest(seen)}
    with suppress(OSError):
        write_whole(folder / f"{time.time_ns()}.json", json.dumps(answers).encode())
    return facts | {"answers": digest(answers)}


def _key(request: ChatRequest) -> str:
    turns = [
        (role, [part if isinstance(part, str) else [part.key] for part in parts])
        for role, parts in request.turns
    ]
    return digest([turns, request.labels, request.sampling and asdict(request.sampling)])


class ServedJudge(PlannedScorer[ChatRequest, Reply]):
    def __init__(self, setup: Setup, client: Client) -> None:
        spec, recipe = setup.spec, setup.recipe
        server = ChatServer(client, spec.served_model, recipe.template_args)
        model = ServedModel(
            server,
            recipe.prefill,
            () if recipe.writes_verdict else recipe.labels,
            sampling_for(setup) if recipe.generate else None,
            image_size=spec.image_size,
            max_tokens=spec.max_tokens,
            reuse=spec.reuse,
        )
        sees, self._shows_system = not spec.no_images and model.sees_images(), model.shows_system()
        backend = ServerBackend(model)  # last, since it would find that the server has broken
        stated = replace(spec, served_model=server.name).stated()
        about = describe_recipe(setup, server.label, "server", stated)
        # The address is left out, since a tunnel may get another port tomorrow.
        identity = {key: value for key, value in about.identity.items() if key != "served_model"}
        identity["model"] = _model_identity(server, backend)
        identity |= {"engine": backend.versions, "context": server.context}
        words = f"Model: {server.label}, at {client.address}. The server chooses the device."
        about = replace(
            about,
            identity=identity,
            notes=[Note(words)],
            needs_images=sees,
            refuses_images=not (sees or spec.no_images),
        )
        super().__init__(setup, about, backend)
        self._unfinished = home() / "servers" / digest(identity)

    def run(self, requests: Sequence[ChatRequest]) -> Iterator[tuple[int, Reply | Failure] | Note]:
        """If the server stops, the replies on unfinished items wait in files for the next run."""
        left, begun = Counter(r.row for r in requests), defaultdict[int, dict[int, Reply]](dict)
        try:
            for event in self._recalled_or_asked(requests):
                if not isinstance(event, Note):
                    row = requests[event[0]].row
                    left[row] -= 1
                    if not left[row]:
                        begun.pop(row, None)
                    elif isinstance(event[1], Reply):
                        begun[row][event[0]] = event[1]
                yield event
        except ServerError:
            with suppress(OSError, UnicodeError):
                for index, reply in (pair for each in begun.values() for pair in each.items()):
                    write_whole(
                        self._unfinished / _key(requests[index]), msgspec.json.encode(reply)
                    )
            raise

    def _recalled_or_asked(
        self, requests: Sequence[ChatRequest]
    ) -> Iterator[tuple[int, Reply | Failure] | Note]:
        rest = []
        for index, request in enumerate(requests):
            path = self._unfinished / _key(request)
            try:
                reply = msgspec.json.decode(path.read_bytes(), type=Reply)
                path.unlink()
            except (OSError, msgspec.DecodeError):
                rest.append(index)
            else:
                yield index, reply
        for event in super().run([requests[index] for index in rest]):
            yield event if isinstance(event, Note) else (rest[event[0]], event[1])

    def plan(self, item: Item) -> ItemPlan[ChatRequest, Reply]:
        return plan_judging(self.setup, item, self._pose)

    def _pose(
        self, item: Item, blank: Judgement, messages: list[Message]
    ) -> Posed[ChatRequest, Reply]:
        if not all(message.is_plain for message in messages):
            raise InputError(
                "A server's template may leave out tool calls and reasoning unseen. "
                "Use a recipe with a `prompt` in place of `turns`, which writes them out."
            )
        # Joined, or a control token could be spelled across two parts.
        turns = tuple((message.role, tuple(joined(parts_of(message)))) for message in messages)
        asked = ChatRequest(
            turns, len(labels_for(self.setup, blank)), group=item.cluster, row=item.row
        )
        unseen = not self._shows_system and any(role == "system" for role, _ in turns)

        def read(replies: Sequence[Reply]) -> tuple[ModelInput, list[Judgement]]:
            first, omitted = replies[0], ("system messages",) if unseen else None
            given = ModelInput(blank.shown, first.shown, first.tokens, omitted=omitted)
            if not self.recipe.generate:
                return given, [with_logprobs(blank, first.logprobs)]
            return given, [self._written(replace(blank, vote=n), r) for n, r in enumerate(replies)]

        if not self.recipe.generate:
            return [asked], read
        return [replace(asked, sampling=each) for each in votes(self.setup, item, blank)], read

    def _written(self, blank: Judgement, reply: Reply) -> Judgement:
        """With `probabilities`, those of the labels at the token where the verdict was written."""
        answer = reply.answers[0]
        judgement = replace(blank, text=reply.text, finished=answer.finished)
        pieces = [token.token for token in answer.tokens]
        if found := find_verdict("".join(pieces), answer.finished, self.recipe, reply.shown):
            token = answer.tokens[bisect_left(list(accumulate(map(len, pieces))), found[0])]
            space, tops = " " * token.token.startswith(" "), token.tops
            labels = [space + label for label in labels_for(self.setup, blank)]
            if token.token.strip() == found[1][1].strip() and tops.keys() >= set(labels):
                return with_logprobs(judgement, [tops[label] for label in labels])
        return judgement


def open_served(setup: Setup) -> ServedJudge:
    """It waits for a server that is loading its model, but not for one that is not there."""
    client = Client(setup.spec.model)
    pauses = client.pauses()
    while True:
        try:
            return ServedJudge(setup, client)
        except RejectedError as error:
            if error.status == 500:
                raise ServerError(f"{error}\nRestart it, and repeat the command.") from error
            advice = "Give the address of its chat protocol, which mostly ends in /v1."
            raise InputError(f"{error} {advice * (error.status in (0, 404))}".strip()) from error
        except UnreachableError as error:
            if isinstance(error.__cause__, OSError) or (pause := next(pauses, None)) is None:
                raise ServerError(
                    f"{error}\nStart it, or its tunnel, and repeat the command."
                ) from error
            time.sleep(pause)
