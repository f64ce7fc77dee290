"""Scalar heads: one token's hidden state, passed through head.onnx in float32."""

from collections.abc import Sequence

import numpy as np

from rmtui.bundle import HEAD
from rmtui.errors import InputError
from rmtui.items import Item, Reading, Result
from rmtui.kernels.chat import Prompt
from rmtui.kernels.onnx_session import Session
from rmtui.kernels.prefix_tree import common_length
from rmtui.kernels.requests import Output, Request
from rmtui.scorers.causal import CausalPlan, CausalScorer
from rmtui.scorers.planned import ItemPlan, WeightedOutputs, model_input
from rmtui.scorers.prompts import conversation
from rmtui.scorers.spec import Setup


def head_prompts(scorer: CausalScorer, item: Item) -> list[Prompt]:
    return [
        scorer.render(
            conversation(item, scorer.recipe, position), end=scorer.setup.suffix, tools=item.tools
        )
        for position in range(len(item.responses))
    ]


class HeadScorer(CausalScorer):
    def __init__(self, setup: Setup) -> None:
        self._combination = WeightedOutputs(setup)
        super().__init__(setup)
        self._head = Session(setup.bundle.path(HEAD), threads=1)

    def plan(self, item: Item) -> CausalPlan:
        prompts = head_prompts(self, item)
        requests = [
            Request(prompt.units, hidden=True, states=self._gate(item, n, prompt))
            for n, prompt in enumerate(prompts)
        ]

        def finish(outputs: Sequence[Output]) -> Result:
            # One row at a time: in a matrix product, equal rows can round differently.
            states = [
                np.concatenate([output.hidden, *output.states.values()])[None]
                for output in outputs
                if output.hidden is not None
            ]
            values = [tuple(self._head.run({"hidden": state})[0].tolist()) for state in states]
            return Result(
                item.row,
                scores=tuple(map(self._combination.score, values)),
                readings=tuple(Reading(n, outputs=each) for n, each in enumerate(values)),
                inputs=tuple(model_input((n,), prompt) for n, prompt in enumerate(prompts)),
            )

        return ItemPlan(item.row, requests, finish)

    def _gate(self, item: Item, position: int, prompt: Prompt) -> tuple[int, ...]:
        """Where a gated head also reads: at the control token that ends the last turn but one."""
        if not self.setup.bundle.manifest.is_gated:
            return ()
        before = self.render(conversation(item, self.recipe, position)[:-1], tools=item.tools).units
        shared = before[: common_length([before, prompt.units])]
        controls = set(self.chat.tokenizer.specials.values())
        if not (ends := [end for end, unit in enumerate(shared) if unit in controls]):
            raise InputError(
                "The head's gate reads the token that ends the prompt's turn, and the chat "
                "template writes none. Export the model with the --chat-template it was trained on."
            )
        return (ends[-1],)


class StateReader(CausalScorer):
    """The requests of a head without the head, for training one."""

    def plan(self, item: Item) -> CausalPlan:
        prompts = head_prompts(self, item)

        def finish(outputs: Sequence[Output]) -> Result:
            states = np.array([output.hidden for output in outputs], dtype=np.float32)
            readings = (Reading(n, outputs=tuple(s)) for n, s in enumerate(states.tolist()))
            inputs = tuple(model_input((n,), prompt) for n, prompt in enumerate(prompts))
            return Result(item.row, readings=tuple(readings), inputs=inputs)

        requests = [Request(prompt.units, hidden=True) for prompt in prompts]
        return ItemPlan(item.row, requests, finish)
