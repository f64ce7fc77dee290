"""What a report leads with: how good the model is, what qualifies that, and what to run next.

The command that it suggests works as it is written.
"""

from importlib.util import find_spec
from pathlib import Path

from rmtui.bundle import Bundle
from rmtui.pages.model import NextStep
from rmtui.pages.printable import join_command
from rmtui.pages.wording import between, counted, share
from rmtui.places import default_store
from rmtui.reports.report import Report
from rmtui.runs.locating import unchanged_bundle
from rmtui.runs.stored_scorer import spec_of
from rmtui.scorers.baselines import PREFIX
from rmtui.store.database import Store
from rmtui.store.findings import probes_done
from rmtui.store.query import suggested_query
from rmtui.store.runs import Run

_MANY_LOST = 0.05
_ORDER_MATTERS = 0.5
_AGAINST_LENGTH = {
    1: "clearly better than",
    0: "not clearly different from",
    -1: "clearly worse than",
}
Advice = tuple[str, list[str]]
"""A reason, and the command's words."""
_PROBED_KINDS = ("head", "judge", "rating", "implicit")
_PROBED_ITEMS = 200
"""Every item has about a dozen variants."""


def lost_items(report: Report) -> int:
    """Those without a verdict, if they are enough to move the headline."""
    lost = sum(
        report.counts[state] for state in ("failed", "too_long", "unparsed", "out_of_tokens")
    )
    return lost if lost > _MANY_LOST * report.run.done else 0


def follows_order(report: Report) -> bool:
    return report.position is not None and report.position.consistency < _ORDER_MATTERS


def main_finding(report: Report) -> str:
    if report.overall is None:
        return f"{_why_no_accuracy(report)}, so there is no accuracy."
    run, overall, found = report.run, report.overall, report.overall.accuracy
    items = f"{counted(found.n, 'item')} of {run.data}"
    sentence = f"{run.name} scores {share(found.value)} on {items}"
    if report.counts["pending"]:
        sentence += " so far"
    if not (report.against_length is None or overall.longer is None or overall.shorter is None):
        side = "longer" if overall.longer >= overall.shorter else "shorter"
        sentence += (
            f", which is {_AGAINST_LENGTH[report.against_length]} always picking the {side} "
            f"response ({share(max(overall.longer, overall.shorter))})"
        )
    sure = f"Allowing for chance, its true score is {between((found.low, found.high), share)}."
    return f"{sentence}. {sure} {_qualification(report)}".rstrip()


def _why_no_accuracy(report: Report) -> str:
    if report.counts["labelled_ties"] or report.counts["unpaired"]:
        return "No item that is done has a better and a worse response"
    return "The rules count no item" if report.counts["dropped"] else "No labelled item is done"


def _qualification(report: Report) -> str:
    assert report.headline is not None
    if report.verification and not report.verification["passed"]:
        return "Do not rely on that: the model failed its verification."
    if lost := lost_items(report):
        return f"No verdict was reached on {lost:,} of {counted(report.run.done, 'item')}."
    if report.position and follows_order(report):
        changes = share(1 - report.position.consistency)
        return f"Its verdict changes with the order of the responses in {changes} of comparisons."
    # Some group is always the lowest. It is named only if its whole interval lies below.
    groups = {name: group.accuracy for name, group in report.groups.items()}
    weak = {name: each.value for name, each in groups.items() if each.high < report.headline}
    if weak:
        name = min(weak, key=weak.__getitem__)
        return f"It is weak on {name}, with {share(weak[name])}."
    return ""


def next_step(store: Store, report: Report) -> NextStep:
    reason, words = _mending(report) or _testing(store, report) or _reading(report)
    if words[0] != "verify" and store.path.resolve() != default_store().resolve():
        place = words.index("--") if "--" in words else len(words)
        words[place:place] = ["--db", str(store.path.resolve())]
    return NextStep(reason, join_command(["rmtui", *words]))


def _on(run: Run, command: str, *options: str) -> list[str]:
    """A name that begins like an option has to come last, after `--`."""
    if run.name.startswith("-"):
        return [command, *options, "--", run.name]
    return [command, run.name, *options]


def _sql(run: Run, topic: str) -> list[str]:
    return ["sql", suggested_query(topic, run.name)]


def _bundle(run: Run) -> Bundle | None:
    spec = spec_of(run) if "facts" in run.settings else None
    return unchanged_bundle(spec.model, run.identity["model"]) if spec else None


def _mending(report: Report) -> Advice | None:
    """What stands between this run and a figure that can be quoted."""
    run, spec = report.run, spec_of(report.run)
    if run.status == "running":
        return "Read the report again when the run has finished", _on(run, "report")
    unfinished = report.counts["pending"] or (report.quantisation and report.quantisation.unrefined)
    if unfinished and spec and (spec.model.startswith(PREFIX) or spec.is_served or _bundle(run)):
        return "Finish the run", _on(run, "resume")
    failed = report.verification and not report.verification["passed"]
    if failed and (words := _verifying(run)):
        return "See where the model differs from its source", words
    if report.counts["failed"] or lost_items(report):
        if report.counts["failed"] or report.counts["too_long"] or not report.answers:
            return "See why items have no score", _sql(run, "problems")
        return "Read the answers that gave no verdict", _sql(run, "answers")
    return None


def _testing(store: Store, report: Report) -> Advice | None:
    run, spec = report.run, spec_of(report.run)
    if report.total is None:
        return None
    with store.read() as connection:
        probed = probes_done(connection, run.run_id)
    if follows_order(report) and "position" not in probed:
        return "Measure its bias for a position", _on(run, "probe", "--only", "position")
    unverified = report.verification is None
    if unverified and report.against_length != 1 and (words := _verifying(run)):
        return "Rule out a faulty export", words
    can_probe = spec and not spec.refine and (spec.is_served or _bundle(run))
    if can_probe and run.kind in _PROBED_KINDS and probed <= {"position"}:
        limit = ["--limit", str(_PROBED_ITEMS)] if run.done > _PROBED_ITEMS else []
        return "Test what sways it, such as length or flattery", _on(run, "probe", *limit)
    if unverified and (words := _verifying(run)):
        return "Check the export against its source", words
    return None


def _verifying(run: Run) -> list[str] | None:
    """None unless the source, and the libraries that run it, are on this machine."""
    bundle = _bundle(run)
    if not bundle or bundle.manifest.training or not all(map(find_spec, ("torch", "transformers"))):
        return None
    from rmtui.exporters.source import locate_offline  # most reports need none of the exporters

    given = bundle.manifest.inputs
    parts = [Path(given[part]) for part in ("head", "adapter") if part in given]
    if not (all(part.exists() for part in parts) and locate_offline(bundle.manifest.source)):
        return None
    size = run.settings["scorer"].get("image_size")
    return ["verify", str(bundle.folder), *(["--image-size", str(size)] if size else [])]


def _reading(report: Report) -> Advice:
    run = report.run
    if report.plain_accuracy is None:
        return "Look at the scores", _sql(run, "scores")
    if report.steps and report.steps.tally:
        return "Read the steps that it judged worst", _sql(run, "steps")
    if report.plain_accuracy < 1:
        return "Read its most confident mistakes", _sql(run, "mistakes")
    return "See which items it only just got right", _sql(run, "close calls")
