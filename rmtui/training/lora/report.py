"""What a fine-tuning found, as JSON and as a page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from rmtui.pages.model import Page, Plot, Point, Section, Series
from rmtui.pages.wording import between, counted, points, share
from rmtui.training.report import TITLES, TrainingReport

_ROLES = {"judge": "judge", "rating": "rater", "head": "head"}
_PLOTTED_STEPS = 40


@dataclass(frozen=True)
class LoraReport(TrainingReport):
    adapter: Path
    kind: str
    new_head: bool
    device: str
    settings: Mapping[str, Any]
    learnt: int
    critiques: int
    """Of the `learnt` items, those whose critiques were learnt too."""
    held_out: Sequence[int]
    """The rows of the held-out items."""
    verification: Mapping[str, Any]
    losses: Sequence[float]

    def page(self) -> Page:
        titles = TITLES | {
            "lora": "after training",
            "swapped": "after training, wrong images",
            "before": "before training, as a rater" if self.new_head else "before training",
            "head": "head on the frozen model",
        }
        runs = [f"{f.run} ({titles[name]})" for name, f in self.scorers.items() if f.run]
        kept = [f"The adapter is in {self.adapter}.", f"Stored runs: {'; '.join(runs)}."]
        comparison = self.comparison(self._summary(), titles)
        warnings, (passed, summary) = [], map(self.verification.get, ("passed", "summary"))
        if passed:
            kept.insert(0, f"Verified against the checkpoint with its adapter: {summary}.")
        else:
            outcome = "could not be verified" if passed is None else "FAILED verification"
            warnings.append(f"The bundle {outcome}: {summary}")
        sections = [comparison, Section("", kept, plots=[self._plot()])]
        return Page(f"Trained: {self.bundle}", "", sections, warnings, finding=self.finding)

    def _summary(self) -> list[str]:
        critiques = f", {self.critiques:,} of them with critiques," if self.critiques else ""
        return [
            f"The {_ROLES[self.kind]} learnt from {counted(self.learnt, 'item')}{critiques} in "
            f"{counted(len(self.losses), 'step')} on {self.device}. Held out: "
            f"{counted(len(self.held_out), 'item')}, which share no image or prompt with those."
        ]

    @property
    def finding(self) -> str:
        """Whether the training helped."""
        before = self.scorers.get("before")
        if not before or not (gain := before.lead):
            return "Whether training helped is not known, as the untrained model was not scored."
        verdict = "did not help" if gain.value <= 0 else "did not clearly help"
        return (
            f"Training {'helped' if (gain.low or 0) > 0 else verdict} on "
            f"{counted(before.n, 'held-out item')}: from {share(before.accuracy)}, accuracy "
            f"changed by {points(gain.value)} points "
            f"(95% interval: {between((gain.low, gain.high), points)})."
        )

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {"finding": self.finding}

    def _plot(self) -> Plot:
        size = -(-len(self.losses) // _PLOTTED_STEPS)
        parts = [(n, self.losses[n : n + size]) for n in range(0, len(self.losses), size)]
        means = [Point(start + len(losses), fmean(losses)) for start, losses in parts]
        return Plot("Training loss", "step", "loss", [Series("loss", means)], reaches=[0])
