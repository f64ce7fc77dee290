"""A run's rows under the labels that reviewers gave them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from rmtui.items import Judgement, Scored

Preferences = Mapping[int, Sequence[frozenset[int]]]
"""By row, the positions that each reviewer preferred. An empty set means ambiguous."""


@dataclass(frozen=True)
class Reviewed:
    rows: list[Scored]
    confirmed: int
    dropped: int
    orders: dict[int, list[int]]
    """For each relabelled row, the former positions of its responses in their new order."""

    @property
    def relabelled(self) -> int:
        return len(self.orders)

    def moved(self, row: int, judgement: Judgement) -> Judgement:
        """A judgement of that row, in the positions that the responses have now."""
        if (order := self.orders.get(row)) is None:
            return judgement
        verdict = None if judgement.verdict is None else order.index(judgement.verdict)
        return replace(judgement, shown=tuple(map(order.index, judgement.shown)), verdict=verdict)


def consensus(opinions: Sequence[frozenset[int]], n_chosen: int) -> frozenset[int]:
    """The commonest opinion, or none if two are equally common.

    To prefer any of the chosen responses is to agree with the label.
    """
    label = frozenset(range(n_chosen))
    votes = Counter(label if each and each <= label else each for each in opinions)
    (best, count), *rest = votes.most_common(2)
    return frozenset() if rest and rest[0][1] == count else best


def apply_reviews(rows: Sequence[Scored], preferences: Preferences) -> Reviewed:
    """Relabel the rows whose label was found wrong, and leave out the ambiguous ones."""
    kept, orders, confirmed = [], {}, 0
    for row in rows:
        if not preferences.get(row.row):
            kept.append(row)
            continue
        best = consensus(preferences[row.row], row.n_chosen)
        if not best or len(best) == len(row.lengths):
            continue
        if best == frozenset(range(row.n_chosen)):
            confirmed += 1
            kept.append(row)
            continue
        order = orders[row.row] = sorted(range(len(row.lengths)), key=lambda n: n not in best)
        kept.append(
            row._replace(
                n_chosen=len(best),
                scores=row.scores and [row.scores[n] for n in order],
                lengths=[row.lengths[n] for n in order],
                source_positions=[row.source_positions[n] for n in order],
                gold=None,
            )
        )
    return Reviewed(kept, confirmed, len(rows) - len(kept), orders)
