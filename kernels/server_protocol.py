"""OpenAI's chat protocol, and what llama-server, vLLM and Ollama each add to it."""

import math
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

from msgspec import Struct, field

from rmtui.errors import InputError, ServerError
from rmtui.kernels.requests import Sampling
from rmtui.kernels.server_client import Client, RejectedError
from rmtui.kernels.template import fixed_date

Messages = Sequence[Mapping[str, Any]]
Tops = dict[str, float]
"""The log-probabilities of the likeliest tokens, by their text."""

ONE_TOKEN = Sampling(1, temperature=1)
"""With these, the probabilities are the same before and after the server's sampler."""

_NONE = -9999
"""What vLLM writes for no probability."""
_SIZES = ("n_vocab", "n_embd", "n_params", "size")
_DATE = {"date_string": fixed_date("%d %b %Y")}
"""Llama 3's template would print the day, which would change the scores at midnight."""
_PROBE = "Seven of them, of course, and then a"
_STANDARD = {
    *("model", "messages", "max_tokens", "temperature", "top_p", "seed"),
    *("presence_penalty", "frequency_penalty", "logprobs", "top_logprobs"),
}
_RAW_SPACE = re.compile("^[\u0120\u2581]")
"""As a vocabulary spells it, which is how some servers give tokens."""


class ModelChangedError(ServerError):
    """Another model now answers at the address."""


class Token(Struct):
    token: str
    logprob: float | None = None
    top_logprobs: list["Token"] | None = None

    @property
    def tops(self) -> Tops:
        """Of two tokens with one text, the likelier counts."""
        found = [(t.logprob, t.token) for t in self.top_logprobs or () if t.logprob is not None]
        return {
            _RAW_SPACE.sub(" ", t): value for value, t in sorted(found) if _NONE < value < math.inf
        }


class _Logprobs(Struct):
    content: list[Token] | None = None
    top_logprobs: list[Tops | None] | None = None
    """The older form, which vLLM keeps for plain completions."""


class _Message(Struct):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(Struct):
    message: _Message = field(default_factory=_Message)
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class _Details(Struct):
    cached_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    prompt_tokens_details: _Details | None = None

    @property
    def cached(self) -> int:
        return (self.prompt_tokens_details or _Details()).cached_tokens or 0


class Completion(Struct):
    choices: tuple[_Choice]
    stated_usage: _Usage | None = field(default=None, name="usage")
    model: str | None = None

    @property
    def usage(self) -> _Usage:
        return self.stated_usage or _Usage()

    @property
    def tokens(self) -> list[Token]:
        return (self.choices[0].logprobs or _Logprobs()).content or []

    @property
    def tops(self) -> Tops:
        """Of the first token."""
        older = (self.choices[0].logprobs or _Logprobs()).top_logprobs
        return self.tokens[0].tops if self.tokens else (older and older[0]) or {}

    @property
    def finished(self) -> bool:
        return self.choices[0].finish_reason in ("stop", "eos_token", "stop_sequence")

    @property
    def text(self) -> str:
        """With the reasoning back in the tags from which a server's parser took it."""
        message = self.choices[0].message
        if thought := message.reasoning or message.reasoning_content:
            closed = self.finished or message.content
            return f"<think>{thought}" + (f"</think>{message.content or ''}" if closed else "")
        return message.content or ""


class _Listed(Struct):
    id: str
    owned_by: str | None = None
    created: float | None = None
    root: str | None = None
    max_model_len: int | None = None
    meta: dict[str, Any] | None = None


class _Listing(Struct):
    data: list[_Listed] | None = None


class _Slot(Struct):
    n_ctx: int = 0


class _Props(Struct):
    model_path: str = ""
    chat_template: str = ""
    build_info: str = ""
    total_slots: int = 0
    modalities: dict[str, bool] | None = None
    default_generation_settings: _Slot = field(default_factory=_Slot)


class _Rendered(Struct):
    prompt: str


class _Tokens(Struct):
    tokens: list[int]


def user(text: str) -> Messages:
    return [{"role": "user", "content": text}]


def _tops_of(request: Callable[[], Completion]) -> Tops:
    """There are none if the server does not take such a request."""
    try:
        return request().tops
    except RejectedError as error:
        if error.status >= 500:
            raise
        return {}


class ChatServer:
    """One model of a server. Any thread may call it."""

    def __init__(self, client: Client, name: str | None, variables: Mapping[str, Any]) -> None:
        self.client, self._asked_for = client, name
        listed = self._listed(name)
        self.name, self.owner = listed.id, listed.owned_by or ""
        self.is_llama, self.is_ollama = self.owner == "llamacpp", self._is_ollama()
        if self.is_ollama and self.name.endswith((":cloud", "-cloud")):
            raise InputError(f"Ollama runs {self.name} on another machine. Choose a local model.")
        self._variables: Mapping[str, Any] = {**_DATE, **variables}
        self._answers_as: str | None = None
        self.is_strict = False
        """It refuses what vLLM and others have added to the protocol."""
        self.props = self._props()
        self.facts = self.read_facts()
        self.context: int | None = self.facts.get("context")
        """Servers that state it refuse a longer prompt. Ollama states none, and cuts."""
        if not self.is_llama:
            try:
                self.chat(user(_PROBE), cold=True)
            except RejectedError as error:
                if error.status not in (400, 422):
                    raise
                self.is_strict = True

    def _is_ollama(self) -> bool:
        """Its list of models does not say so."""
        with suppress(RejectedError, InputError):
            if self.owner not in ("llamacpp", "vllm"):
                return "version" in self.client.call("../api/version", dict)
        return False

    def models(self) -> list[_Listed]:
        """A small script may list none, and have its one model under any name."""
        try:
            return self.client.call("models", _Listing).data or []
        except RejectedError as error:
            if error.status not in (404, 405, 501):
                raise
            return [_Listed(self._asked_for or "default")]

    def _listed(self, name: str | None) -> _Listed:
        models = self.models()
        found = [m for m in models if not name or m.id in (name, f"{name}:latest")]
        if len(found) != 1:
            raise InputError(
                f"The server at {self.client.address} has {f'no model {name}' if name else ''}"
                f"{'' if name else f'{len(models)} models'}. Give --served-model one of: "
                f"{', '.join(model.id for model in models) or 'none, so load one first'}."
            )
        return found[0]

    def _props(self) -> _Props:
        path = f"../props?model={quote(self.name)}"
        return self.client.call(path, _Props) if self.is_llama else _Props()

    def read_facts(self) -> dict[str, Any]:
        """What the server says of the model now."""
        if not (listed := next((m for m in self.models() if m.id == self.name), None)):
            raise self.changed()
        props = self._props()
        facts = {
            "name": listed.id,
            "owner": listed.owned_by,
            "path": props.model_path or listed.root,
            "context": props.default_generation_settings.n_ctx or listed.max_model_len,
            "template": props.chat_template,
            "modified": self.is_ollama and listed.created,  # others give the time of the request
            **{key: (listed.meta or {}).get(key) for key in _SIZES},
        }
        return {key: value for key, value in facts.items() if value}

    @property
    def label(self) -> str:
        """Every bundle's weights are called model.gguf, so its folder says more."""
        path = PurePosixPath(self.props.model_path.replace("\\", "/"))
        name = PurePosixPath(self.name).name
        return (path.parent.name if name == "model.gguf" else "") or name

    def _body(self, messages: Messages, prefill: str) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self.name, "messages": messages}
        body["chat_template_kwargs"] = self._variables
        if self.is_ollama and self._variables.get("enable_thinking") is False:
            body["reasoning_effort"] = "none"
        if prefill:
            body["messages"] = [*messages, {"role": "assistant", "content": prefill}]
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        return body

    def _options(self, sampling: Sampling, cold: bool) -> dict[str, Any]:
        """Every one is stated, since servers have defaults of their own."""
        options: dict[str, Any] = {
            "max_tokens": sampling.max_tokens,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "top_k": sampling.top_k or -1,
            "seed": sampling.seed % 2**31,
            "repeat_penalty" if self.is_llama else "repetition_penalty": (
                sampling.repetition_penalty
            ),
            **dict.fromkeys(["min_p", "presence_penalty", "frequency_penalty"], 0),
        }
        if not self.is_llama:
            salt = {"cache_salt": secrets.token_hex(16)} if cold else {}
            return options | salt | {"skip_special_tokens": False}
        options |= {"cache_prompt": not cold, "reasoning_format": "none"}
        options["repeat_last_n"] = self.context if sampling.repetition_penalty != 1 else 0
        options["samplers"] = ["penalties", "temperature", "top_k", "top_p"]
        if sampling == ONE_TOKEN:
            # It gives no probabilities if it draws half a character. They are read before the bias.
            options["logit_bias"] = [["x", 1000]]
        return options

    def chat(
        self,
        messages: Messages,
        prefill: str = "",
        sampling: Sampling = ONE_TOKEN,
        top: int = 0,
        *,
        cold: bool = False,
    ) -> Completion:
        """`top` asks for so many log-probabilities at each token. `cold` bypasses the cache."""
        body = self._body(messages, prefill) | self._options(sampling, cold)
        body |= {"logprobs": True, "top_logprobs": top} if top else {}
        if self.is_strict:
            body = {key: value for key, value in body.items() if key in _STANDARD}
        answer = self.client.call("chat/completions", Completion, body)
        if 0 < answer.usage.completion_tokens < sampling.max_tokens:
            answer.choices[0].finish_reason = answer.choices[0].finish_reason or "stop"
        self._answers_as = self._answers_as or answer.model
        if answer.model != self._answers_as:
            raise self.changed()
        return answer

    def rendered(self, messages: Messages, prefill: str = "") -> str:
        """Only llama-server shows it."""
        return self.client.call(
            "../apply-template", _Rendered, self._body(messages, prefill)
        ).prompt

    def count(self, messages: Messages, prefill: str = "") -> int:
        """The tokens of a prompt without images."""
        if not self.is_llama:
            return self.chat(messages, prefill).usage.prompt_tokens
        body = {"model": self.name, "content": self.rendered(messages, prefill)}
        return len(self.client.call("../tokenize", _Tokens, body).tokens)

    def probe(self) -> Tops:
        """The model's answer to a fixed text. Without probabilities, it is its likeliest words."""
        if self.owner in ("llamacpp", "vllm"):  # with no template, which might print the day
            body = {"model": self.name, "prompt": _PROBE, "logprobs": 20}
            body |= self._options(ONE_TOKEN, cold=True)
            if tops := _tops_of(lambda: self.client.call("completions", Completion, body)):
                return tops
        plain, greedy = copy(self), Sampling(12)
        plain._variables = _DATE  # so that the recipe makes no difference
        ask = partial(plain.chat, user(_PROBE), cold=True)
        return _tops_of(lambda: ask(top=5)) or {ask(sampling=greedy).text: 0.0}

    def changed(self) -> ModelChangedError:
        return ModelChangedError(
            f"Another model, or another context, has taken the place of {self.label} at "
            f"{self.client.address}. None of its answers was kept. Bring the first back to go on."
        )
