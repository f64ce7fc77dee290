"""The policy in torch, and its steps of GRPO. It lives in a worker process.

Each batch of responses gives one update, so the policy that learns is the one that wrote them.
GRPO's ratio of probabilities is then 1, and its clipping has nothing to do.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean, stdev

import torch
import transformers
from jinja2 import TemplateError

from rmtui.errors import EngineError, InputError
from rmtui.events import Note
from rmtui.items import Sample, digest
from rmtui.kernels.requests import Request
from rmtui.models.verify.source_model import sees_images
from rmtui.training.packing import count_cells, pack_cells
from rmtui.training.policy.model import PolicyModel, Tokens
from rmtui.training.policy.plan import LOWER_RATE, Chat, PolicyConfig, StalledError
from rmtui.training.torch_models import (
    add_adapter,
    choose_torch_device,
    load_adapter,
    load_model,
    make_optimizer,
    save_adapter,
)

_SEQUENCES_AT_ONCE = 64


def _seed(*parts: object) -> None:
    """Seeded by step, a training that resumes draws what it would have drawn."""
    torch.manual_seed(int(digest(parts)[:15], 16))


def _request(prompt: Tokens, response: Tokens) -> Request:
    return Request(prompt + response[:-1], tuple(enumerate(response, len(prompt) - 1)))


def _advantages(group: Sequence[float | None]) -> list[float]:
    """In standard deviations from the group's mean. A group has all of its rewards or none."""
    rewards = [reward or 0.0 for reward in group]
    if len(set(rewards)) == 1:
        return [0.0] * len(rewards)
    mean, spread = fmean(rewards), stdev(rewards)
    return [(reward - mean) / (spread + 1e-4) for reward in rewards]


@contextmanager
def _within_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise EngineError(
            "The policy ran out of memory. Start a run with a lower --n, --max-new-tokens or "
            "--max-tokens, or with --device cpu."
        ) from error


class PolicyTrainer:
    """A step is `generate`, then `update`."""

    def __init__(self, source: Path, device: str, config: PolicyConfig) -> None:
        self._config = config
        self._device, self._note = choose_torch_device(device)
        self._model, head = load_model(source, self._device)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        if head or sees_images(self._model.config) or not self._tokenizer.chat_template:
            raise InputError(
                f"{source} cannot be the policy. Give --policy a chat model for text, with a chat "
                "template and without a reward head, such as SmolLM2-135M-Instruct."
            )
        eos = self._model.generation_config.eos_token_id
        ends = {self._tokenizer.eos_token_id, *(eos if isinstance(eos, list) else [eos])}
        self._eos_ids = sorted(ends - {None})
        _seed(config.seed, "adapter")
        self._adapted, self._parameters = add_adapter(self._model, config.rank)
        self._policy = PolicyModel(self._model, self._device)
        self._optimizer = make_optimizer(self._parameters, config.learning_rate)

    def device(self) -> tuple[str, Note]:
        return str(self._device), self._note

    def _tokens(self, chat: Chat) -> Tokens:
        encoded = self._tokenizer.apply_chat_template(chat, add_generation_prompt=True)
        return tuple(encoded["input_ids"])

    def problems(self, chats: Sequence[Chat], max_tokens: int | None) -> list[str | None]:
        context = getattr(self._model.config, "max_position_embeddings", math.inf)
        room = min(context, max_tokens or context) - self._config.max_new_tokens
        controls = [t.content for t in self._tokenizer.added_tokens_decoder.values() if t.special]

        def problem(chat: Chat) -> str | None:
            if any(control in turn["content"] for turn in chat for control in controls):
                return "with text that the trainer would take for a control token"
            try:
                return "too long to answer" if len(self._tokens(chat)) > room else None
            except (TemplateError, ValueError, IndexError):
                return "that the policy's chat template refuses"

        return list(map(problem, chats))

    def load(self, checkpoint: Path) -> None:
        load_adapter(checkpoint, self._adapted, self._optimizer)

    def save(self, folder: Path) -> None:
        save_adapter(folder, self._adapted, self._optimizer)

    def generate(self, chats: Sequence[Chat], step: int) -> list[str]:
        """`n` responses to each of the prompts."""
        _seed(self._config.seed, "step", step)
        prompts = [prompt for prompt in map(self._tokens, chats) for _ in range(self._config.n)]
        responses = self._draw(prompts)
        self._requests = list(map(_request, prompts, responses))
        return list(map(self._text, responses))

    @_within_memory()
    def update(self, rewards: Sequence[float | None]) -> None:
        """Each token of the step's responses weighs the same."""
        n, penalty = self._config.n, self._config.kl_penalty
        advantages = [
            a for at in range(0, len(rewards), n) for a in _advantages(rewards[at : at + n])
        ]
        tokens = sum(len(request.targets) for request in self._requests)
        self._optimizer.zero_grad()
        for places in self._packs(self._requests):
            requests = [self._requests[place] for place in places]
            weights = torch.tensor(
                [advantages[p] for p in places for _ in self._requests[p].targets]
            )
            logprobs = torch.cat(self._policy.logprobs(requests))
            if penalty:
                with torch.no_grad(), self._adapted.disable_adapter():
                    weights += penalty * (torch.cat(self._policy.logprobs(requests)) - logprobs)
            (-weights @ logprobs / tokens).backward()
        if not torch.nn.utils.clip_grad_norm_(self._parameters, 1.0).isfinite():
            raise StalledError(f"The gradient is not finite. {LOWER_RATE}")
        self._optimizer.step()

    def _packs(self, requests: Sequence[Request]) -> list[list[int]]:
        """The places of those that go through the model together. Their prompt counts as free."""
        packs: list[list[int]] = []
        for place, request in enumerate(requests):
            joined = [request, *(requests[other] for other in packs[-1])] if packs else []
            prompt = request.length - len(request.targets)
            if not joined or count_cells(joined) - prompt > pack_cells(self._device):
                packs.append([])
            packs[-1].append(place)
        return packs

    def _text(self, tokens: Tokens) -> str:
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=True)).strip()

    @_within_memory()
    def _draw(self, prompts: Sequence[Tokens]) -> list[Tokens]:
        with torch.no_grad():
            return self._policy.draw(prompts, self._eos_ids, self._config.max_new_tokens)

    def sample(self, chats: dict[int, Chat], draws: int, step: int) -> Iterator[list[Sample]]:
        """Responses to held-out prompts, drawn as in training. `chats` are by row."""
        prompts = {row: self._tokens(chat) for row, chat in chats.items()}
        wanted = [(row, draw) for row in prompts for draw in range(draws)]
        wanted.sort(key=lambda each: len(prompts[each[0]]))
        for start in range(0, len(wanted), _SEQUENCES_AT_ONCE):
            some = wanted[start : start + _SEQUENCES_AT_ONCE]
            _seed(self._config.seed, "sample", step, start)
            written = self._draw(asked := [prompts[row] for row, _ in some])
            kls = (
                self._divergences(list(map(_request, asked, written)))
                if step
                else [0.0] * len(some)
            )
            yield [
                Sample(step, row, draw, self._text(new), new[-1] in self._eos_ids, len(new), kl)
                for (row, draw), new, kl in zip(some, written, kls, strict=True)
            ]

    @_within_memory()
    def _divergences(self, requests: Sequence[Request]) -> list[float]:
        """Summed over whole distributions, which is far less noisy than over the tokens drawn."""
        found = []
        for places in self._packs(requests):
            some = [requests[place] for place in places]
            with torch.no_grad():
                now = self._policy.logits(some).log_softmax(-1)
                with self._adapted.disable_adapter():
                    first = self._policy.logits(some).log_softmax(-1)
            by_token = (now.exp() * (now - first)).sum(-1)
            found += [float(own.sum()) for own in by_token.split([len(r.targets) for r in some])]
        return found
