"""Trains a policy against a proxy with GRPO, and stores its held-out responses as a run."""

import os
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from rmtui.data.dataset import Dataset
from rmtui.data.recipes.recipe import Recipe
from rmtui.errors import InputError
from rmtui.events import Event, Note, Progress, Started, relayed
from rmtui.items import Item, Sample
from rmtui.kernels.worker import Worker
from rmtui.runs.commands import whole_recipe
from rmtui.runs.driver import check_columns
from rmtui.runs.evaluation import evaluate
from rmtui.runs.exported import model_files
from rmtui.runs.importing.storing import Replay
from rmtui.runs.loaded import LoadedScorer, Rollout
from rmtui.runs.registration import require_resumable
from rmtui.runs.rewards import pointwise
from rmtui.scorers.spec import ScorerSpec
from rmtui.settings import OptimisationRecord
from rmtui.store.database import Store
from rmtui.store.housekeeping import delete_runs
from rmtui.store.rollouts import drop_samples_after, load_samples, policy_folder, save_samples
from rmtui.store.runs import Run, RunStatus, find_run, hold_run, list_runs, set_status, update_run
from rmtui.training.loop import Checkpoints, go_offline, offline_checkpoint, require_extra, train
from rmtui.training.policy.plan import PolicyConfig, StalledError, chat_of, distinct_prompts, split

if TYPE_CHECKING:
    from rmtui.training.policy.trainer import PolicyTrainer

_NEVER_VARIES = (
    "For {} steps, {} gave all responses to a prompt the same reward or none, so there is nothing "
    "to learn from. If the policy always writes the same, start a run with a --kl-penalty or a "
    "lower --learning-rate. Otherwise check the model with `rmtui run`."
)
_FLAT_STEPS = 5
"""After so many steps in a row in which no reward varies, there is nothing to learn from."""


@dataclass(frozen=True)
class OptimisationJob:
    policy: str
    proxy: ScorerSpec
    gold: ScorerSpec
    config: PolicyConfig


def _open_trainer(source: Path, device: str, config: PolicyConfig) -> "PolicyTrainer":
    go_offline()
    from rmtui.training.policy.trainer import PolicyTrainer

    return PolicyTrainer(source, device, config)


def optimise(
    store: Store, dataset: Dataset, job: OptimisationJob, name: str
) -> Generator[Event, None, str]:
    """Starts the optimisation or resumes it. One that stalls ends with the status `failed`."""
    require_extra("rmtui optimize")
    if not name.strip():
        raise InputError("--name is empty. Give the run a name.")
    existing = next((run for run in list_runs(store) if run.name == name), None)
    if existing and "optimisation" not in existing.settings:
        raise InputError(f"The run {name!r} is no optimisation. Give another --name.")
    with ExitStack() as stack:
        work = _Optimisation(store, dataset, job, stack)
        yield from work.new_notes()
        if existing:
            earlier = existing.settings["optimisation"]["identity"]
            require_resumable(existing, earlier, work.record["identity"])
            with store.read() as connection:
                begun = bool(load_samples(connection, existing.run_id))
            if not begun:  # it was killed while its first responses were stored
                delete_runs(store, [existing])
                existing = None
        run = existing or (yield from work.begin(name))
        with hold_run(store, name):
            yield Started(name)
            yield from work.finish(run)
    return name


class _Optimisation:
    """The `Trainable` of GRPO. Its evaluation samples the held-out prompts, and stores them."""

    save_seconds: float = 30

    def __init__(
        self, store: Store, dataset: Dataset, job: OptimisationJob, stack: ExitStack
    ) -> None:
        self._store, self._dataset, self._config = store, dataset, job.config
        self._events: list[Event] = []
        self._shown: set[Event] = set()
        self.max_steps, self._unscored, self._flat_steps = job.config.steps, 0, 0
        source = offline_checkpoint(job.policy)
        items = distinct_prompts(dataset, no_images=job.proxy.no_images)
        self._proxy = self._gold = stack.enter_context(_open_reward(job.proxy, self._events))
        if job.gold != job.proxy:
            self._gold = stack.enter_context(_open_reward(job.gold, self._events))
        for scorer in (self._proxy, self._gold):
            check_columns(scorer.about, dataset)
        self._worker = stack.enter_context(
            Worker(_open_trainer, source, job.proxy.device, job.config)
        )
        device, note = self._worker.device()
        problems = self._worker.problems(list(map(chat_of, items)), job.proxy.max_tokens)
        self._prompts = split(items, problems, job.config)
        gold = self._gold.about
        stated = gold.settings["scorer"]
        of_gold = [f"Gold: {n.text}" for n in gold.notes if n.warning and "verification" in n.text]
        self.record = OptimisationRecord(
            policy=Path(job.policy).name or source.name,
            gold=gold.model,
            device=device,
            identity={
                "the policy": model_files(source),
                "the data": dataset.hash,
                "the prompts": len(self._prompts.training),
                "model": self._proxy.about.identity,
                "gold": gold.identity,
                **job.config.identity(),
            },
            warnings=[*self._prompts.notes, *of_gold],
            options={
                "policy": os.path.abspath(job.policy) if os.path.isdir(job.policy) else job.policy,
                "gold": stated["model"],
                "gold_recipe": "recipe" in stated and whole_recipe(Recipe(**stated["recipe"])),
                "device": job.proxy.device,
                **asdict(job.config),
            },
        )
        sizes = len(self._prompts.training), len(self._prompts.held_out)
        self._events += [note, *(Note(text, warning=True) for text in self._prompts.notes)]
        self._events.append(Note("{:,} prompts to train on, and {:,} held out.".format(*sizes)))

    def new_notes(self) -> Iterator[Event]:
        """The notes that were queued since the last call. One that repeats is given once."""
        for event in self._events:
            if isinstance(event, Note) and event not in self._shown:
                self._shown.add(event)
                yield event
        self._events.clear()

    def begin(self, name: str) -> Generator[Event, None, Run]:
        """Stores the run: the proxy on the first policy's responses, with gold's scores as labels.

        Its report is thus the proxy's accuracy where the policy starts.
        """
        samples = yield from self._sample(0, self._config.n)
        store, source, proxy = self._store, self._dataset, self._proxy
        groups = defaultdict[int, list[Sample]](list)
        for sample in samples:
            if sample.gold is not None:
                groups[sample.row].append(sample)
        items = [
            answered(prompt, group, [sample.gold or 0.0 for sample in group])
            for prompt in self._prompts.held_out
            if (group := groups.get(prompt.row))
        ]
        results = {result.row: result for result in proxy.results(items)}
        scores = {
            groups[i.row][place]: score
            for i in items
            for place, score in zip(i.source_positions, results[i.row].scores or (), strict=False)
        }
        if not scores:
            who = proxy.about.model if items else self.record["gold"]
            why = next((result.detail for result in results.values()), None) or "See the warnings."
            raise InputError(f"{who} could score none of the policy's responses. {why}")
        dataset = Dataset(items, name=f"{source.name} (held out)", path=source.path)
        settings = proxy.about.settings | {"optimisation": self.record, "left_out": source.left_out}
        if source.plan:
            settings["reading"] = source.plan
        about = replace(proxy.about, settings=settings, notes=(), reusable=False)
        yield from relayed(evaluate(store, dataset, Replay(about, results), name), lambda _: None)
        run = find_run(store, name)
        with store.write() as connection:
            save_samples(connection, run.run_id, (replace(s, proxy=scores.get(s)) for s in samples))
            set_status(connection, run.run_id, "running")
        return run

    def _sample(self, step: int, draws: int) -> Generator[Event, None, list[Sample]]:
        """The proxy's scores of step 0 come from the run itself."""
        items = {item.row: item for item in self._prompts.held_out}
        chats, found = {row: chat_of(item) for row, item in items.items()}, list[Sample]()
        for some in self._worker.sample(chats, draws, step):
            asked = [items[sample.row] for sample in some], [sample.response for sample in some]
            golds = _rewards(self._gold, *asked)
            alone = step and self._gold is not self._proxy
            proxies = _rewards(self._proxy, *asked) if alone else golds
            scored = zip(some, proxies, golds, strict=True)
            found += [replace(sample, proxy=proxy, gold=gold) for sample, proxy, gold in scored]
            yield from self.new_notes()
            if not step:
                yield Progress("The first policy's responses", len(found), len(items) * draws)
        return found

    def finish(self, run: Run) -> Iterator[Event]:
        self._run, checkpoints = run, Checkpoints(policy_folder(self._store, run.run_id))
        record, first = run.settings["optimisation"].copy(), checkpoints.step
        with self._store.read() as connection:
            last = load_samples(connection, run.run_id)[-1].step
        if last >= self._config.steps and run.status == "done":
            return
        if last and first is None:
            raise InputError(
                f"The policy of the run {run.name!r} is not in {checkpoints.folder}, so it cannot "
                "go on. Put that folder back, or start a run with another --name."
            )
        record.pop("stopped", None)
        record["options"] = self.record["options"]  # --steps may have grown
        with self._store.write() as connection:
            drop_samples_after(connection, run.run_id, first or 0)
            set_status(connection, run.run_id, "running")
        status: RunStatus = "interrupted"
        try:
            if (first or 0) < self.max_steps:
                yield from train(self, checkpoints)
            if self._has_stalled:
                raise StalledError(_NEVER_VARIES.format(self._flat_steps, self._proxy.about.model))
            status = "done"
        except StalledError as error:
            status = "failed"
            record["stopped"] = f"{error} The last good checkpoint is of step {checkpoints.step}."
        finally:
            if self._unscored:
                words = (
                    "The proxy could not score some training responses. Each got the lowest "
                    "reward among the responses to its prompt."
                )
                record["warnings"] = list(dict.fromkeys([*record["warnings"], words]))
            with suppress(InputError, OSError), self._store.write() as connection:
                update_run(connection, run, {**run.settings, "optimisation": record})
                set_status(connection, run.run_id, status)

    def start(self, step: int, checkpoint: Path | None) -> Iterator[Event]:
        self._schedule = self._prompts.schedule(self._config)
        if checkpoint:
            self._worker.load(checkpoint)
        yield from self.new_notes()

    def progress(self, step: int) -> Iterator[Event]:
        yield from self.new_notes()
        yield Progress("Steps", step, self._config.steps)

    def forward(self, step: int) -> None:
        # The final weights are checked by their evaluation.
        if step < self.max_steps:
            size = self._config.batch_size
            self._batch = self._schedule[step * size : (step + 1) * size]
            self._responses = self._worker.generate(list(map(chat_of, self._batch)), step)

    def should_evaluate(self, step: int) -> bool:
        return self._config.should_evaluate(step)

    def evaluate(self, step: int) -> Iterator[Event]:
        samples = yield from self._sample(step, self._config.samples)
        with self._store.write() as connection:
            save_samples(connection, self._run.run_id, samples)

    def save(self, step: int, folder: Path) -> None:
        self._worker.save(folder)

    def update(self, step: int) -> None:
        n = self._config.n
        prompts = [item for item in self._batch for _ in range(n)]
        rewards = _rewards(self._proxy, prompts, self._responses)
        self._unscored += rewards.count(None)
        groups = [_fill_unscored(rewards[start : start + n]) for start in range(0, len(rewards), n)]
        self._worker.update([reward for group in groups for reward in group])
        varies = any(len(set(group)) > 1 for group in groups)
        self._flat_steps = 0 if varies else self._flat_steps + 1
        if self._has_stalled:
            self.max_steps = step + 1

    @property
    def _has_stalled(self) -> bool:
        return self._flat_steps >= min(_FLAT_STEPS, self._config.steps)


@contextmanager
def _open_reward(spec: ScorerSpec, events: list[Event]) -> Iterator[LoadedScorer]:
    """The model's events are appended to `events`."""
    with LoadedScorer(pointwise(spec), events.append) as scorer:
        if scorer.compares:
            raise InputError(
                f"{scorer.about.model} compares responses, so its scores at two steps would not be "
                "on one scale. Give a model or a recipe that rates each response by itself."
            )
        yield scorer


def _rewards(
    scorer: LoadedScorer, items: Sequence[Item], responses: Sequence[str]
) -> list[float | None]:
    """The reward of each response, for the prompt of the item at the same index."""
    shown = scorer.about.shown_columns
    rollouts = [
        Rollout(chat_of(item), response, {name: item.column(name) for name in shown})
        for item, response in zip(items, responses, strict=True)
    ]
    return scorer.score_rollouts(rollouts)


def _fill_unscored(group: Sequence[float | None]) -> list[float | None]:
    """Replaces each None by the group's lowest reward."""
    lowest = min((reward for reward in group if reward is not None), default=None)
    return [lowest if reward is None else reward for reward in group]


def answered(prompt: Item, samples: Sequence[Sample], gold: Sequence[float] | None = None) -> Item:
    return Item.from_source(
        prompt.row,
        prompt.prompt,
        [(sample.response,) for sample in samples],
        gold=gold,
        id=prompt.id,
        subset=prompt.subset,
        extra=prompt.extra,
    )
