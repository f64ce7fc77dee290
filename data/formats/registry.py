"""All formats. A new one is a file in this folder with its `FORMAT`, and one line here."""

from importlib import import_module

from rmtui.data.files.limits import MAX_RESPONSES
from rmtui.data.files.record import Record
from rmtui.data.formats import plain
from rmtui.data.formats.format import Format
from rmtui.data.image_files import ImageFiles
from rmtui.data.labels import stated_label
from rmtui.data.unused import check_columns, check_options
from rmtui.errors import InputError
from rmtui.items import Item

# Several benchmarks are also valid plain data, so the more particular formats are asked first.
_MODULES = (
    "rewardbench2",
    "rm_bench",
    "rewardbench",
    "vl_rewardbench",
    "multimodal_rewardbench",
    "judgebench",
    "llmbar",
    "mmrb2",
    "rmb",
    "plan_rewardbench",
    "ppe",
    "prmbench",
    "processbench",
    "stepwise",
    "label_studio",
    "judge_bench_instances",
    "votes",
    "side_by_side",
    "ranked",
    "trainers",
    "trl",
    "plain",
    "unpaired",
)
FORMATS: dict[str, Format] = {
    format.name: format
    for module in (import_module(f"{__package__}.{name}") for name in _MODULES)
    for format in getattr(module, "FORMATS", None) or [module.FORMAT]
}
FIELDS = frozenset(field for format in FORMATS.values() for field in format.fields)


def named(name: str) -> Format:
    try:
        return FORMATS[name.strip().lower()]
    except KeyError:
        raise InputError(
            f"There is no format {name!r}. Choose from {', '.join(sorted(FORMATS))}."
        ) from None


def resembling(record: Record) -> Format | None:
    """The benchmark of which a row that no format recognises has most of the fields."""

    def share(format: Format) -> float:
        fields = set(format.fields) - set(plain.FIELDS)
        return sum(map(record.has, fields)) / len(fields) if len(fields) > 2 else 0

    nearest = max((format for format in FORMATS.values() if format.rules != "plain"), key=share)
    return nearest if share(nearest) > 0.5 else None


def recognise(record: Record) -> Format | None:
    for format in (plain.FORMAT, FORMATS["stepwise"]) if record.has(plain.REVIEWED) else ():
        if format.recognises(record):
            return format
    # With --label, a file is the user's own, however much it looks like a benchmark.
    asked = sorted(
        FORMATS.values(), key=lambda format: not (record.meanings and format.takes_labels)
    )
    if label := stated_label(record):
        asked = [format for format in asked if format.rules == "plain" or label in format.fields]
    return next((format for format in asked if format.recognises(record)), None)


def _check_count(record: Record, responses: int) -> None:
    if responses > MAX_RESPONSES:
        raise record.error(None, f"it has more than {MAX_RESPONSES:,} responses. Keep fewer.")


def read_item(format: Format, record: Record, images: ImageFiles) -> Item | None:
    for field in ("responses", "chosen", "rejected"):  # before the work of reading each
        if isinstance(listed := record.value(field), list):
            _check_count(record, len(listed))
    if (item := format.read(record, images)) is None:
        return None
    _check_count(record, len(item.responses))
    if record.stated or record.meanings:
        check_options(record, format.name, () if format.rules == "plain" else format.fields)
    if format.rules == "plain":
        check_columns(record, item)
    return item
