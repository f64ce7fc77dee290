"""Opens the scorer for a spec. One with a model is hosted in a worker process."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rmtui.bundle import Bundle
from rmtui.errors import EngineError, InputError, ServerError
from rmtui.events import Note
from rmtui.identity import differences
from rmtui.items import Item, Result
from rmtui.kernels.backend import RunEstimate, capabilities
from rmtui.kernels.devices import Device
from rmtui.kernels.placement import out_of_memory
from rmtui.kernels.worker import Worker, WorkerDiedError, isolated
from rmtui.scorers.baselines import PREFIX, Baseline
from rmtui.scorers.protocol import Finished, Scorer
from rmtui.scorers.spec import ScorerSpec, Setup, resolve

if TYPE_CHECKING:
    from rmtui.scorers.planned import PlannedScorer

Build = Callable[[Setup], "PlannedScorer[Any, Any]"]
"""It may load native code, since it is called in the worker."""

MAX_DEATHS = 8
"""After this many items have each crashed an engine that has scored none, the run stops."""


def build_scorer(setup: Setup) -> PlannedScorer[Any, Any]:
    """The scorer itself. This loads native code, so it is called in a worker."""
    if setup.spec.is_served:
        from rmtui.scorers.served import open_served

        return open_served(setup)
    if capabilities(setup.bundle).classifier:
        from rmtui.scorers.classifier import ClassifierScorer

        return ClassifierScorer(setup)
    if capabilities(setup.bundle).two_towers:
        from rmtui.scorers.two_tower import TwoTowerScorer

        return TwoTowerScorer(setup)
    from rmtui.scorers.head import HeadScorer
    from rmtui.scorers.implicit import ImplicitScorer
    from rmtui.scorers.judge import ReadingJudge, WritingJudge
    from rmtui.scorers.steps import StepHead, StepJudge

    if setup.recipe.kind == "steps":
        return StepHead(setup) if setup.recipe.uses_head else StepJudge(setup)
    if setup.recipe.kind == "head":
        return HeadScorer(setup)
    if setup.recipe.kind == "implicit":
        return ImplicitScorer(setup)
    return WritingJudge(setup) if setup.recipe.generate else ReadingJudge(setup)


def _open_device(asked: str) -> tuple[Device, str]:
    from rmtui.kernels.ggml_devices import open_device

    return open_device(asked)


def find_device(asked: str) -> tuple[Device, str]:
    """With a line on the choice. No engine is loaded into this process."""
    return isolated(_open_device, asked)


def _take_over(
    previous: PlannedScorer[Any, Any], build: Build, setup: Setup
) -> PlannedScorer[Any, Any]:
    return build(replace(setup, loaded=previous.backend))


def _loading(setup: Setup) -> object:
    """The settings that cannot change without loading the model again."""
    return setup.bundle, setup.spec.device, setup.spec.arithmetic, setup.spec.reuse


class HostedScorer:
    """If the worker dies for lack of memory, a new one goes on with a smaller plan.

    After any other death, a new one halves the remaining items until the culprit stands alone.
    """

    def __init__(self, setup: Setup, build: Build = build_scorer) -> None:
        self.setup, self._build = setup, build
        self._worker: Worker[PlannedScorer[Any, Any]] | None = None
        self._expected: Sequence[Item] = ()
        self._ahead: tuple[list[Item], Iterator[Finished | Note]] | None = None
        """The batch that was sent early, and the iterator of its events."""
        self._deaths = 0
        self._has_worked = False
        self.about = self.remote.describe()

    def _started(self) -> Worker[PlannedScorer[Any, Any]]:
        self._worker = self._worker or Worker(self._build, self.setup)
        return self._worker

    @property
    def remote(self) -> PlannedScorer[Any, Any]:
        """The methods of the scorer in the worker."""
        return self._started().remote

    def change(self, spec: ScorerSpec) -> None:
        """Score as `spec` says from now on. With another recipe, the model stays loaded.

        If `spec` is refused, the scorer stays as it was.
        """
        setup, worker = resolve(spec), self._worker
        for bundle in setup.bundles:
            if bundle not in self.setup.bundles:
                bundle.check()
        if worker and not self._ahead and _loading(setup) == _loading(self.setup):
            setup = replace(setup, memory_caps=self.setup.memory_caps)
            try:
                worker.replace(_take_over, self._build, setup)
            except InputError:
                raise
            except BaseException as error:
                self.close()  # it is dead, or in the middle of a reply
                if not isinstance(error, WorkerDiedError):
                    raise
        else:
            self.close()
        self._worker = self._worker or Worker(self._build, setup)
        self.setup, self._deaths = setup, 0
        self.about = self.remote.describe()

    def measure(self, items: Sequence[Item]) -> list[tuple[int, int]]:
        return self.remote.measure(self.setup.visible(items))

    def count(self, items: Sequence[Item]) -> list[str]:
        return self.remote.count(self.setup.visible(items))

    def estimate(self) -> RunEstimate:
        return self.remote.estimate()

    def peak_memory(self) -> int:
        return self.remote.peak_memory()

    def prefetch(self, items: Sequence[Item]) -> None:
        """Names the batch after the next, so that the worker can prepare it early."""
        self._expected = items

    def score(self, items: Sequence[Item]) -> Iterator[Finished | Note]:
        visible = self.setup.visible(items)
        left = {item.row: item for item in visible}
        if self._ahead and self._ahead[0] != list(items):
            self.close()
        elif self._worker and not self._ahead and not self._worker.is_alive:
            self.close()  # it died while idle, which is no item's fault
        is_new, worker = self._worker is None, self._started()
        try:
            reconnects = is_new and self.setup.spec.is_served
            if reconnects and differences(self.about.identity, worker.remote.describe().identity):
                raise ServerError("The server's model is not the one it was. Bring that back.")
            events = self._ahead[1] if self._ahead else worker.submit(worker.remote.score, visible)
            following, self._expected = list(self._expected), ()
            self._ahead = None
            if following:
                ahead = worker.submit(worker.remote.score, self.setup.visible(following))
                self._ahead = following, ahead
            for event in events:
                if isinstance(event, Finished):
                    self._has_worked |= event.work.tokens_requested > 0
                    for result in event.results:
                        del left[result.row]
                yield event
        except WorkerDiedError as death:
            # An item is blamed only if the worker never had another, not even to prepare.
            alone = is_new and len(items) == len(left) == 1 and not self._ahead
            self.close()
            yield from self._recover(list(left.values()), death, alone=alone)
        except BaseException:
            self.close()  # it may be in the middle of a reply
            raise

    def _recover(
        self, items: list[Item], death: WorkerDiedError, *, alone: bool
    ) -> Iterator[Finished | Note]:
        retry = death.retry_plan if death.lacked_memory else None
        if retry and retry.memory_caps:
            self.setup = replace(self.setup, memory_caps=retry.memory_caps)
            yield Note(f"{death}\nTrying again with less memory.", warning=True)
            yield from self.score(items)
        elif retry and retry.gpu:
            raise out_of_memory(death, gpu=True)
        elif items and not alone:
            yield Note(f"{death} Starting it again.", warning=True)
            for half in filter(None, (items[: len(items) // 2], items[len(items) // 2 :])):
                yield from self.score(half)
        elif items:
            yield Finished([Result(items[0].row, "failed", detail=str(death))])
            self._deaths += 1
            if self._deaths >= MAX_DEATHS and not self._has_worked:
                raise EngineError(
                    f"{death}\nThat happened on each of {self._deaths} items, so the run was "
                    "stopped. Run `rmtui doctor --self-test`, or try --device cpu."
                )

    def close(self) -> None:
        self._ahead = None
        if self._worker is not None:
            self._worker.close()
            self._worker = None


@contextmanager
def open_hosted(spec: ScorerSpec, build: Build = build_scorer) -> Iterator[HostedScorer]:
    setup = resolve(spec)
    with ExitStack() as opened:
        with ThreadPoolExecutor(1) as hashing:  # while the worker starts
            checks = hashing.map(Bundle.check, setup.bundles)
            try:
                scorer = opened.enter_context(closing(HostedScorer(setup, build)))
            finally:
                list(checks)  # a changed file also explains a worker that did not start
        yield scorer


@contextmanager
def open_scorer(spec: ScorerSpec, build: Build = build_scorer) -> Iterator[Scorer]:
    if spec.model.startswith(PREFIX):
        yield Baseline(spec)
    else:
        with open_hosted(spec, build) as scorer:
            yield scorer


@contextmanager
def opening_scorer(spec: ScorerSpec, build: Build = build_scorer) -> Iterator[Future[Scorer]]:
    """In the background, so that the data can be read meanwhile."""
    opened, thread = ExitStack(), ThreadPoolExecutor(1)
    opening = thread.submit(opened.enter_context, open_scorer(spec, build))
    try:
        yield opening
    finally:
        # An error in the data is shown at once, however long the model's files take to check.
        opening.add_done_callback(lambda _: opened.close())
        thread.shutdown(wait=False)
