"""The data's own columns, however they are nested, and the groups that their values make."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Value = str | int | float | bool
Column = list[tuple[int, Value]]
"""Rows with their values. A row may have several, or none."""
Members = dict[str, NDArray[Any]]
"""By a group's name, its places among some rows. A place that is repeated counts that often."""

MANY_NUMBERS = 20
"""A column with more distinct numbers is a measure, and not a list of categories."""
_RANGES = 5


def columns_of(records: Iterable[tuple[int, Mapping[str, Any]]]) -> dict[str, Column]:
    """A nested field is named by its path, such as `meta.source`. Null and "" are no values."""
    found: dict[str, Column] = {}

    def add(name: str, row: int, value: Any) -> None:
        if isinstance(value, dict):
            for key, inner in value.items():
                add(f"{name}.{key}", row, inner)
        elif isinstance(value, list):
            for inner in value or [None]:
                add(name, row, inner)
        else:
            found.setdefault(name, []).extend(() if value in (None, "") else [(row, value)])

    for row, record in records:
        for name, value in record.items():
            add(name, row, value)
    return found


def label(value: Value) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def placed(column: Column, rows: NDArray[Any]) -> Column:
    """With places among `rows` instead of row numbers, and without the other rows."""
    places = {row: place for place, row in enumerate(rows.tolist())}
    return [(places[row], value) for row, value in column if row in places]


def by_value(column: Column) -> Members:
    found: dict[str, dict[int, None]] = defaultdict(dict)
    for place, value in column:
        found[label(value)][place] = None
    return {name: np.array(list(places)) for name, places in found.items()}


def numbers_of(column: Column) -> NDArray[Any] | None:
    """None unless all are numbers. In a CSV file they are text, and a missing one may be "nan"."""
    try:
        return np.array([float(value) for _, value in column])
    except (ValueError, OverflowError):
        return None


def is_measure(numbers: NDArray[Any]) -> bool:
    return len(np.unique(numbers)) > MANY_NUMBERS


def by_range(places: NDArray[Any], numbers: NDArray[Any], count: int = _RANGES) -> Members:
    """Ranges that hold about as many values each. Equal values stay together."""
    places, numbers = places[~np.isnan(numbers)], numbers[~np.isnan(numbers)]
    cuts = np.quantile(numbers, np.arange(1, count) / count, method="inverted_cdf")
    # A value that fills more than a range gets one to itself.
    cuts = np.append(cuts, np.nextafter(cuts[1:][cuts[1:] == cuts[:-1]], -math.inf))
    ranges = np.searchsorted(np.unique(cuts), numbers)
    inside = [ranges == number for number in np.unique(ranges)]
    ends = short([end for each in inside for end in (numbers[each].min(), numbers[each].max())])
    names = (a if a == b else f"{a} to {b}" for a, b in zip(ends[::2], ends[1::2], strict=True))
    return {name: np.unique(places[each]) for name, each in zip(names, inside, strict=True)}


def short(numbers: list[float]) -> list[str]:
    """With as few digits as tell them apart, but at least four."""
    for digits in range(4, 18):
        texts = [
            f"{n:.0f}" if 1e3 <= abs(n) < 1e15 and not n % 1 else f"{n:.{digits}g}" for n in numbers
        ]
        if len(set(texts)) == len(set(numbers)):
            break
    return texts


def grouped(column: Column, *, ranges: bool = True) -> Members:
    """Numbers in their order, and other values by name."""
    numbers = numbers_of(column)
    if ranges and numbers is not None and is_measure(numbers):
        return by_range(np.array([place for place, _ in column]), numbers)
    if numbers is None:
        return dict(sorted(by_value(column).items(), key=lambda group: group[0].casefold()))
    return by_value([column[n] for n in np.argsort(numbers, stable=True)])
