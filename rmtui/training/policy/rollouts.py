"""Draws a policy's responses. Each prompt is evaluated once, however many responses it gets."""

from collections.abc import Collection, Sequence
from typing import Any

import torch

from rmtui.training.policy.plan import LOWER_RATE, StalledError

Tokens = tuple[int, ...]


@torch.inference_mode()
def draw_responses(
    model: Any, prompts: Sequence[Tokens], ends: Collection[int], limit: int
) -> list[Tokens]:
    """One for each of `prompts`, at temperature 1 and from all tokens. Each keeps its end token."""
    distinct = list(dict.fromkeys(prompts))
    width = max(map(len, distinct))
    padded = torch.tensor([(-1,) * (width - len(p)) + p for p in distinct], device=model.device)
    tokens, mask, cache = padded.clamp(min=0), (padded >= 0).long(), None
    written: list[list[int]] = [[] for _ in prompts]
    # The responses that go on, and for each the line of the last batch that it continues.
    active, lines = list(range(len(prompts))), list(map(distinct.index, prompts))
    while True:
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        inputs = {"attention_mask": mask, "position_ids": positions, "past_key_values": cache}
        output = model(tokens, **inputs, use_cache=True, logits_to_keep=1)
        drawn = _draw(output.logits[lines, -1])
        for response, token in zip(active, drawn, strict=True):
            written[response].append(token)
        going = [n for n, token in enumerate(drawn) if token not in ends]
        if not going or len(written[active[0]]) == limit:
            return list(map(tuple, written))
        cache, kept = output.past_key_values, [lines[n] for n in going]
        if kept != list(range(len(mask))):
            cache.reorder_cache(torch.tensor(kept, device=model.device))
        tokens = torch.tensor([[drawn[n]] for n in going], device=model.device)
        mask = torch.nn.functional.pad(mask[kept], (0, 1), value=1)
        active, lines = [active[n] for n in going], list(range(len(going)))


def _draw(logits: Any) -> list[int]:
    """`torch.multinomial` takes a random number for each token of the vocabulary, and this one."""
    sums = logits.float().softmax(-1).cumsum(-1)
    totals = sums[:, -1:]
    if not totals.isfinite().all():
        raise StalledError(f"The policy's probabilities are no longer finite. {LOWER_RATE}")
    return list(torch.searchsorted(sums, (1 - torch.rand_like(totals)) * totals)[:, 0].tolist())
