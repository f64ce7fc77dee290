"""What a run would cost an engine: its work counted, its memory estimated, its pace timed."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from rmtui.kernels.engine import Engine
from rmtui.kernels.memory import Need, estimate
from rmtui.kernels.prefix_tree import build_tree
from rmtui.kernels.requests import Counters, Outlook, Request, Sampling, Tile, count_tokens

_TRIAL_TOKENS = 2048
_TRIAL_WRITERS, _TRIAL_STEPS = 32, 4


class Forecast:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._work = Counters()
        self._needs: list[Need] = []
        self._typical: list[Request] = []
        self._tile: Tile | None = None

    def add(self, requests: Sequence[Request]) -> None:
        """One batch of a run."""
        engine, work = self._engine, self._work
        for tree in engine.trees(requests):
            root = build_tree(tree)
            self._needs.append(engine.need(root, tree))
            for node in root.walk():
                work.tokens_generated += node.cells * node.writes
                work.tokens_evaluated += node.cells * (not node.writes)
            for tile in dict.fromkeys(node.tile for node in root.walk() if node.tile):
                if engine.tile_cache and engine.tile_cache.has(tile):
                    work.images_cached += 1
                else:
                    work.images_encoded += 1
                    self._tile = self._tile or tile
        for request in requests:
            work.tokens_requested += count_tokens(request.units)
            work.images_requested += sum(isinstance(unit, Tile) for unit in request.units)
        if requests:
            self._typical.append(sorted(requests, key=lambda r: r.length)[len(requests) * 2 // 3])

    def outlook(self) -> Outlook:
        if not self._needs:
            return Outlook(self._work)
        placement = self._engine.placement
        needs = [n if self._tile else replace(n, tile=0) for n in set(self._needs)]
        fitted = [(estimate(placement.shape, n, placement.fit(n)), n) for n in needs]
        size, need = max(fitted, key=lambda pair: pair[0].host + pair[0].gpu)
        warning = placement.warning(need, placement.fit(need))
        work = replace(self._work, engine_seconds=self._seconds())
        return Outlook(work, size.host, size.gpu, warning)

    def _seconds(self) -> float:
        """From a short trial of each kind of work."""
        work, typical = self._work, self._typical[len(self._typical) // 2]
        tokens = [unit for unit in typical.units if isinstance(unit, int)]
        length = min(count_tokens(typical.units), _TRIAL_TOKENS)
        units = tuple((tokens * length)[:length])
        reads = min(length, len({at for at, _ in typical.targets})) or 1
        text = Request(units, tuple((length - 1 - n, units[0]) for n in range(reads)))
        first = replace(text, units=units[:8], targets=((0, units[0]),))
        if typical.hidden:
            text, first = Request(units, hidden=True), Request(units[:8], hidden=True)
        self._time([first])  # reads the weights
        per_token = statistics.median(self._time([text]) for _ in range(3)) / length
        seconds = per_token * work.tokens_evaluated
        if self._tile:
            vision, pixels, trial = self._engine.vision, self._tile.pixels(), Counters()
            vision.load()
            vision.encode(self._tile, pixels)
            with trial.timing():
                vision.encode(self._tile, pixels)
            seconds += trial.engine_seconds * work.images_encoded
        if work.tokens_generated:
            count = _TRIAL_WRITERS if self._engine.reuse else 1
            writer = Request(units, sampling=Sampling(_TRIAL_STEPS + 1, endless=True))
            writing = max(0.0, self._time([writer] * count) - per_token * length)
            seconds += writing / (count * _TRIAL_STEPS) * work.tokens_generated
        return seconds

    def _time(self, requests: Sequence[Request]) -> float:
        before = self._engine.counters.engine_seconds
        list(self._engine.run(requests))
        return self._engine.counters.engine_seconds - before
