"""A model that answers prompts. It scores nothing, but shares the scorers' engine and worker."""

from collections.abc import Sequence

from rmtui.errors import InputError
from rmtui.items import Item, Judgement, Result
from rmtui.kernels.requests import Output, Request
from rmtui.scorers.causal import CausalPlan, CausalScorer
from rmtui.scorers.judging import sampling_for
from rmtui.scorers.planned import ItemPlan, model_input


class Policy(CausalScorer):
    """Each of `spec.votes` samples becomes the `text` of one of the result's judgements."""

    def plan(self, item: Item) -> CausalPlan:
        if item.asks_in_responses:
            raise InputError("Its conversations share no question that could be answered.")
        prompt, prompt_hash = self.render(item.prompt, "", tools=item.tools), item.prompt_hash
        draws = range(self.setup.spec.votes)
        samplings = (sampling_for(self.setup, prompt_hash, n) for n in draws)
        requests = [Request(prompt.units, sampling=sampling) for sampling in samplings]

        def finish(outputs: Sequence[Output]) -> Result:
            texts = (self.chat.tokenizer.decode(output.written).strip() for output in outputs)
            samples = (
                Judgement((), draw, text=text, finished=outputs[draw].finished)
                for draw, text in enumerate(texts)
            )
            return Result(item.row, judgements=tuple(samples), inputs=(model_input((), prompt),))

        return ItemPlan(item.row, requests, finish)
