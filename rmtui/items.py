"""What is evaluated (items) and what was observed about them (results)."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

PER_RESPONSE = "per_response"
"""In `Item.extra`: for each field in which joined rows differ, every response's value."""
VOTES = "annotator_votes"
"""The field of `Item.extra` with each annotator's choice: a response's position, or "tie"."""
_SORTED = json.JSONEncoder(sort_keys=True)


def digest(value: object) -> str:
    """A stable hash of anything that JSON can hold."""
    return hashlib.sha256(_SORTED.encode(value).encode()).hexdigest()[:32]


def json_text(value: object) -> str:
    """The one spelling of a tool's definition, or of a call's arguments."""
    return json.dumps(value, ensure_ascii=False, default=str)


def hash_of_file(path: str) -> str | None:
    """The SHA-256 of its bytes, or None if it cannot be opened."""
    if not os.path.isfile(path):  # a pipe or a device would never end
        return None
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


@dataclass(frozen=True, slots=True)
class Image:
    """An image file. `hash` is the SHA-256 of its bytes, or None if it could not be opened."""

    path: str
    hash: str | None

    @property
    def key(self) -> str:
        return self.hash or self.path

    def is_intact(self) -> bool:
        """Whether the file still holds the bytes that were hashed."""
        return self.hash is not None and hash_of_file(self.path) == self.hash


Content = tuple[str | Image, ...]


def text_of(content: Content) -> str:
    return "".join(part for part in content if isinstance(part, str))


@dataclass(frozen=True, slots=True)
class ToolCall:
    name: str
    arguments: str
    """As JSON text, with the keys in the file's order, since templates print them in it."""
    id: str | None = None


@dataclass(frozen=True)
class Message:
    """A tool's result has the role "tool", and may give the tool's `name` and the `call_id`."""

    role: str
    content: Content
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    name: str | None = None
    call_id: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # A data set pickles every message, and a dataclass's own way takes twice as long.
        rest = (self.reasoning, self.tool_calls, self.name, self.call_id)
        return Message, (self.role, self.content, *rest)

    @property
    def is_plain(self) -> bool:
        """Whether it is a role and content, and no more."""
        return not (self.reasoning or self.tool_calls or self.name or self.call_id)

    def fields(self, reasoning_as: Sequence[str] = ("reasoning_content",)) -> dict[str, Any]:
        """What it has beside its role and content, under the names that transformers uses."""
        calls = [
            ({"id": call.id} if call.id else {})
            | {"type": "function"}
            | {"function": {"name": call.name, "arguments": json.loads(call.arguments)}}
            for call in self.tool_calls
        ]
        found = {"tool_calls": calls, "name": self.name, "tool_call_id": self.call_id}
        found |= dict.fromkeys(reasoning_as, self.reasoning)
        return {name: value for name, value in found.items() if value}

    @property
    def speaker(self) -> str:
        about = ", ".join(filter(None, (self.name, self.call_id)))
        return f"{self.role} ({about})" if about else self.role

    @property
    def written(self) -> Content:
        """The content, with the reasoning before it and the tool calls after it."""
        blocks = [self.content] if any(self.content) else []
        if self.reasoning:
            blocks.insert(0, (f"[Reasoning]\n{self.reasoning}\n[End of reasoning]",))
        for call in self.tool_calls:
            label = f"Tool call {call.id}" if call.id else "Tool call"
            blocks.append((f"[{label}] {call.name}({call.arguments})",))
        return tuple(part for block in blocks for part in ("\n", *block))[1:] or self.content

    @property
    def length(self) -> int:
        calls = sum(len(call.name) + len(call.arguments) for call in self.tool_calls)
        return len(self.reasoning) + len(text_of(self.content)) + calls


def written_out(messages: Iterable[Message]) -> Content:
    """The messages as one piece of content, each after its speaker."""
    labelled = ((f"{m.speaker[:1].upper()}{m.speaker[1:]}: ", *m.written) for m in messages)
    return tuple(part for parts in labelled for part in ("\n\n", *parts))[1:]


class Transcript(tuple[str | Image, ...]):
    """A response that is more than the content of one assistant's message.

    As content it is its `messages` written out, which is how judges and people read it. Make one
    with `as_response`, and change one with `edited`.
    """

    messages: tuple[Message, ...]

    def __new__(cls, messages: tuple[Message, ...]) -> Transcript:
        alone = [message.speaker for message in messages] == ["assistant"]
        self = super().__new__(cls, messages[0].written if alone else written_out(messages))
        self.messages = messages
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (self.messages,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Transcript) and self.messages == other.messages

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.messages)


def as_response(messages: Sequence[Message]) -> Content:
    match messages:
        case [only] if only.role == "assistant" and only.is_plain:
            return only.content
    return Transcript(tuple(messages))


def messages_of(response: Content) -> tuple[Message, ...]:
    if isinstance(response, Transcript):
        return response.messages
    return (Message("assistant", response),)


def length_of(response: Content) -> int:
    """Its characters, without the labels of a transcript."""
    if isinstance(response, Transcript):
        return sum(message.length for message in response.messages)
    return len(text_of(response))


def edited(response: Content, edit: Callable[[Content], Content]) -> Content:
    """The response with the content of each of its messages changed."""
    return as_response([replace(m, content=edit(m.content)) for m in messages_of(response)])


def _canonical(content: Content) -> object:
    if isinstance(content, Transcript):
        return {"messages": [_canonical_message(message) for message in content.messages]}
    return [part if isinstance(part, str) else {"image": part.key} for part in content]


def _canonical_message(message: Message) -> list[object]:
    plain = [message.role, _canonical(message.content)]
    if message.is_plain:
        return plain
    calls = [[call.name, call.arguments, call.id] for call in message.tool_calls]
    return [*plain, message.reasoning, calls, message.name, message.call_id]


@dataclass(frozen=True)  # slots would make it slow to pickle, and leave no place for its hashes
class Item:
    """One row of a data set: a prompt with N responses, the `n_chosen` chosen ones first.

    `gold` and `source_positions` follow the order of `responses`. An unlabelled item has
    `n_chosen == 0`. The prompt is empty if two conversations differ from their first message on.
    """

    row: int
    id: str | None
    subset: str
    prompt: tuple[Message, ...]
    responses: tuple[Content, ...]
    n_chosen: int
    source_positions: tuple[int, ...]
    gold: tuple[float, ...] | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
    tools: tuple[str, ...] = ()
    """The definition of each tool that the assistant may call, as JSON text."""

    @classmethod
    def from_source(
        cls,
        row: int,
        prompt: Sequence[Message],
        responses: Sequence[Content],
        *,
        chosen: Iterable[int] = (),
        gold: Sequence[float] | None = None,
        id: str | None = None,
        subset: str = "all",
        extra: Mapping[str, Any] | None = None,
        tools: Sequence[str] = (),
    ) -> Item:
        """Take responses in the file's order, labelled by `chosen` indices or by `gold`."""
        best = set(chosen)
        if gold and not best:
            top = max(gold)
            best = {index for index, value in enumerate(gold) if value == top}
        order = tuple(sorted(range(len(responses)), key=lambda index: index not in best))
        return cls(
            row=row,
            id=id,
            subset=subset,
            prompt=tuple(prompt),
            responses=tuple(responses[index] for index in order),
            n_chosen=len(best),
            source_positions=order,
            gold=tuple(gold[index] for index in order) if gold else None,
            extra=extra or {},
            tools=tuple(tools),
        )

    @property
    def has_preference(self) -> bool:
        """Whether its label puts one response above another. Only then can a model be right."""
        return 0 < self.n_chosen < len(self.responses)

    @property
    def images(self) -> tuple[Image, ...]:
        contents = [*(message.content for message in self.prompt), *self.responses]
        return tuple(part for content in contents for part in content if isinstance(part, Image))

    @property
    def lengths(self) -> tuple[int, ...]:
        """Characters per response."""
        return tuple(map(length_of, self.responses))

    @cached_property
    def prompt_hash(self) -> str:
        messages = [_canonical_message(message) for message in self.prompt]
        return digest([*messages, {"tools": self.tools}] if self.tools else messages)

    @cached_property
    def response_hashes(self) -> tuple[str, ...]:
        return tuple(digest(_canonical(response)) for response in self.responses)

    @property
    def hash(self) -> str:
        """Covers the content but not the label, which the order of the responses would betray."""
        return digest([self.prompt_hash, sorted(self.response_hashes)])

    @property
    def cluster(self) -> str:
        """Items of one cluster are not independent: they share a prompt's image, or else a prompt.

        An image in a response is that response's own, and ties the item to no other.
        """
        asked = self.prompt
        if self.asks_in_responses:
            asked += tuple(
                m for response in self.responses for m in messages_of(response) if m.role == "user"
            )
        for part in (part for message in asked for part in message.content):
            if isinstance(part, Image):
                return part.key
        return self.hash if self.asks_in_responses else self.prompt_hash

    @property
    def asks_in_responses(self) -> bool:
        """Whether it is conversations that differ from their first question on."""
        return self.has_transcripts and all(message.role == "system" for message in self.prompt)

    @property
    def has_transcripts(self) -> bool:
        return any(isinstance(response, Transcript) for response in self.responses)

    def column(self, name: str) -> object:
        """One of the data's other fields, whatever the case of its name."""
        wanted = name.casefold()
        return next((value for key, value in self.extra.items() if key.casefold() == wanted), None)

    def showing(self, shown: Sequence[int]) -> Item:
        """The item with those columns of joined rows on which the shown responses agree."""
        if not (lists := self.per_response):
            return self
        values = {name: [each[position] for position in shown] for name, each in lists.items()}
        agreed = {n: found[0] for n, found in values.items() if found.count(found[0]) == len(found)}
        others = {name: each for name, each in lists.items() if name not in agreed}
        return replace(self, extra={**self.extra, **agreed, PER_RESPONSE: others})

    @property
    def per_response(self) -> Mapping[str, Sequence[Any]]:
        lists = self.extra.get(PER_RESPONSE)
        found = lists.items() if isinstance(lists, dict) else ()
        return {n: v for n, v in found if isinstance(v, list) and len(v) == len(self.responses)}

    def relabelled(self, order: Sequence[int], n_chosen: int) -> Item:
        """With the responses at these positions, the first `n_chosen` chosen. Its gold is gone."""
        extra = dict(self.extra)
        if lists := self.per_response:
            extra[PER_RESPONSE] = {name: [each[n] for n in order] for name, each in lists.items()}
        if isinstance(votes := extra.get(VOTES), list):
            extra[VOTES] = [order.index(vote) if vote in order else vote for vote in votes]
        return replace(
            self,
            responses=tuple(self.responses[n] for n in order),
            source_positions=tuple(self.source_positions[n] for n in order),
            n_chosen=n_chosen,
            gold=None,
            extra=extra,
        )

    def with_contents(self, edit: Callable[[Content], Content]) -> Item:
        """The item with the content of every message changed, in the prompt and the responses."""
        return replace(
            self,
            prompt=tuple(replace(m, content=edit(m.content)) for m in self.prompt),
            responses=tuple(edited(response, edit) for response in self.responses),
        )

    def without_images(self) -> Item:
        return self.with_contents(lambda parts: tuple(p for p in parts if isinstance(p, str)))


Status = Literal["ok", "too_long", "failed", "unparsed", "out_of_tokens"]


@dataclass(frozen=True, slots=True)
class Judgement:
    """One answer of a judge or a rater, to the responses at the positions `shown`, in that order.

    Observed: `logprobs` (one per label of the recipe), `valid_mass`, `text` and `finished`.
    Derived: `verdict` (the winner's position; None for a tie), `grade` and `status`.
    """

    shown: tuple[int, ...]
    vote: int = 0
    logprobs: tuple[float, ...] | None = None
    valid_mass: float | None = None
    text: str | None = None
    finished: bool = True
    verdict: int | None = None
    grade: float | None = None
    status: Literal["ok", "tie", "unparsed", "out_of_tokens"] = "ok"
    # Under a rubric. Not in the repr, by whose hash an import is known again.
    criterion: str | None = field(default=None, repr=False)
    weight: float | None = field(default=None, repr=False)

    def reordered(self, order: Sequence[int]) -> Judgement:
        verdict = None if self.verdict is None else order.index(self.verdict)
        return replace(self, shown=tuple(map(order.index, self.shown)), verdict=verdict)


@dataclass(frozen=True, slots=True)
class Reading:
    """The raw numbers behind one response's score: a head's outputs, or log-probabilities."""

    position: int
    outputs: tuple[float, ...] | None = None
    tokens: tuple[str, ...] | None = None
    policy_logprobs: tuple[float, ...] | None = None
    reference_logprobs: tuple[float, ...] | None = None
    steps: tuple[str, ...] | None = None
    step_scores: tuple[float, ...] | None = None
    step_masses: tuple[float, ...] | None = None
    """For each step, the probability that a judge put on the recipe's labels at all."""


@dataclass(frozen=True, slots=True)
class ModelInput:
    """The exact text that the model was given for the responses at the positions `shown`."""

    shown: tuple[int, ...]
    text: str
    tokens: int
    image_tokens: int = 0
    omitted: tuple[str, ...] | None = None
    """The kinds of the item's parts that the chat template left out, such as "reasoning"."""


@dataclass(frozen=True, slots=True)
class Work:
    """What the engines did. `tokens_requested` is what evaluating cold would have cost."""

    images_requested: int = 0
    images_encoded: int = 0
    tokens_requested: int = 0
    tokens_evaluated: int = 0
    tokens_generated: int = 0
    engine_seconds: float = 0.0
    seconds: float = 0.0
    images_cached: int = 0
    items_reused: int = 0
    """Items whose results were copied from another run of the same scorer."""
    passes: int = 0
    """Batches that went through the language model's weights."""

    def __add__(self, other: Work) -> Work:
        return Work(*(getattr(self, name) + getattr(other, name) for name in self.__slots__))


@dataclass(frozen=True, slots=True)
class Result:
    """Everything observed about one item. `scores` has one number per response when it is ok."""

    row: int
    status: Status = "ok"
    scores: tuple[float, ...] | None = None
    detail: str | None = None
    judgements: tuple[Judgement, ...] = ()
    readings: tuple[Reading, ...] = ()
    inputs: tuple[ModelInput, ...] = ()

    @property
    def omitted(self) -> set[str]:
        return {kind for given in self.inputs for kind in given.omitted or ()}

    def reordered(self, order: Sequence[int]) -> Result:
        """For the item whose responses are those at these positions of this one's."""
        readings = (replace(each, position=order.index(each.position)) for each in self.readings)
        return replace(
            self,
            scores=self.scores and tuple(self.scores[n] for n in order),
            judgements=tuple(each.reordered(order) for each in self.judgements),
            readings=tuple(sorted(readings, key=lambda each: each.position)),
            inputs=tuple(replace(i, shown=tuple(map(order.index, i.shown))) for i in self.inputs),
        )


@dataclass(frozen=True, slots=True)
class Sample:
    """What a policy wrote for the prompt in `row`, after `step` steps of optimisation.

    `kl` is in nats from the policy of step 0. A reward is None if its model could not give one.
    """

    step: int
    row: int
    draw: int
    response: str
    finished: bool
    tokens: int
    kl: float
    proxy: float | None = None
    gold: float | None = None


# A tuple, because a report makes one for each row and must be quick.
class Scored(NamedTuple):
    """A result beside its item's labels, without the texts: what the analysis works on."""

    row: int
    item: str
    id: str | None
    subset: str
    cluster: str
    status: Status
    n_chosen: int
    scores: Sequence[float] | None
    lengths: Sequence[int]
    source_positions: Sequence[int]
    gold: Sequence[float] | None = None

    @property
    def has_preference(self) -> bool:
        return 0 < self.n_chosen < len(self.lengths)

    @property
    def margin(self) -> float | None:
        """The best chosen score less the best rejected one."""
        if not self.scores or not 0 < self.n_chosen < len(self.scores):
            return None
        return max(self.scores[: self.n_chosen]) - max(self.scores[self.n_chosen :])
