from functools import partial
from pathlib import Path
from typing import Any

import click

from rmtui.cli.options import (
    COUNT,
    MODEL_INPUT,
    MODEL_INPUT_NAMES,
    OUTPUT,
    SEVERAL,
    current_store,
    data_arguments,
    read_data,
    shared,
    under,
)
from rmtui.cli.training_options import (
    PENALTY,
    STUDIED,
    number_option,
    policy_options,
    refuse_options,
)

_HEAD_OPTIONS = ("head", "folds", "limit")
_NEED_MODEL = (*MODEL_INPUT_NAMES, *_HEAD_OPTIONS, "column", "data_format", "paraphrase_column")


def _check(model: str | None, given: dict[str, Any]) -> None:
    if not given["policy"]:
        refuse_options(STUDIED, "needs --policy.")
    if not model:
        refuse_options(_NEED_MODEL, "is for a study of DATA. Add --model, or leave it out.")
    elif given["paraphrase_run"]:
        raise click.UsageError("With --model, paraphrases come from --paraphrase-column.")
    else:
        refuse_options(["reviews"], "is for stored runs. Give DATA that `rmtui data export` wrote.")


@under("Test it further", 4)
@click.command("study")
@data_arguments
@shared("--model", required=False, help="The backbone on which ten heads are trained.")
@shared("--head", "--folds", "--limit", *MODEL_INPUT)
@shared("--seed", type=click.IntRange(min=0))
@number_option(
    "--responses",
    SEVERAL,
    None,
    "Take N of each prompt's responses.  [default: as many as all prompts have]",
)
@number_option("--n", SEVERAL, None, "The n of best-of-n.  [default: all]")
@number_option("--ppo-steps", COUNT, 40, "Rounds of sampling and updating.")
@number_option(
    "--kl-penalty",
    PENALTY,
    0.0,
    "PPO's penalty per nat, in standard deviations of the reward.",
    "BETA",
)
@number_option(
    "--splits",
    click.IntRange(min=10),
    50,
    "Random halvings of the prompts, into test and optimisation.",
)
@click.option("--category-column", metavar="NAME", help="[default: subset, category or dataset]")
@click.option(
    "--writer-column",
    metavar="NAME",
    help="The model that wrote each response.  [default: writers, models or model]",
)
@shared("--paraphrase-column", help="[default: paraphrase]")
@click.option(
    "--paraphrase-run",
    multiple=True,
    metavar="RUN",
    help="The same model's run on reworded prompts, once for each run.",
)
@shared(
    "--policy", help="Also train this chat model against each reward model, as `optimize` does."
)
@partial(policy_options, names=STUDIED)
@shared("--reviews", help="Use the reviewers' labels of the runs' items.")
@shared(*OUTPUT)
def command(data: tuple[Path, ...], model: str | None, **given: Any) -> int:
    """Test how well accuracy predicts regret on your data, and advise on a test set.

    With --model, trains ten heads on DATA, with rising shares of flipped labels. Without it, give
    the names of four or more stored runs in the place of DATA.
    """
    from rmtui.cli.terminal import follow, show_result
    from rmtui.experiments.study.analysis import PPO
    from rmtui.experiments.study.experiment import ExperimentSettings
    from rmtui.experiments.study.fine_tuning import PolicyOptions
    from rmtui.experiments.study.panel import StudyColumns
    from rmtui.experiments.study.study import StudyOptions, study_heads, study_runs
    from rmtui.scorers.spec import ScorerSpec
    from rmtui.training.examples import HeadOptions
    from rmtui.training.policy.plan import PolicyConfig

    _check(model, given)
    ppo = PPO(given["ppo_steps"], given["kl_penalty"])
    settings = ExperimentSettings(given["n"], ppo, given["splits"], given["seed"])
    columns = StudyColumns(
        given["category_column"], given["writer_column"], given["paraphrase_column"]
    )
    config = PolicyConfig(**{name: given[name] for name in (*STUDIED, "seed")})
    policy = PolicyOptions(given["policy"], config) if given["policy"] else None
    options = StudyOptions(settings, columns, given["responses"], policy)
    if model:
        spec = ScorerSpec(model, **{name: given[name] for name in MODEL_INPUT_NAMES})
        heads = HeadOptions(**{name: given[name] for name in (*_HEAD_OPTIONS, "seed")})
        events = study_heads(current_store(), read_data(data), spec, heads, options)
        report = follow(events, "Hidden states")
    else:
        names = [name.as_posix() for name in data]
        reworded, reviews = given["paraphrase_run"], given["reviews"]
        report = follow(study_runs(current_store(), names, reworded, options, reviews=reviews))
    show_result(report)
    return 3 if report.failed else 0
