"""A loaded scorer in the shapes that trainers call."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from rmtui.bundle import HEAD, RECIPE, Bundle
from rmtui.data.files.table_rows import field_key
from rmtui.errors import InputError
from rmtui.runs.loaded import IMAGE_COLUMNS, LoadedScorer, Rollout
from rmtui.scorers.baselines import PREFIX
from rmtui.scorers.spec import ScorerSpec

_PROMPT_KEYS = ("prompt", "raw_prompt", "question")


def pointwise(spec: ScorerSpec) -> ScorerSpec:
    """A chat model would be a judge by default."""
    if spec.kind or spec.recipe or spec.reference or spec.model.startswith(PREFIX):
        return spec
    if spec.is_served:
        return replace(spec, kind="rating")
    bundle = Bundle.open(Path(spec.model).expanduser())
    decided = bundle.manifest.head or bundle.has(HEAD) or bundle.has(RECIPE)
    return spec if decided else replace(spec, kind="rating")


class RewardFunction:
    """Call it as TRL does. `compute_score` and `compute_scores` are for verl.

    No reward is None, which TRL sums as 0 beside other rewards, and alone gives the group's mean.
    """

    def __init__(
        self, scorer: LoadedScorer, name: str | None = None, fallback: float | None = None
    ) -> None:
        if scorer.compares and not (scorer.spec.kind or scorer.spec.recipe):
            raise InputError(
                f"{scorer.about.model} compares responses, so a reward would depend on which "
                "rollouts share its call. Use a model that scores each by itself, such as a chat "
                'model opened with kind="rating". If every call holds whole groups, open it with '
                f'kind="{scorer.about.kind}".'
            )
        self.scorer, self._fallback = scorer, _checked(fallback)
        model = scorer.about.model if scorer.spec.is_served else scorer.spec.model
        self.__name__ = name or Path(model).name.replace(":", "_")

    def __call__(
        self, prompts: Sequence[Any], completions: Sequence[Any], **others: Any
    ) -> list[float]:
        count = len(completions)
        if isinstance(prompts, str) or isinstance(completions, str) or len(prompts) != count:
            raise InputError("Give prompts and completions as two lists of the same length.")
        # Beside the data set's columns, TRL passes its state, some functions and the token ids.
        columns: dict[str, Any] = {}
        for name, values in others.items():
            if isinstance(values, list | tuple | np.ndarray) and len(values) == count:
                columns[name] = values
            elif values is not None and field_key(name) in IMAGE_COLUMNS:
                raise InputError(f"Give {name} as a list with one entry for each completion.")
        columns.pop("completion_ids", None)
        rollouts = [
            Rollout(prompts[n], completions[n], {name: columns[name][n] for name in columns})
            for n in range(count)
        ]
        return self._rewards(rollouts, self._fallback)

    def compute_score(
        self,
        data_source: Any,
        solution_str: str,
        ground_truth: Any = None,
        extra_info: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> float:
        """For verl's default reward manager, which scores one rollout at a time."""
        rollout = [data_source], [solution_str], [ground_truth], [extra_info]
        return self.compute_scores(*rollout, **options)[0]

    def compute_scores(
        self,
        data_sources: Sequence[Any],
        solution_strs: Sequence[str],
        ground_truths: Sequence[Any],
        extra_infos: Sequence[Mapping[str, Any] | None],
        fallback: float | None = None,
        **_: Any,
    ) -> list[float]:
        """For its `batch` manager."""
        rows = zip(data_sources, solution_strs, ground_truths, extra_infos, strict=True)
        rollouts = [
            Rollout(_prompt_in(info), text, info, marked=True)
            for source, text, truth, given in rows
            for info in [{"data_source": source, "ground_truth": truth, **(given or {})}]
        ]
        return self._rewards(rollouts, self._fallback if fallback is None else _checked(fallback))

    def _rewards(self, rollouts: Sequence[Rollout], fallback: float | None) -> list[float]:
        # A group may be split over calls and processes, so the floor cannot come from this call.
        scores = self.scorer.score_rollouts(rollouts)
        known = [score for score in scores if score is not None]
        if fallback is None:
            if len(known) < len(scores):
                raise InputError(
                    "A rollout could not be scored, as the warning says, and a trainer would rank "
                    "it above rollouts that were. Give reward_function a `fallback`: the reward "
                    "for such rollouts, below every score that the model gives."
                )
            return known
        if known and min(known) < fallback:
            raise InputError(
                f"A rollout scored {min(known):g}, so one with no score would beat it with the "
                f"fallback of {fallback:g}. Set `fallback` below every score that the model gives."
            )
        return [fallback if score is None else score for score in scores]


def reward_function(
    model: str | PathLike[str] | ScorerSpec | LoadedScorer,
    *,
    name: str | None = None,
    fallback: float | None = None,
    **options: Any,
) -> RewardFunction:
    """A reward for TRL's trainers and for verl, with the options of `open_scorer`.

    A rollout that cannot be scored gets `fallback`, and without one is an error.
    """
    if not isinstance(model, LoadedScorer):
        listener = options.pop("on_event", None)
        model = LoadedScorer(pointwise(ScorerSpec.of(model, options)), listener)
    elif options:
        raise InputError("That scorer is loaded already. Give the options to open_scorer.")
    return RewardFunction(model, name, fallback)


def _checked(fallback: object) -> float | None:
    if fallback is None:
        return None
    if not isinstance(fallback, Real) or not math.isfinite(fallback):
        raise InputError(f"fallback is {fallback!r}. Give a finite number, such as -20.")
    return float(fallback)


def _prompt_in(info: Mapping[str, Any]) -> Any:
    for key in _PROMPT_KEYS:
        if info.get(key) is not None:
            return info[key]
    raise InputError(
        "verl does not pass the prompt to a reward. Put it in each row's extra_info, "
        f"under one of: {', '.join(_PROMPT_KEYS)}."
    )
