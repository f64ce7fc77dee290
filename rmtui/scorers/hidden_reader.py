"""The worker's side of `hidden`: the requests of a head, without the head."""

from collections.abc import Sequence

import numpy as np

from rmtui.items import Item, Reading, Result
from rmtui.kernels.requests import Output, Request
from rmtui.scorers.causal import CausalPlan, CausalScorer
from rmtui.scorers.planned import Plan
from rmtui.scorers.prompts import conversation


class StateReader(CausalScorer):
    def plan(self, item: Item) -> CausalPlan:
        prompts = [
            self.render(conversation(item, self.recipe, position), end=self.setup.suffix)
            for position in range(len(item.responses))
        ]

        def finish(outputs: Sequence[Output]) -> Result:
            states = np.array([output.hidden for output in outputs], dtype=np.float32)
            readings = (Reading(n, outputs=tuple(s)) for n, s in enumerate(states.tolist()))
            return Result(item.row, readings=tuple(readings))

        return Plan(item.row, [Request(prompt.units, hidden=True) for prompt in prompts], finish)
