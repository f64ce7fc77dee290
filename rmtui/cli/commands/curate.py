from pathlib import Path
from typing import Any

import click

from rmtui.cli.options import (
    COUNT,
    TEXT_OUTPUT,
    current_store,
    given,
    shared,
    under,
)

_check_option = click.option(
    "--check",
    multiple=True,
    metavar="RUN",
    help="A run outside the ensemble: compare its accuracy on the set and on a random sample.",
)
_seed_option = shared("--seed", help="For the sample of --check.")
_reviews_option = click.option(
    "--min-reviews",
    type=COUNT,
    default=1,
    show_default=True,
    metavar="N",
    help="A pair with fewer reviews is still waiting.",
)


@under("Prepare data", 3)
@click.group("curate")
def command() -> None:
    """Build a hard benchmark from the pairs that several models get wrong.

    First filter, then review, then write.
    """


@command.command("filter")
@click.argument("runs", metavar="RUN RUN...", nargs=-1, required=True)
@click.option("--name", required=True, metavar="SET", help="A set of this name is replaced.")
@click.option(
    "--at-least", type=int, metavar="K", help="How many runs must be wrong.  [default: all]"
)
@click.option(
    "--length-ratio",
    type=float,
    metavar="R",
    help="Keep pairs whose longer response has at most R times the characters of the shorter.",
)
@click.option(
    "--label-from",
    metavar="RUN",
    help="A judge's run that drafts the missing labels. They are marked as model-labelled.",
)
@shared(*TEXT_OUTPUT)
def filter_(runs: tuple[str, ...], name: str, **settings: Any) -> None:
    """Keep the pairs of the first RUN that all the runs, or K of them, get wrong."""
    from rmtui.cli.terminal import say, show_result
    from rmtui.experiments.curation.building import build_card
    from rmtui.experiments.curation.filtering import filter_pool
    from rmtui.pages.printable import join_command
    from rmtui.store.curation import list_curations

    store = current_store()
    replaced = name in list_curations(store)
    filter_pool(store, name, runs, **settings)
    card = build_card(store, name)
    show_result(card)
    if replaced:
        say(f"Replaced the earlier set {name!r}. Its reviews are kept.")
    if card.review["waiting"]:
        db = ["--db", str(store.path)] if given("--db") else []
        say(f"Next: {join_command(['rmtui', 'curate', 'review', name, *db])}")


@command.command()
@shared("--reviewer", "--images")
@click.argument("name", metavar="SET")
def review(name: str, reviewer: str | None, images: str | None) -> None:
    """Review the survivors blind, in the terminal interface."""
    from rmtui.cli.browse import browse
    from rmtui.experiments.curation.reviewing import with_survivors

    curation = with_survivors(current_store(), name)
    browse(curation.ensemble[0], reviewer=reviewer, images=images, blind=True, curation=name)


@command.command()
@click.argument("name", metavar="SET")
@_check_option
@_seed_option
@_reviews_option
@click.option("--verified", is_flag=True, help="Leave out the pairs that wait for review.")
@shared(*TEXT_OUTPUT)
def report(name: str, verified: bool, **settings: Any) -> None:
    """Show each stage's counts, the reviewers' agreement, and any checks."""
    from rmtui.cli.terminal import show_result
    from rmtui.experiments.curation.building import build_card

    show_result(build_card(current_store(), name, unreviewed=not verified, **settings))


@command.command()
@click.argument("name", metavar="SET")
@shared("--out DIR")
@_check_option
@_seed_option
@_reviews_option
@click.option(
    "--unreviewed", is_flag=True, help="Add the pairs that wait for review, marked as unverified."
)
@shared("--image-root DIR...")
@click.option("--notes", is_flag=True, help="Add the reviewers' notes to the rows.")
@shared(*TEXT_OUTPUT)
def write(name: str, out: Path, notes: bool, roots: tuple[Path, ...], **settings: Any) -> None:
    """Write the verified pairs, their images and the card, as data for `rmtui run`."""
    from rmtui.cli.terminal import say, show_result
    from rmtui.experiments.curation.building import build_card, write_set

    store = current_store()
    show_result(
        write_set(store, build_card(store, name, **settings), out, notes=notes, roots=roots)
    )
    say(f"Wrote {out}.")
