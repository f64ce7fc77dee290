"""A model in a server, asked for the probabilities of labels or for a text.

A server renders and tokenises out of sight, and ignores what it does not know. So what a recipe
relies on is tried first, mostly by how the count of a prompt's tokens changes.
"""

import base64
import io
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from typing import Any

from PIL import Image

from rmtui.errors import InputError
from rmtui.kernels.label_reading import without_longer
from rmtui.kernels.requests import Failure, Picture, Sampling
from rmtui.kernels.server_client import RejectedError
from rmtui.kernels.server_protocol import (
    ONE_TOKEN,
    ChatServer,
    Completion,
    Messages,
    Tops,
    user,
)

Turns = tuple[tuple[str, tuple[str | Picture, ...]], ...]
"""Each message's role and parts."""

_TOPS = (1024, 100, 20, 10, 5)
"""llama-server has no limit. Ollama's is 20, as is vLLM's without --max-logprobs."""
_MOST_LOGPROBS = 65536
"""In one reply, which has them at each token that was written."""
_DRAWS = 16
_HELLO = user("Say anything.")
_TOO_LONG = re.compile(r"(?i)context (size|length|window)|maximum model length|too long")
_LIKE_CONTROL = re.compile(
    r"</?(?:s|[be]os|[se]op|eod|pad|unk|sep|cls|mask|image|img|video|audio)>"
    r"|<(?!/?(?:[a-z]+|h\d)>)[\w|\uff5c\u2581:/.-]{1,48}>|\[(?:/?g?[A-Z_]{3,32}|img-\d+)\]"
)
_BREAK = "\u200b"
_MARKUP = r"(?:<[^<>]*>|analysis|\s)*"
_TRY_WRITING = "Use --generate, with a recipe such as brackets or grade-written."


@dataclass(frozen=True)
class ChatRequest:
    """With `sampling` it asks for a text, and else for the probability of the first `labels`."""

    turns: Turns
    labels: int
    sampling: Sampling | None = None
    group: str = field(default="", compare=False)
    """Requests of one group begin alike."""
    row: int = field(default=0, compare=False)
    length = 0
    """Only the server can count the tokens."""


@dataclass
class Reply:
    shown: str
    """The messages as they were sent, for people to read."""
    answers: list[Completion]
    logprobs: tuple[float, ...] = ()
    text: str = ""
    escaped: bool = False
    """The messages spelled a control token."""

    @property
    def tokens(self) -> int:
        return self.answers[0].usage.prompt_tokens


class _UnreadError(Exception):
    """A label's probability cannot be had."""


def distance(first: Tops, second: Tops) -> float:
    """The mean gap between log-probabilities. It is infinite unless most tokens are in both."""
    gaps = [abs(first[token] - second[token]) for token in first.keys() & second.keys()]
    return sum(gaps) / len(gaps) if 2 * len(gaps) > max(len(first), len(second)) else math.inf


def _image_part(picture: Picture, edge: int | None) -> dict[str, Any]:
    """Upright and without loss, whatever the server's decoder makes of other formats."""
    image, file = picture.load(), io.BytesIO()
    if edge:
        image.thumbnail((edge, edge), Image.Resampling.LANCZOS)
    image.save(file, "PNG", compress_level=1)
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


class ServedModel:
    """`labels` are given if their probabilities will be read. Any thread may call `answer`."""

    def __init__(
        self,
        server: ChatServer,
        prefill: str,
        labels: Sequence[str],
        sampling: Sampling | None,
        *,
        image_size: int | None = None,
        max_tokens: int | None = None,
        reuse: bool = True,
    ) -> None:
        self.server, self._cold = server, not reuse
        self._limit = min(filter(None, (max_tokens, server.context)), default=math.inf)
        self._image = lru_cache(maxsize=64)(partial(_image_part, edge=image_size))
        self._is_control = cache(self._takes_for_control)
        self._plain = server.count(_HELLO)
        if server.count(user("Say anything at all.")) <= self._plain:
            problem = "counts no tokens, so a prompt that it cut would go unnoticed"
            raise self._refusal(problem, "Let it give each answer's usage.prompt_tokens.")
        begun = self._opening(prefill) + prefill
        # Most vocabularies join a space to the word after it, so the model must write it.
        self._stem = begun.rstrip(" ")
        self._check_prefill()
        self._top = self._most_logprobs(sampling) if labels else 0
        self._tails = [(begun + label)[len(self._stem) :] for label in labels]
        self._lengths = [] if sampling else self._label_lengths()
        tuned = sampling and (sampling.top_k or sampling.repetition_penalty != 1)
        if tuned and (server.is_ollama or server.is_strict):
            raise self._refusal("ignores `top_k` and `repetition_penalty`", "Take them out.")

    def _refusal(self, problem: str, remedy: str) -> InputError:
        self.server.count(_HELLO)  # a server that has broken meanwhile is not blamed for this
        return InputError(f"The server at {self.server.client.address} {problem}. {remedy}")

    def _opening(self, prefill: str) -> str:
        """llama-server would put an answer right behind "Assistant:", with no space."""
        if not self.server.is_llama or prefill[:1].isspace():
            return ""
        before = self.server.rendered(_HELLO, prefill).removesuffix(prefill)
        return "" if before[-1:].isspace() or before.endswith(">") else " "

    def _check_prefill(self) -> None:
        server, stem = self.server, self._stem
        if not stem:
            return
        continues = False
        with suppress(RejectedError):
            if server.is_llama:
                continues = server.rendered(_HELLO, stem).endswith(stem)
            else:
                count, closed = partial(server.count, _HELLO), {"role": "assistant", "content": "A"}
                one = count("A")
                # A server that ends the message adds its end, and the start of another.
                continues = one <= self._plain + 1 or one < server.count([*_HELLO, closed])
                continues &= count("A" + stem[-1] * 200 if stem[-1].isspace() else "A B C") > one
        if not continues:
            problem = f"does not continue an answer that begins with the `prefill` {stem!r}"
            raise self._refusal(problem, "Take that out, or use a recipe such as brackets.")

    def _ask(self, messages: Messages, prefill: str, sampling: Sampling, top: int) -> Completion:
        """Ollama gives no probabilities when it draws the answer's end, so it draws again."""
        for seed in range(_DRAWS if top and sampling == ONE_TOKEN else 1):
            drawn = replace(sampling, seed=sampling.seed + seed)
            answer = self.server.chat(messages, prefill, drawn, top, cold=self._cold)
            if answer.tops:
                break
        return answer

    def greet(self, sampling: Sampling = ONE_TOKEN, top: int = 0) -> Completion:
        """A request that a sound server answers."""
        # llama-server refuses its own answer if that breaks off before gpt-oss's last channel.
        prefill = "A" if self.server.is_llama and not self._stem else self._stem
        return self._ask(_HELLO, prefill, sampling, top)

    def _most_logprobs(self, sampling: Sampling | None) -> int:
        most = max(20, _MOST_LOGPROBS // (sampling or ONE_TOKEN).max_tokens)
        for top in (top for top in _TOPS if top <= most):
            with suppress(RejectedError):
                if len(tops := self.greet(top=top).tops) > 1:
                    break
        else:
            raise self._refusal("gives no log-probabilities", _TRY_WRITING)
        if max(tops.values()) > 1e-3 or sum(map(math.exp, tops.values())) > 1.05:
            raise self._refusal("gives numbers that are no log-probabilities", _TRY_WRITING)
        if sampling and not self.server.is_llama:
            sampled = self.greet(replace(sampling, max_tokens=1), top).tops
            if distance(tops, sampled) > 0.3:
                remedy = "Start it so that it gives the raw ones."
                raise self._refusal("gives log-probabilities from after its sampler", remedy)
        return top

    def _label_lengths(self) -> list[int]:
        """In tokens. Where a label merges with the prefill's end, the stem is cut back."""
        while True:
            # Four times, since some servers only estimate their counts from the characters.
            texts = (f"x\n{self._stem}{tail} x" * 4 for tail in ("", *self._tails))
            bare, *counts = (self.server.count(user(text)) for text in texts)
            if min(counts) > bare or not self._stem:
                return [math.ceil((count - bare) / 4) for count in counts]
            stem = self._stem[:-1].rstrip(" ")
            self._stem, self._tails = stem, [self._stem[len(stem) :] + t for t in self._tails]

    def sees_images(self) -> bool:
        if stated := self.server.props.modalities:
            return stated.get("vision", False)
        blank = Picture("blank", (64, 64), lambda: Image.new("RGB", (64, 64)))
        parts = [self._image(blank), _text_part(_HELLO[0]["content"])]
        with suppress(RejectedError):
            # More than the few tokens that stand around an image which was left out.
            return self.server.count([{"role": "user", "content": parts}]) > self._plain + 3
        return False

    def shows_system(self) -> bool:
        with suppress(RejectedError):  # then each item is refused, in the server's words
            counts = (
                self.server.count([{"role": "system", "content": text}, *_HELLO])
                for text in ("Be brief.", "Be brief, and be kind.")
            )
            return len(set(counts)) > 1
        return True

    def _takes_for_control(self, word: str) -> bool:
        with suppress(RejectedError):  # as an image's placeholder is, without an image
            return self.server.count(user(word * 4)) - self.server.count(user(word * 2)) <= 2
        return True

    def _escaped(self, text: str) -> str:
        """A server would obey a control token that the data spells."""

        def broken(match: re.Match[str]) -> str:
            word = match[0]
            return word[0] + _BREAK + word[1:] if self._is_control(word) else word

        return _LIKE_CONTROL.sub(broken, text)

    def _message(self, role: str, parts: Sequence[str | Picture]) -> dict[str, Any]:
        if all(isinstance(part, str) for part in parts):
            return {"role": role, "content": "".join(map(str, parts))}
        content = [_text_part(p) if isinstance(p, str) else self._image(p) for p in parts]
        return {"role": role, "content": content}

    def answer(self, request: ChatRequest) -> Reply | Failure:
        """Raises what may pass if it is tried again."""
        turns = tuple(
            (role, tuple(self._escaped(p) if isinstance(p, str) else p for p in parts))
            for role, parts in request.turns
        )
        shown = "\n\n".join(
            f"{role}: " + "".join(p if isinstance(p, str) else "[image]" for p in parts)
            for role, parts in (*turns, ("assistant", [self._stem.lstrip(" ")]))
        )
        sampling = request.sampling or ONE_TOKEN
        try:
            messages = [self._message(*turn) for turn in turns]
        except InputError as error:  # an image is damaged
            return Failure(str(error))
        try:
            first = self._ask(messages, self._stem, sampling, self._top)
            reply = Reply(shown, [first], escaped=turns != request.turns)
            room = sampling.max_tokens if request.sampling else max(self._lengths)
            if problem := self._why_too_long(messages, reply.tokens, room):
                return Failure(problem, too_long=True)
            if request.sampling:  # llama-server repeats the prefill
                echo = _MARKUP + re.escape(self._stem.strip()) if self._stem else ""
                reply.text = re.sub(f"^{echo}", "", first.text, count=1)
            else:
                reply.logprobs = self._read(messages, request.labels, reply)
            return reply
        except _UnreadError as error:
            return Failure(str(error))
        except RejectedError as error:
            if error.status not in (400, 413, 422):
                raise
            return Failure(str(error), too_long=bool(_TOO_LONG.search(str(error))))

    def _why_too_long(self, messages: Messages, tokens: int, room: int) -> str:
        if tokens + room > self._limit:
            return f"It needs {tokens + room:,} tokens, and the limit is {self._limit:,}."
        if self.server.context:
            return ""
        # Servers drop the earliest messages, or keep a fixed number of tokens. After either, words
        # that are added to the earliest message do not add to the count.
        first = next(n for n, message in enumerate(messages) if message["role"] != "system")
        content, pad = messages[first]["content"], " the" * (room + 1)
        padded = content + pad if isinstance(content, str) else [_text_part(pad), *content]
        longer: list[Mapping[str, Any]] = list(messages)
        longer[first] = {**messages[first], "content": padded}
        if self.server.count(longer, self._stem) >= tokens + room:
            return ""
        return "The server cut the prompt, or had no room for the answer. Give it a longer context."

    def _read(self, messages: Messages, count: int, reply: Reply) -> tuple[float, ...]:
        """Follows each label through the likeliest tokens. A label of one token costs nothing."""

        @cache
        def after(path: tuple[str, ...]) -> Tops:
            if not path:
                return reply.answers[0].tops
            ask = partial(self._ask, messages, top=self._top)
            reply.answers.append(answer := ask(self._stem + "".join(path), ONE_TOKEN))
            if answer.usage.prompt_tokens == reply.tokens + len(path):
                return answer.tops
            # Many templates trim a last space. It serves as well if the model writes it itself.
            reply.answers.append(answer := ask(self._stem, Sampling(len(path) + 1)))
            if tuple(token.token for token in answer.tokens[:-1]) != path:
                raise _UnreadError(f"The server does not continue an answer at {''.join(path)!r}.")
            return answer.tokens[-1].tops

        paths, tails = [], self._tails[:count]
        # A token that is decoded by itself may lose its space, and then all of them do.
        if max(self._lengths) == 1 and not any(token.startswith(" ") for token in after(())):
            tails = [tail.lstrip(" ") for tail in tails]
        for tail, length in zip(tails, self._lengths, strict=False):
            path: tuple[str, ...] = ()
            while rest := tail[len("".join(path)) :]:
                tops, is_last = after(path), len(path) + 1 >= length
                if not tops:
                    raise _UnreadError("The server gave no log-probabilities for this item.")
                starts = [rest[:n] for n in range(len(rest), 0, -1)][: 1 if is_last else None]
                if not (token := next((start for start in starts if start in tops), None)):
                    raise _UnreadError(
                        f"The label {tail.strip()!r} is not among the {len(tops):,} likeliest "
                        "tokens, which are all that the server gave. Let it give more (vLLM's "
                        "--max-logprobs 1024), or use --generate."
                    )
                path += (token,)
            paths.append(path)
        # What all labels begin with counts as given, as it does for a bundle.
        steps = range(min(map(len, paths)))
        start = next((n for n in steps if len({path[n] for path in paths}) > 1), steps[-1])
        begins = [sum(after(p[:n])[p[n]] for n in range(start, len(p))) for p in paths]
        return without_longer(paths, begins)
