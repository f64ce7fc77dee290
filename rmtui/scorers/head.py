"""Scalar heads: the last token's hidden state, passed through head.onnx in float32."""

from collections.abc import Sequence

from rmtui.bundle import HEAD
from rmtui.items import Item, Reading, Result
from rmtui.kernels.onnx_session import Session
from rmtui.kernels.requests import Output, Request
from rmtui.scorers.causal import CausalPlan, CausalScorer
from rmtui.scorers.outputs import Combination
from rmtui.scorers.planned import Plan, model_input
from rmtui.scorers.prompts import conversation
from rmtui.scorers.spec import Setup


class HeadScorer(CausalScorer):
    def __init__(self, setup: Setup) -> None:
        self._combination = Combination(setup)
        super().__init__(setup)
        self._head = Session(setup.bundle.path(HEAD), threads=1)

    def plan(self, item: Item) -> CausalPlan:
        prompts = [
            self.render(conversation(item, self.recipe, position), end=self.setup.suffix)
            for position in range(len(item.responses))
        ]

        def finish(outputs: Sequence[Output]) -> Result:
            # One row at a time: in a matrix product, equal rows can round differently.
            states = [output.hidden[None] for output in outputs if output.hidden is not None]
            values = [tuple(self._head.run({"hidden": state})[0].tolist()) for state in states]
            return Result(
                item.row,
                scores=tuple(map(self._combination.score, values)),
                readings=tuple(Reading(n, outputs=each) for n, each in enumerate(values)),
                inputs=tuple(model_input((n,), prompt) for n, prompt in enumerate(prompts)),
            )

        return Plan(item.row, [Request(prompt.units, hidden=True) for prompt in prompts], finish)
