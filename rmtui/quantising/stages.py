"""Tells how far each stage of a calibration has come, and how far all of them together."""

from collections.abc import Mapping
from dataclasses import dataclass

from rmtui.exporters.progress import Progress

WHOLE = "Calibration in all"


@dataclass(frozen=True)
class Stages:
    progress: Progress
    costs: Mapping[str, int]
    """Of the stages in their order, in any one unit."""

    def tell(self, stage: str, done: int, total: int) -> None:
        """Say nothing of a stage that is skipped: its work would seem to have taken no time."""
        costs, place = list(self.costs.values()), list(self.costs).index(stage)
        self.progress(WHOLE, sum(costs[:place]) + costs[place] * done // max(total, 1), sum(costs))
        self.progress(stage, done, total)
