"""Judges and raters: a model is asked about responses, and its answer is read or written out.

The two differ only in their recipes: a judge is shown several responses, a rater one.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

from rmtui.errors import InputError
from rmtui.items import Item, Judgement, Message
from rmtui.kernels.requests import Output, Request
from rmtui.scorers.causal import CausalPlan, CausalScorer
from rmtui.scorers.judging import Posed, labels_for, plan_judging, votes, with_logprobs
from rmtui.scorers.planned import model_input
from rmtui.scorers.spec import Setup
from rmtui.scorers.verdicts import find_verdict


class ReadingJudge(CausalScorer):
    """Reads the probability of each label, where the model would begin its answer."""

    def plan(self, item: Item) -> CausalPlan:
        return plan_judging(self.setup, item, self._pose)

    def _pose(self, _: Item, blank: Judgement, messages: list[Message]) -> Posed[Request, Output]:
        reading, prompt = self.read_labels(messages, labels_for(self.setup, blank))
        given = model_input(blank.shown, prompt)
        return reading.requests, lambda outs: (
            given,
            [with_logprobs(blank, reading.logprobs(outs))],
        )


class WritingJudge(CausalScorer):
    """Lets the model write, once per order and vote."""

    def __init__(self, setup: Setup, *, endless: bool = False) -> None:
        super().__init__(setup)
        self._endless = endless
        self._spellings = self._label_tokens() if self.recipe.probabilities else []

    def _label_tokens(self) -> list[list[int]]:
        """A token for each label: after a space, and without one."""
        encode, labels = self.chat.tokenizer.encode, self.recipe.labels
        spelt = ([encode([space + label]) for label in labels] for space in (" ", ""))
        found = [[ids[0] for ids in each] for each in spelt if set(map(len, each)) == {1}]
        if not found:
            raise InputError(
                f"`probabilities` needs labels of one token each, and for this model "
                f"{', '.join(labels)} are not. Choose other labels, or take that key out."
            )
        return found

    def _judgement(self, blank: Judgement, output: Output, given: str) -> Judgement:
        """With `probabilities`, those of the labels at the token where the verdict was written."""
        decode, written = self.chat.tokenizer.decode, output.written
        text = decode(written)
        judgement = replace(blank, text=text, finished=output.finished)
        if self._spellings and (found := find_verdict(text, output.finished, self.recipe, given)):
            step = bisect_left(
                range(len(written)), found[0], key=lambda n: len(decode(written[: n + 1]))
            )
            count = len(labels_for(self.setup, blank))
            whole = decode([written[step]]).strip() == found[1][1].strip()
            for tokens in self._spellings:
                if whole and written[step] in tokens[:count]:
                    return with_logprobs(
                        judgement, [output.watched[step][t] for t in tokens[:count]]
                    )
        return judgement

    def plan(self, item: Item) -> CausalPlan:
        return plan_judging(self.setup, item, self._pose)

    def _pose(self, item: Item, blank: Judgement, talk: list[Message]) -> Posed[Request, Output]:
        # Most vocabularies join a space to the word after it, so the model must write it.
        prompt = self.render(talk, self.recipe.prefill.rstrip(" "))
        given = model_input(blank.shown, prompt)
        watched = tuple(token for tokens in self._spellings for token in tokens)
        requests = [
            Request(prompt.units, sampling=replace(each, endless=self._endless, watched=watched))
            for each in votes(self.setup, item, blank)
        ]

        def answers(outputs: Sequence[Output]) -> list[Judgement]:
            numbered = enumerate(outputs)
            return [self._judgement(replace(blank, vote=n), o, given.text) for n, o in numbered]

        return requests, lambda outputs: (given, answers(outputs))
