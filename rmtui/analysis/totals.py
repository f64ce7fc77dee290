"""From the marks that rules give to a benchmark's groups and its headline."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from rmtui.analysis.rules.terms import Mark, Rules

T = TypeVar("T")

Weights = dict[int, float]
"""By index into the marks. Dropped rows have no entry."""


def gathered(marks: Iterable[T], keys: Callable[[T], Iterable[str]]) -> dict[str, list[int]]:
    """The marks' indices under each of their keys, in the order of the keys' names."""
    found: dict[str, list[int]] = defaultdict(list)
    for index, mark in enumerate(marks):
        for key in keys(mark):
            found[key].append(index)
    return dict(sorted(found.items()))


def groups_of(rules: Rules, marks: Sequence[Mark]) -> dict[str, list[int]]:
    """The benchmark's groups in its own order, and then any others."""
    found = gathered(marks, lambda mark: (mark.group,))
    return {name: found[name] for name in rules.groups if name in found} | found


def own_groups(rules: Rules, names: Iterable[str]) -> list[str]:
    """Those that enter a macro average. On another benchmark's data, all do."""
    present = list(names)
    return [name for name in present if name in rules.groups] or present


def group_weights(marks: Sequence[Mark], indices: Iterable[int]) -> Weights:
    return {index: marks[index].weight for index in indices if marks[index].credit is not None}


def pooled_weights(marks: Sequence[Mark]) -> Weights:
    return {index: 1.0 for index, mark in enumerate(marks) if mark.credit is not None}


def headline_weights(rules: Rules, marks: Sequence[Mark]) -> Weights:
    if rules.headline == "pooled":
        return pooled_weights(marks)
    groups = groups_of(rules, marks)
    weights: Weights = {}
    for name in own_groups(rules, groups):
        if inside := group_weights(marks, groups[name]):
            # Each group sums to the number of rows, which spares a lone group any rounding.
            scale = len(marks) / sum(inside.values())
            weights |= {index: weight * scale for index, weight in inside.items()}
    return weights


def cluster_of(mark: Mark) -> str:
    return mark.cluster or mark.row.cluster
