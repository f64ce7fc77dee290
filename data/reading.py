"""From files and folders to a data set."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from rmtui.data.advice import Adviser
from rmtui.data.columns import ColumnMapping
from rmtui.data.dataset import Dataset
from rmtui.data.files.record import MisfitError, Notes
from rmtui.data.files.records import FILE_TYPES
from rmtui.data.folders import check_one_data_set, data_files, dataset_name, listed
from rmtui.data.formats import registry, unpaired
from rmtui.data.formats.format import Format
from rmtui.data.image_files import ImageFiles
from rmtui.data.labels import UnclearLabelError, label_key
from rmtui.data.plan import PlanError, ReadingPlan, ReadOptions
from rmtui.errors import InputError, LayoutError
from rmtui.items import Item

_SCORED = ("scores", "score_chosen", "margin")


class UnknownFormatError(LayoutError):
    """A readable file that holds no preference data. In a folder, it is passed over."""

    path: Path | None = None


def load_dataset(
    paths: Sequence[Path],
    options: ReadOptions | None = None,
    *,
    image_folder: Path,
    singles: bool = True,
) -> Dataset:
    """Read files and folders as one data set, with rows numbered from 0 across them.

    Embedded images are written to `image_folder`. Unless `singles`, a file with one labelled
    response in each row counts as unknown.
    """
    if len(paths) == 1 and not os.path.exists(paths[0]):
        from rmtui.data.stored import stored_data  # reading a file needs no store

        if stored := stored_data(str(paths[0]), options or ReadOptions()):
            return stored
    reader = DatasetReader(paths, options or ReadOptions(), image_folder)
    files: dict[Path, Format] = {}
    try:
        for path in paths:
            files |= reader.formats_in(path)
    except UnknownFormatError as error:
        if error.path:
            error.command, error.readings = reader.adviser.on_layout(error.path)
        raise
    format = _common_format(files)
    if format is unpaired.FORMAT and not singles:
        raise UnknownFormatError(f"{paths[0]} has one response in each row. Name its file.")
    items = reader.items(files)
    return reader.dataset(format.gather(items) if format.gather else items, format, files)


def _common_format(files: Mapping[Path, Format]) -> Format:
    (first_path, first), *others = files.items()
    for path, format in others:
        if format.rules != first.rules or format.gather != first.gather:
            raise InputError(
                f"{first_path} is {first.name} data and {path} is {format.name} data, which are "
                "scored by different rules. Give them one at a time."
            )
    return first


class DatasetReader:
    def __init__(self, paths: Sequence[Path], options: ReadOptions, image_folder: Path) -> None:
        if not paths:
            raise InputError("No data was given. Name a data file or a folder.")
        self._paths, self._options = paths, options
        self._forced = registry.named(options.format) if options.format else None
        self._scored: set[Path] = set()
        self.columns = ColumnMapping(options, registry.FIELDS)
        self.images = ImageFiles(image_folder, options.image_root)
        self.adviser = Adviser(paths, self.columns, self.images)
        self.notes = Notes()

    def formats_in(self, path: Path) -> dict[Path, Format]:
        return self._folder(path) if path.is_dir() else {path: self._format_of(path)}

    def _format_of(self, path: Path, *, in_folder: bool = False) -> Format:
        with closing(self.columns.records([path])) as records:
            record = next(records, None)
        if record is None:
            raise UnknownFormatError(f"{path} has no rows. Give a file with at least one.")
        names = list(record.fields)
        fields = ", ".join(name[:40] for name in names[:20]) + (", ..." if names[20:] else "")
        if missing := self.columns.missing(record):
            raise UnknownFormatError(
                f'{path} has no column "{missing}", which --column names. It has: {fields}.'
            )
        if record.first_of(_SCORED):
            self._scored.add(path)
        record = self.columns.apply(record)
        found = registry.recognise(record)
        if self._forced and (found or not in_folder or any(map(record.has, self._forced.fields))):
            return self._forced
        if found:
            return found
        problem = f"{path} is in no known format. Its fields are: {fields}."
        if near := registry.resembling(record):
            lacking = ", ".join(field for field in near.fields if not record.has(field))
            why = f"lacks {lacking}" if lacking else "its first row has other kinds of values"
            problem += f" It resembles {near.name}, but {why}."
        error = UnknownFormatError(
            f"{problem} rmtui needs a prompt with chosen and rejected, or with responses. Name "
            "your columns with --column FIELD=NAME."
        )
        error.path = path
        raise error

    def _folder(self, folder: Path) -> dict[Path, Format]:
        candidates = data_files(folder)
        found: dict[Path, Format] = {}
        refusal = InputError(f"{folder} holds no {FILE_TYPES} file. Name the file itself.")
        for path in candidates:
            try:
                found[path] = self._format_of(path, in_folder=True)
            except UnknownFormatError as error:
                refusal = error
        if not found:
            raise refusal
        main = {p: f for p, f in found.items() if any(map(p.match, f.main_files))}
        found = {p: f for p, f in found.items() if p in main or f not in main.values()}
        check_one_data_set(folder, [path for path in found if path not in main], self._scored)
        if others := [path for path in candidates if path not in found]:
            self.notes.add(f"Passed over, as other data or copies: {listed(others, folder)}")
        return found

    def items(self, files: Mapping[Path, Format]) -> Iterator[Item]:
        """One for each row that is not left out."""
        with closing(self.columns.records(files, self.notes)) as records:
            for record in records:
                format = files[record.path]
                try:
                    item = registry.read_item(format, self.columns.apply(record), self.images)
                except UnclearLabelError as error:
                    raise self.adviser.on_labels(files, error) from None
                except MisfitError as error:
                    if format.in_steps or not self.adviser.doubts_layout(record.path, error):
                        raise
                    advice = self.adviser.on_layout(record.path, record)
                    raise LayoutError(str(error), *advice) from None
                if item:
                    yield item

    def dataset(self, items: Iterable[Item], format: Format, files: Iterable[Path]) -> Dataset:
        paths, options, notes = self._paths, self._options, self.notes
        try:
            dataset = Dataset(
                items,
                name=dataset_name(paths),
                path=os.pathsep.join(os.path.abspath(path) for path in paths),
                format=format.name,
                rules=format.rules,
            )
        except PlanError as error:
            error.command = self.adviser.command
            raise
        if not (len(dataset) or notes.left_out):
            raise InputError(f"{paths[0]} has no rows. Give a file with at least one.")
        if not len(dataset):
            raise InputError(f"No row of {paths[0]} can be used. {' '.join(notes.lines())}")
        self._check_labels()
        self._check_response_images(dataset)
        dataset.notes, dataset.left_out = notes.lines(), notes.left_out
        dataset.plan = ReadingPlan(
            format=format.name,
            files=list(map(os.path.abspath, files)),
            columns={role: list(columns) for role, columns in notes.columns.items()},
            labels=dict(sorted(notes.labels.items())),
            image_root=os.path.abspath(options.image_root) if options.image_root else None,
            encoding=options.encoding,
            options=ReadOptions(options.columns, options.labels, options.format).arguments(),
            notes=dataset.notes,
        )
        return dataset

    def _check_labels(self) -> None:
        """One command may serve several files, of which some have no ties."""
        met = set(map(label_key, self.notes.labels))
        absent = [str(value) for value in self._options.labels if label_key(value) not in met]
        if absent and len(absent) == len(self._options.labels):
            raise InputError(
                f"--label has no effect, as no row has the label {' or '.join(absent)}. The labels "
                f"are: {', '.join(self.notes.labels) or 'all empty'}. Correct it, or leave it out."
            )
        for value in absent:
            self.notes.add(f"No row has the label {value}, which --label explains")

    def _check_response_images(self, dataset: Dataset) -> None:
        """Without a single one, every response would be empty."""
        if "response_images" in self.notes.columns and not any(
            not isinstance(part, str) and part.hash
            for item in dataset
            for response in item.responses
            for part in response
        ):
            raise InputError(
                f"The responses in {self._paths[0]} are images, and none of them is there, such "
                f"as {next(iter(dataset.missing_images), '')}. Name their folder with --image-root "
                "DIR. If they are text, add --column response_images=none."
            )
