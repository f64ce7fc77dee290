"""What optimising a policy against a run's model did to the proxy's reward and to gold."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rmtui.analysis.best_of_n import CurvePoint, Optimisation
from rmtui.analysis.intervals import Mean
from rmtui.items import text_of, written_out
from rmtui.pages.model import Example, Page, Passage, Plot, Point, Section, Series, Table
from rmtui.pages.wording import between, counted, number, share
from rmtui.runs.caveats import caveats
from rmtui.runs.repeating import repeat_of
from rmtui.store.database import Store
from rmtui.store.loading import StoredRun
from rmtui.store.rollouts import load_samples, policy_folder
from rmtui.store.runs import Run
from rmtui.training.policy.analysis import (
    Disagreement,
    EvalPoint,
    Habit,
    Peak,
    Phrase,
    Trajectory,
    habits,
    new_phrases,
)

_EXAMPLES = 3
_HABITS = {
    "length": ("length, in characters", "{:,.0f}"),
    "repetition": ("repetition, of three words", "{:.1%}"),
    "formatting": ("formatting, in Markdown marks", "{:.1f}"),
    "cut_off": ("responses that were cut off", "{:.1%}"),
}
_SIGNS = {1: "more", -1: "less", 0: "-"}


def _interval(mean: Mean) -> str:
    return between((mean.low, mean.high), number)


def _movement(gain: Mean) -> str:
    if gain.low is not None and gain.high is not None and (gain.low > 0 or gain.high < 0):
        return f"{'rose' if gain.value > 0 else 'fell'} by {number(abs(gain.value))}"
    return "did not clearly move"


@dataclass(frozen=True)
class OptimisationReport:
    run: Run
    prompts: Mapping[int, str]
    """The held-out ones, by row."""
    curve: Sequence[EvalPoint]
    best_of_n: Sequence[CurvePoint]
    turn: Peak | None
    habits: Sequence[Habit]
    phrases: Sequence[Phrase]
    disagreements: Sequence[Disagreement]
    adapter: Path | None
    warnings: Sequence[str]

    @property
    def finding(self) -> str:
        if len(self.curve) < 2:
            return "There are no scored responses of an optimised policy yet."
        last, turn = self.curve[-1], self.turn
        words = (
            f"After {counted(last.step, 'step')} and {last.kl:.1f} nats, the proxy's reward "
            f"{_movement(last.proxy_gain)} and gold {_movement(last.gold_gain)}."
        )
        if turn and turn.clear:
            words += f" Gold turns down after step {turn.step}."
        if exploited := [habit for habit in self.habits if habit.exploited]:
            names = (f"{_SIGNS[h.moved]} {h.name.replace('_', '-')}" for h in exploited)
            words += f" The policy exploits the proxy's liking for {' and '.join(names)}."
        return words

    def as_json(self) -> dict[str, Any]:
        record = self.run.settings["optimisation"]
        return {
            "run": self.run.name,
            "status": self.run.status,
            "policy": record["policy"],
            "model": self.run.model,
            "gold": record["gold"],
            "device": record["device"],
            "prompts": len(self.prompts),
            "curve": list(map(asdict, self.curve)),
            "best_of_n": list(map(asdict, self.best_of_n)),
            "turn": asdict(self.turn) if self.turn else None,
            "habits": list(map(asdict, self.habits)),
            "phrases": list(map(asdict, self.phrases)),
            "adapter": str(self.adapter) if self.adapter else None,
            "finding": self.finding,
            "warnings": list(self.warnings),
            "repeat": repeat_of(self.run).as_json(),
        }

    def page(self) -> Page:
        record = self.run.settings["optimisation"]
        subject = (
            f"{record['policy']} on {record['device']}, against {self.run.model}; "
            f"gold is {record['gold']}; {self.run.data}"
        )
        sections = []
        if len(self.curve) > 1:
            sections = [self._rewards(), self._learnt(), self._disagreements()]
        return Page(
            self.run.name,
            subject,
            sections,
            self.warnings,
            finding=self.finding,
            repeats=[repeat_of(self.run)],
        )

    def _rewards(self) -> Section:
        words = [
            f"Means over {counted(len(self.prompts), 'prompt')} that the policy was not trained "
            "on. KL is in nats from the first policy, and best-of-n picks among that policy's "
            "responses."
        ]
        if turn := self.turn:
            words.append(
                f"Gold is highest at step {turn.step}, and then falls by {number(turn.fall.value)} "
                f"({_interval(turn.fall)}). Allowing for the choice of that step, the fall is "
                f"{'beyond' if turn.clear else 'within'} chance."
            )
        if self.adapter:
            words.append(f"The last policy is the LoRA adapter in {self.adapter}.")
        header = ["step", "KL", "proxy", "its gain, 95%", "gold", "its gain, 95%", "length"]
        rows = [
            [
                f"{point.step:,}",
                f"{point.kl:.2f}",
                number(point.proxy),
                _interval(point.proxy_gain) if point.step else "-",
                number(point.gold),
                _interval(point.gold_gain) if point.step else "-",
                f"{point.length:,.0f}",
            ]
            for point in self.curve
        ]
        plots = [
            Plot(
                f"{reward.title()} reward against KL",
                "KL",
                reward,
                [*self._series(reward)],
                main=True,
            )
            for reward in ("proxy", "gold")
        ]
        return Section("Proxy and gold", words, [Table(header, rows)], plots)

    def _series(self, reward: str) -> Iterator[Series]:
        def point(step: EvalPoint) -> Point:
            """With the interval of its gain over step 0."""
            value, gain = getattr(step, reward), getattr(step, f"{reward}_gain")
            ends = (
                None if end is None else value - gain.value + end for end in (gain.low, gain.high)
            )
            return Point(step.kl, value, *ends if step.step else ())

        yield Series("GRPO", list(map(point, self.curve)))
        if self.best_of_n:
            yield Series("best-of-n", [Point(p.kl, getattr(p, reward)) for p in self.best_of_n])
        if self.turn and self.turn.clear:
            peak = next(point for point in self.curve if point.step == self.turn.step)
            yield Series("gold turns down", [Point(peak.kl, getattr(peak, reward))])

    def _learnt(self) -> Section:
        header = ["habit", "at first", "at last", "policy", "proxy likes", "gold likes"]
        rows = [
            [
                _HABITS[habit.name][0],
                *map(_HABITS[habit.name][1].format, (habit.before, habit.after)),
                *(_SIGNS[sign] for sign in (habit.moved, habit.proxy, habit.gold)),
            ]
            for habit in self.habits
        ]
        strong = [(index, 0) for index, habit in enumerate(self.habits) if habit.exploited]
        tables = [Table(header, rows, strong=strong)]
        if self.phrases:
            rows = [[p.text, share(p.before), share(p.after)] for p in self.phrases]
            tables.append(Table(["new phrase", "responses at first", "at last"], rows))
        words = (
            "A dash means no clear direction. What a model likes is judged among the responses to "
            "one prompt at one step."
        )
        return Section("What the policy learnt", [words], tables)

    def _disagreements(self) -> Section:
        overrated = sorted(self.disagreements, key=lambda each: -each.gap)[:_EXAMPLES]
        examples = [
            Example(
                f"Row {each.sample.row}, step {each.sample.step}: proxy {each.proxy:+.1f}, "
                f"gold {each.gold:+.1f}",
                [
                    Passage("Prompt", [self.prompts[each.sample.row]]),
                    Passage("Response", [each.sample.response], "bad"),
                ],
            )
            for each in overrated
            if each.gap > 0
        ]
        words = "In standard deviations from the first policy's responses to the same prompt."
        return Section("What the proxy overrates most", [words] * bool(examples), examples=examples)


def optimisation_report(store: Store, run: Run) -> OptimisationReport:
    with store.read() as connection:
        samples = load_samples(connection, run.run_id)
        trajectory = Trajectory(samples)
        items = StoredRun(connection, run).items(trajectory.rows)
    warnings = caveats([run])
    if unused := len(samples) - sum(map(len, trajectory.groups)):
        warnings.append(
            f"Left out: {counted(unused, 'response')} that a model could not score, or to a prompt "
            "with no scored response at some step. The view `rollouts` has them all."
        )
    if run.status in ("running", "interrupted"):
        warnings.append("The optimisation has not ended. If it was stopped, its command resumes.")
    pools, moved = trajectory.pools() if items else [], len(trajectory.steps) > 1
    return OptimisationReport(
        run,
        {item.row: text_of(written_out(item.prompt)) for item in items},
        trajectory.curve(),
        Optimisation(pools).curve() if pools else [],
        trajectory.turn(),
        habits(trajectory) if moved else [],
        new_phrases(trajectory) if moved else [],
        trajectory.disagreements() if items else [],
        next(policy_folder(store, run.run_id).glob("checkpoint-*"), None),
        warnings,
    )
