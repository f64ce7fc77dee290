"""What a sweep is asked to do: its cells, and which of those are finished."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from os import PathLike
from pathlib import Path

from rmtui.data.dataset import Dataset
from rmtui.errors import InputError
from rmtui.events import Event
from rmtui.experiments.sweep.fitting import Specs, fit
from rmtui.experiments.sweep.models import (
    Entry,
    SweptModel,
    bundle_of,
    find_models,
    model_hash,
    named_recipes,
)
from rmtui.exporters.options import ExportOptions
from rmtui.identity import installation
from rmtui.items import digest
from rmtui.kernels.address import is_address
from rmtui.runs.exported import export_settings, model_files
from rmtui.runs.selection import Selection
from rmtui.scorers.spec import ScorerSpec
from rmtui.store.runs import Run
from rmtui.store.sweeps import Slot

Key = tuple[str, str | None, str]
"""The labels of a cell's model, recipe and data."""


@dataclass(frozen=True)
class SweepPlan:
    models: Sequence[str | Entry]
    recipes: Sequence[str] = ()
    spec: ScorerSpec = field(default_factory=lambda: ScorerSpec(""))
    """The options for every model that they fit. Its `model` and `recipe` are not read."""
    limit: int | None = None
    export: ExportOptions = field(default_factory=ExportOptions)
    strict: bool = False
    """A model that cannot be opened stops the sweep before it begins, not only its own cells."""

    @property
    def selection(self) -> Selection:
        return Selection(self.limit, seed=self.spec.seed)

    def export_of(self, model: SweptModel) -> ExportOptions:
        options = replace(self.export, **model.entry.export)
        if not options.quant:
            return options
        from rmtui.exporters.quantise import check_quant  # slow to import

        return replace(options, quant=check_quant(options.quant))

    def default_name(self, datasets: Sequence[Dataset]) -> str:
        """Not by the checkpoints, so that a training that has gone on adds to its sweep."""
        models = [
            Path(each).expanduser().resolve().as_posix()
            if isinstance(each, str)
            else str(asdict(each))
            for each in self.models
        ]
        quant = self.export_of(SweptModel("", "", Entry(""))).quant
        asked = [models, list(named_recipes(self.recipes)), self.spec.stated(), self.limit, quant]
        return f"sweep-{digest([*asked, [dataset.hash for dataset in datasets]])[:6]}"


class Grid:
    """A cell keeps the run that it had in the `earlier` sweep, if its identity is the same."""

    def __init__(
        self,
        plan: SweepPlan,
        data: Mapping[str, Dataset],
        earlier: Sequence[Slot],
        runs: Mapping[str, Run],
    ) -> None:
        self.plan, self.data, self._runs = plan, data, runs
        self.model_hash = cache(model_hash)
        kept = (slot for slot in earlier if slot.run_id in runs)
        self._earlier = {(s.source, s.recipe, s.data, s.options_hash): s for s in kept}
        steps = {Path(s.source): s.step for s in self._earlier.values() if s.source}
        self.models = find_models(plan.models, steps)
        fitted = fit(self.models, plan.spec, plan.recipes)
        self.specs = {model.label: specs for model, specs in zip(self.models, fitted, strict=True)}
        self.slots: dict[Key, Slot] = {}
        # Beside checkpoints that were written over, those that are gone are of another training.
        retrained = {Path(m.source).parent for m in self.models if self._was_replaced(m)}
        for model in self.models:
            if model.is_deleted and Path(model.source).parent in retrained:
                continue
            for recipe in self.specs[model.label]:
                for label in data:
                    slot = self._slot(model, recipe, label)
                    if slot.run_id or not model.is_deleted:
                        self.slots[model.label, recipe, label] = slot

    def exported(self, model: SweptModel) -> Generator[Event, None, Specs]:
        """Its specs, with a bundle in place of each checkpoint."""
        found, options = {}, self.plan.export_of(model)
        first = next(iter(self.specs[model.label].values()))
        use = replace(first, model="", recipe=None, reference=None)
        self.model_hash(model)  # before the export, which a trainer may delete it after
        bundle = yield from bundle_of(model.source, options, use)
        for recipe, spec in self.specs[model.label].items():
            reference = (
                (yield from bundle_of(spec.reference, options, use)) if spec.reference else None
            )
            found[recipe] = replace(spec, model=bundle, reference=reference)
        return found

    def options_hash(self, model: SweptModel, recipe: str | None, data: str) -> str:
        """All but the model that can change the cell's results."""
        spec, dataset = self.specs[model.label][recipe], self.data[data]
        scorer = replace(spec, model="", reference=None, refine=None).stated()
        refine = [spec.refine] if isinstance(spec.refine, str | PathLike) else spec.refine or ()
        others = [Path(path).expanduser() for path in (spec.reference, *refine) if path]
        bundles = [bool(spec.reference), *(model_files(path) for path in others if path.exists())]
        export = export_settings(self.plan.export_of(model))
        return digest([scorer, bundles, export, dataset.hash, dataset.rules, self.plan.limit])

    def _was_replaced(self, model: SweptModel) -> bool:
        hashes = {s.model_hash for s in self._earlier.values() if s.source == model.source}
        with suppress(InputError, OSError):
            return bool(hashes) and not model.is_deleted and self.model_hash(model) not in hashes
        return False

    def _slot(self, model: SweptModel, recipe: str | None, data: str) -> Slot:
        slot = Slot(model.label, model.training, model.step, recipe, data, source=model.source)
        with suppress(InputError, OSError):  # the cell fails with it when its turn comes
            place = model.source, recipe, data, self.options_hash(model, recipe, data)
            old = self._earlier.get(place)
            if old and (model.is_deleted or old.model_hash == self.model_hash(model)):
                return replace(old, model=slot.model, training=slot.training, error=None)
        return slot

    def is_done(self, key: Key) -> bool:
        """Whether the cell's run stands without its model being loaded."""
        slot = self.slots[key]
        run = self._runs.get(slot.run_id or "")
        return (
            run is not None
            and not is_address(slot.source or "")  # only the server can say what it has loaded
            and (run.status, slot.installation) == ("done", installation())
            and Selection.of(run) == self.plan.selection
            and run.data_path == self.data[slot.data].path  # or else its images are relinked
        )
