"""What all screens share."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from textual.widget import Widget

from rmtui.store.database import Store
from rmtui.store.reviews import Review
from rmtui.store.runs import Run
from rmtui.tui.children import Children

if TYPE_CHECKING:
    from rmtui.store.listing import Listing
    from rmtui.tui.paging import Pager


@dataclass
class Workspace:
    store: Store
    reviewer: str
    graphics: type[Widget] | None = None
    blind: bool = False
    runs: list[Run] = field(default_factory=list)
    """As the leaderboard last read them, the most recently changed first."""
    unsaved: list[Review] = field(default_factory=list)
    """Reviews that wait for the store."""
    children: Children = field(init=False)
    _pager: Pager | None = None

    def __post_init__(self) -> None:
        self.children = Children(self.store)

    def pager(self, listing: Listing) -> Pager:
        """The last one is kept, so that going back to a list need not copy its run again."""
        from rmtui.tui.paging import Pager

        if self._pager is None or not self._pager.serves(listing):
            self._pager = Pager(self.store, listing)
        return self._pager
