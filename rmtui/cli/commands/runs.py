import click

from rmtui.cli.options import TEXT_OUTPUT, current_store, listing_group, shared, under
from rmtui.errors import InputError


@click.command("list")
@shared(*TEXT_OUTPUT)
def list_() -> None:
    """List the runs, the most recently changed first."""
    from rmtui.cli.terminal import show_result
    from rmtui.models.inventory import run_inventory

    show_result(run_inventory(current_store()))


command = listing_group("runs", "List the runs, or rename or delete one.", list_)
under("Look after runs and this machine", 1)(command)


@command.command()
@click.argument("run")
@click.argument("name")
def rename(run: str, name: str) -> None:
    """Give RUN another name, also in the findings and curated sets that refer to it."""
    from rmtui.cli.terminal import say
    from rmtui.store.housekeeping import rename_run
    from rmtui.store.runs import find_run

    store = current_store()
    found = find_run(store, run)
    rename_run(store, found, name)
    say(f"Renamed {found.name} to {name}.")


@command.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option("--with-curated", is_flag=True, help="Also delete the curated sets made from them.")
@shared("--yes")
def delete(runs: tuple[str, ...], with_curated: bool, yes: bool) -> None:
    """Delete runs with their results and findings. Reviews are kept."""
    from rmtui.cli.terminal import confirm, say
    from rmtui.store.housekeeping import curated_from, delete_runs
    from rmtui.store.runs import find_runs

    store = current_store()
    found = list({run.name: run for run in find_runs(store, runs)}.values())
    with store.read() as connection:
        sets = ", ".join(curated_from(connection, found))
    if sets and not with_curated:
        raise InputError(
            f"These curated sets cannot be read without the runs: {sets}. Add --with-curated to "
            "delete them too; their reviews are kept."
        )
    what = ", ".join(run.name for run in found) + (f" and the curated {sets}" if sets else "")
    confirm(f"Delete {what}, with {sum(run.done for run in found):,} results?", yes)
    delete_runs(store, found)
    say(f"Deleted {what}.")
    try:
        store.shrink()
    except InputError as error:
        say(f"The store keeps its size until the next deletion. {error}")
