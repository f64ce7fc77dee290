"""Reads result files, joins them to the benchmark's rows if need be, and stores them as a run."""

import os
from collections import defaultdict
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from rmtui.data.columns import ColumnMapping
from rmtui.data.dataset import Dataset, Entry
from rmtui.data.files.record import Notes, Record
from rmtui.data.files.records import read_records
from rmtui.data.folders import dataset_name
from rmtui.data.formats import registry
from rmtui.data.image_files import ImageFiles
from rmtui.data.plan import ReadOptions
from rmtui.errors import InputError
from rmtui.events import Event, Note, Progress, relayed
from rmtui.items import Item, Result, digest
from rmtui.places import extracted_images_folder
from rmtui.runs.evaluation import evaluate
from rmtui.runs.importing import judges, rewardbench, scores
from rmtui.runs.importing.rewardbench import column_records, load_columns
from rmtui.runs.importing.source import ImportedItem, ResultFormat
from rmtui.runs.selection import Selection
from rmtui.scorers.protocol import Finished, ScorerInfo
from rmtui.store.database import Store

# In the order in which they are asked.
SOURCES = (
    scores.STEP_SCORES,
    judges.JUDGEBENCH,
    judges.LLMBAR,
    judges.VL_REWARDBENCH,
    judges.MULTIMODAL_REWARDBENCH,
    rewardbench.REWARDBENCH,
    judges.MMRB2,
    judges.GENAI_BENCH,
    rewardbench.BY_ID,
    scores.BY_POSITION,
    scores.SCORES,
)
_FIELDS = registry.FIELDS.union(*(source.fields for source in SOURCES))


@dataclass(frozen=True)
class Replay:
    """A scorer whose results are known."""

    about: ScorerInfo
    results: Mapping[int, Result]

    def score(self, items: Sequence[Item]) -> Iterator[Finished]:
        yield Finished([self.results[item.row] for item in items])


class _Answered(Selection):
    """The rows of a benchmark that a result file covers."""

    def __init__(self, rows: Collection[int]) -> None:
        super().__init__()
        self._rows = rows

    def choose(self, entries: Sequence[Entry]) -> list[Entry]:
        return [entry for entry in entries if entry.row in self._rows]


def _own_data(found: Sequence[ImportedItem], paths: Sequence[Path]) -> Dataset:
    format = next((each.format for each in found if each.format.rules != "plain"), found[0].format)
    return Dataset(
        (each.item for each in found),
        name=dataset_name(paths) if format.rules == "plain" else format.name,
        path=os.pathsep.join(os.path.abspath(path) for path in paths),
        format=format.name,
        rules=format.rules,
    )


def import_results(
    store: Store,
    paths: Sequence[Path],
    name: str | None = None,
    *,
    model: str | None = None,
    data: Dataset | None = None,
    options: ReadOptions | None = None,
) -> Generator[Event, None, str]:
    """Nothing is stored unless every row can be read. The same import again changes nothing."""
    options = options or ReadOptions()
    files = ResultFiles(extracted_images_folder(), options)
    source, found = files.read(paths)
    if source.labelled and data is None:
        raise InputError(
            f"{paths[0]} holds results, but not the data that they belong to. Add --data with that "
            "data, or if the file does hold it, name its columns with --column FIELD=NAME."
        )
    yield from (Note(line, warning=True) for line in files.notes.lines())
    texts = data is not None or all(each.texts for each in found)
    if not texts and source.is_same:
        yield Note("The file lacks the responses. Add --data with the benchmark to see them.")
    results = [each.result for each in found] if data is None else join(source, found, data)
    dataset = _own_data(found, paths) if data is None else data
    about = ScorerInfo(
        model=model or found[0].model or paths[0].name.removesuffix(".gz").rsplit(".", 1)[0],
        kind=next((each.kind for each in found if each.kind != "scores"), "scores"),
        device="unknown",
        identity={"the imported results": digest([repr(result) for result in results])},
        settings={
            "import": {
                "files": list(map(os.path.abspath, paths)),
                "texts": texts,
                "options": replace(options, image_root=None).arguments(),
                "image_root": os.path.abspath(options.image_root) if options.image_root else None,
            },
            "left_out": files.notes.left_out,
        },
    )
    by_row = {result.row: result for result in results}
    events = evaluate(store, dataset, Replay(about, by_row), name, _Answered(by_row))
    return (yield from relayed(events, _without_accuracy))


def _without_accuracy(event: Event) -> Event:
    """The running accuracy is under plain rules, and would contradict the report below it."""
    return replace(event, accuracy=None) if isinstance(event, Progress) else event


def _source_of(record: Record) -> ResultFormat:
    if source := next((source for source in SOURCES if source.recognises(record)), None):
        return source
    if record.has("model", "model_type") or record.has("num_prompts"):
        raise InputError(
            f"{record.path} is a summary, with no result for each item. Import the file of the "
            "same name from RewardBench's eval-set-scores folder."
        )
    fields = ", ".join(name[:40] for name in list(record.fields)[:20])
    raise InputError(
        f"{record.path} holds no results that rmtui knows. Its fields are: {fields}. Add `scores`, "
        "one number per response and the chosen first, or name their columns with "
        "--column scores=NAME,NAME. To evaluate a model on this file, use `rmtui run`."
    )


def holds_its_data(path: Path) -> bool:
    """Whether `--data` would be refused beside this file."""
    with suppress(InputError, OSError, StopIteration):
        records = ResultFiles(extracted_images_folder(), ReadOptions()).records(path)
        return _source_of(next(records)).is_same is None
    return False


class ResultFiles:
    """Several files form one run, with rows numbered across them."""

    def __init__(self, image_folder: Path, options: ReadOptions) -> None:
        self._images = ImageFiles(image_folder, options.image_root)
        self._columns = ColumnMapping(options, _FIELDS)
        self._row = 0
        self.notes = Notes()

    def records(self, path: Path) -> Iterator[Record]:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name the result files of one model in it.")
        records: Iterator[Record]
        if document := load_columns(path):
            records = column_records(path, document, self._row, self.notes)
        else:
            expected, encoding = self._columns.expected, self._columns.options.encoding
            records = read_records(
                path, first_row=self._row, expected=expected, notes=self.notes, encoding=encoding
            )
        for record in records:
            self._row = record.row + 1
            yield self._columns.apply_all(record)

    def _file(self, path: Path) -> tuple[ResultFormat, list[ImportedItem]]:
        records = self.records(path)
        if (first := next(records, None)) is None:
            raise InputError(f"{path} has no rows. Give a file with at least one.")
        source = _source_of(first)
        found = list(source.read(chain([first], records), self._images))
        if not found:
            raise InputError(f"No row of {path} can be used. {' '.join(self.notes.lines())}")
        return source, found

    def read(self, paths: Sequence[Path]) -> tuple[ResultFormat, list[ImportedItem]]:
        if not paths:
            raise InputError("No file was given. Name a file of scores or results.")
        source, found = self._file(paths[0])
        for path in paths[1:]:
            other, more = self._file(path)
            kinds = [(f[0].format.rules, f[0].model) for f in (found, more)]
            if other is not source or kinds[0] != kinds[1]:
                raise InputError(
                    f"{paths[0]} and {path} are results of different benchmarks or models. "
                    "Import them one at a time."
                )
            found += more
        return source, found


def join(source: ResultFormat, found: Sequence[ImportedItem], data: Dataset) -> list[Result]:
    """Each result under the number of its row in `data`, with the chosen responses first."""
    is_same = source.is_same
    if is_same is None:
        raise InputError("This file holds its own data. Import it without --data.")
    if source.every_row and len(found) != len(data):
        raise InputError(
            f"There are {len(found):,} rows of scores for the {len(data):,} items of {data.path}, "
            "and they are matched by their order. Give --data exactly the rows that were scored."
        )
    waiting: dict[str | None, list[Item]] = defaultdict(list)
    for item in data:
        waiting[source.key(item)].append(item)
    results = []
    for each in found:
        candidates = waiting[source.key(each.item)]
        index = next((n for n, item in enumerate(candidates) if is_same(each, item)), None)
        if index is None:
            raise InputError(
                f"Row {each.item.row} of the results (id {each.item.id!r}) matches no row of "
                f"{data.path}. Give --data the version of the benchmark that they were made on"
                + ("." if source.labelled else ", or leave it out.")
            )
        item = candidates.pop(index)
        result = source.labelled(each.result, item) if source.labelled else each.result
        results.append(replace(result, row=item.row))
    return results
