import click

from rmtui.cli.options import OUTPUT, choice, current_store, shared, under


@under("Evaluate", 5)
@click.command("jury")
@click.argument("runs", nargs=-1, required=True, metavar="RUN RUN...")
@click.option("--name", required=True, metavar="RUN", help="The jury's run.")
@click.option(
    "--by",
    type=choice("standardised", "mean", "votes", "weights"),
    default="standardised",
    show_default=True,
    help="The mean of standardised scores, the mean of the scores as they are, the share of the "
    "votes, or weights learnt on other folds.",
)
@click.option("--complete", is_flag=True, help="Only the items that every member has scores for.")
@shared("--folds", "--seed", "--rules", "--reviews", *OUTPUT)
def command(
    runs: tuple[str, ...],
    name: str,
    by: str,
    complete: bool,
    folds: int,
    seed: int,
    rules: str | None,
    reviews: bool,
) -> None:
    """Combine runs into a new one, and show what that gains. No model is needed.

    Given one run that has several votes, each vote is a member.
    """
    from rmtui.cli.terminal import show_result
    from rmtui.experiments.jury.analysis import Method
    from rmtui.experiments.jury.making import make_jury

    method = Method(by, folds, seed)
    show_result(
        make_jury(
            current_store(), runs, name, method, rules=rules, complete=complete, reviews=reviews
        )
    )
