"""A policy's responses and logits. A prompt is evaluated once, however many responses it has."""

from collections.abc import Collection, Sequence
from typing import Any

import torch

from rmtui.kernels.requests import Request
from rmtui.training.packing import PackedModel, pack
from rmtui.training.policy.plan import LOWER_RATE, StalledError
from rmtui.training.torch_models import TorchDevice

Tokens = tuple[int, ...]


class PolicyModel(PackedModel):
    """Any causal model of transformers can be a policy, so this calls the whole of it."""

    def __init__(self, model: Any, device: TorchDevice) -> None:
        super().__init__(model, device)
        self._model = model
        layers = set(getattr(self.config, "layer_types", None) or ())
        only_attention = layers <= {"full_attention", "sliding_attention"}
        self._takes_packs = only_attention and hasattr(self.config, "rope_parameters")

    def _tensor(self, values: Sequence[Any]) -> Any:
        return torch.tensor(values, device=self._device.name)

    def logits(self, requests: Sequence[Request]) -> Any:
        if len(requests) > 1 and not self._takes_packs:
            return torch.cat([self.logits([request]) for request in requests])
        packed, inputs = pack(requests, {}), {}
        if len(requests) > 1:
            inputs["attention_mask"] = self.mask(packed)
            inputs["position_ids"] = self._tensor([[place[0] for place in packed.positions]])
        tokens, cells = self._tensor([packed.tokens]), self._tensor(packed.read(requests))
        with self._device.autocast():
            output = self._model(tokens, **inputs, logits_to_keep=cells, use_cache=False)
        return output.logits[0].float()

    def draw(self, prompts: Sequence[Tokens], ends: Collection[int], limit: int) -> list[Tokens]:
        """A response to each, at temperature 1 and from all tokens. It keeps its end token."""
        distinct = list(dict.fromkeys(prompts))
        width = max(map(len, distinct))
        padded = self._tensor([(-1,) * (width - len(prompt)) + prompt for prompt in distinct])
        tokens, mask, cache = padded.clamp(min=0), (padded >= 0).long(), None
        written: list[list[int]] = [[] for _ in prompts]
        # The responses that go on, and for each the line of the last batch that it continues.
        active, lines = list(range(len(prompts))), list(map(distinct.index, prompts))
        while True:
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
            inputs = {"attention_mask": mask, "position_ids": positions, "cache": cache}
            # With a number in this place, torch copies the output layer for each prompt.
            last = self._tensor([-1])
            output = self._model(tokens, **inputs, use_cache=True, logits_to_keep=last)
            drawn = _draw(output.logits[lines, -1])
            for response, token in zip(active, drawn, strict=True):
                written[response].append(token)
            going = [n for n, token in enumerate(drawn) if token not in ends]
            if not going or len(written[active[0]]) == limit:
                return list(map(tuple, written))
            cache, kept = output.cache, [lines[n] for n in going]
            if kept != list(range(len(mask))):
                cache.reorder_cache(self._tensor(kept))
            tokens = self._tensor([[drawn[n]] for n in going])
            mask = torch.nn.functional.pad(mask[kept], (0, 1), value=1)
            active, lines = [active[n] for n in going], list(range(len(going)))


def _draw(logits: Any) -> list[int]:
    """`torch.multinomial` takes a random number for each token of the vocabulary, and this one."""
    sums = logits.float().softmax(-1).cumsum(-1)
    totals = sums[:, -1:]
    if not totals.isfinite().all():
        raise StalledError(f"The policy's probabilities are no longer finite. {LOWER_RATE}")
    return list(torch.searchsorted(sums, (1 - torch.rand_like(totals)) * totals)[:, 0].tolist())
