"""`FILE:RUN`, which names a run of a store, and as DATA stands for that run's items."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import cast

from rmtui.data.dataset import Dataset
from rmtui.data.plan import ReadingPlan, ReadOptions
from rmtui.errors import InputError
from rmtui.items import Item
from rmtui.store.database import Store
from rmtui.store.items import load_items
from rmtui.store.runs import find_run, selected_rows

_ITEMS_PER_READ = 2000


def file_and_run(given: str) -> tuple[str, str] | None:
    """A path may have colons too, so it ends at the first one that follows a file."""
    colons = (n for n, character in enumerate(given) if character == ":")
    return next(((given[:n], given[n + 1 :]) for n in colons if os.path.isfile(given[:n])), None)


def stored_data(given: str, options: ReadOptions) -> Dataset | None:
    """The rows that the run selected, under its rules. None unless the data is `FILE:RUN`."""
    if not (named := file_and_run(os.path.expanduser(given))):
        return None
    if words := options.arguments():
        raise InputError(f"The items of a run have been read already. Leave out {words[0]}.")
    run = find_run(store := Store(named[0]), named[1])
    if not run.has_texts:
        raise InputError(f"The run {run.name!r} lacks the responses. Give its benchmark's file.")

    def items() -> Iterator[Item]:
        with store.read() as connection:
            rows = selected_rows(connection, run.run_id)
            for start in range(0, len(rows), _ITEMS_PER_READ):
                some = rows[start : start + _ITEMS_PER_READ]
                yield from load_items(connection, run.dataset, some, run.data_path)

    dataset = Dataset(items(), name=run.data, format=run.data_format, rules=run.rules)
    # They are rows of that data set, even if they are not all of them.
    dataset.hash, dataset.left_out = run.dataset, Counter(run.settings.get("left_out", {}))
    if plan := cast(ReadingPlan | None, run.settings.get("reading")):
        dataset.plan, dataset.notes = plan, plan["notes"]
    return dataset
