"""Reads rows that need no label: those that `score` is given, and a policy's prompts."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from rmtui.data.columns import ColumnMapping
from rmtui.data.dataset import Dataset
from rmtui.data.files.record import Notes, Record
from rmtui.data.files.table_rows import BrokenRow, field_key
from rmtui.data.files.typed_rows import is_saved_dataset
from rmtui.data.folders import data_files
from rmtui.data.formats import registry, unpaired
from rmtui.data.formats.format import Format
from rmtui.data.image_files import ImageFiles
from rmtui.data.labels import UnclearLabelError, label_key, stated_label
from rmtui.data.plan import PlanError, ReadOptions
from rmtui.data.reading import DatasetReader, UnknownFormatError, load_dataset
from rmtui.errors import InputError
from rmtui.items import Item
from rmtui.places import extracted_images_folder

_SEVERAL = ("chosen", "rejected", "responses")

_RESPONSES = ("response", "completion", "output")
_CONVERSATIONS = ("messages", "conversations", "conversation")


@dataclass(frozen=True, slots=True)
class NoItem:
    reason: str
    on_purpose: bool = False
    """Its format leaves such rows out."""


def _share_without_file(path: Path, column: str, test: object) -> float | None:
    """A row speaks for its column, except that one response is text whatever it looks like."""
    return 0.0 if field_key(column) in _RESPONSES else None


class RowReader:
    """Reads what `load_dataset` does, and also rows with a response and no label.

    It takes one row at a time, and a row that cannot be read costs only itself.
    """

    def __init__(self, options: ReadOptions, columns: ColumnMapping | None = None) -> None:
        """Without the `columns` of some files, it reads rows that are in none."""
        self._options = options
        self._columns = columns or ColumnMapping(options, registry.FIELDS, _share_without_file)
        self._forced = registry.named(options.format) if options.format else None
        self._formats: dict[Path, Format | None] = {}

    def images(self) -> ImageFiles:
        """New ones, since they remember each path."""
        return ImageFiles(extracted_images_folder(), self._options.image_root)

    def item(self, saved: Record, images: ImageFiles) -> Item | NoItem:
        if isinstance(saved.fields, BrokenRow):
            return NoItem(saved.fields.error, saved.fields.on_purpose)
        try:
            if self._formats.get(saved.path) is None:  # perhaps because --column is misspelt
                self._columns.apply_all(saved)
            record = self._columns.apply(replace(saved, fields=saved.cleaned(saved.fields)))
            item = self._labelled_if_clear(record, images)
        except PlanError:
            raise
        except InputError as error:
            return NoItem(str(error))
        return item or NoItem(f"Left out: {saved.notes.left_out.popitem()[0]}.", on_purpose=True)

    def _labelled_if_clear(self, record: Record, images: ImageFiles) -> Item | None:
        try:
            return self._read(record, images)
        except UnclearLabelError as unclear:
            record.note("A label is unclear, and was not used. To use it, give --label")
            unused = dict.fromkeys(map(label_key, unclear.values), "none")
            return self._read(replace(record, meanings={**record.meanings, **unused}), images)

    def _read(self, record: Record, images: ImageFiles) -> Item | None:
        if "response" in record.stated and not stated_label(record):
            return registry.read_item(UNLABELLED, record, images)
        format = self._formats.get(record.path, self._forced)
        if not (format and (self._options.format or format.recognises(record))):
            format = registry.recognise(record) or format
        try:
            if format:
                return registry.read_item(format, record, images)
        except InputError as error:
            if (
                isinstance(error, PlanError)
                or not UNLABELLED.recognises(record)
                or any(map(record.filled, _SEVERAL))
            ):
                raise
        item = UNLABELLED.recognises(record) and registry.read_item(UNLABELLED, record, images)
        if item and item.responses:
            return item
        raise record.error(
            None, "it has no response. Give response, responses, or chosen and rejected."
        )


class EveryRow(RowReader):
    """The rows of some files."""

    def __init__(self, paths: Sequence[Path], options: ReadOptions) -> None:
        reader = DatasetReader(paths, options, extracted_images_folder())
        super().__init__(options, reader.columns)
        self.notes = reader.notes
        self.refusal: InputError | None = None
        """Why a file's first row is in no format, which is the cause if no row can be read."""
        for path in paths:
            self._formats |= self._formats_in(reader, path)
        self.files = list(self._formats)

    def _formats_in(self, reader: DatasetReader, path: Path) -> Mapping[Path, Format | None]:
        try:
            return reader.formats_in(path)
        except InputError as error:
            files = data_files(path) if path.is_dir() else [path]
            if not files or (path.is_dir() and not isinstance(error, UnknownFormatError)):
                raise
            self.refusal = error
            return dict.fromkeys(files)

    def records(self, notes: Notes | None = None) -> Generator[Record, None, None]:
        """With their values as they were saved."""
        return self._columns.records(self.files, notes, as_saved=True)


def load_prompts(paths: Sequence[Path], options: ReadOptions | None = None) -> Dataset:
    """Like `load_dataset`, but a row may also have one response, or none."""
    options, folder = options or ReadOptions(), extracted_images_folder()
    if "response" not in options.columns:
        try:
            return load_dataset(paths, options, image_folder=folder, singles=False)
        except UnknownFormatError:
            if not all(path.is_file() or is_saved_dataset(path) for path in paths):
                raise
    reader = DatasetReader(paths, replace(options, format=None), folder)
    with closing(reader.columns.records(paths, reader.notes)) as records:
        rows = map(reader.columns.apply_all, records)
        items = (registry.read_item(UNLABELLED, record, reader.images) for record in rows)
        return reader.dataset(filter(None, items), UNLABELLED, paths)


def _has_response(record: Record) -> bool:
    return any(map(record.has, (*_RESPONSES, *_CONVERSATIONS)))


def _read(record: Record, files: ImageFiles) -> Item:
    answered = record.first_of(_RESPONSES)
    if answered and record.get(answered) is None:
        raise record.error(
            answered, "it is missing or null. Fill it in, or use --column response=NAME."
        )
    # Where a row has both, its conversation says more than its prompt.
    whole = record.first_of(_CONVERSATIONS)
    if whole and record.filled(whole) and record.has("prompt") and "prompt" not in record.stated:
        record = record.renamed(unused_prompt="prompt")
    return unpaired.read_response(record, files, answered)


UNLABELLED = Format("plain", "plain", (), _has_response, _read)
"""A prompt with at most one response."""
