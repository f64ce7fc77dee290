import click

from rmtui.cli.options import TEXT_OUTPUT, current_store, listing_group, shared, under


@click.command("list")
@shared(*TEXT_OUTPUT)
def list_() -> None:
    """List the bundles in RMTUI_HOME/models, and those that the store's runs used."""
    from rmtui.cli.terminal import show_result
    from rmtui.models.inventory import model_inventory

    show_result(model_inventory(current_store()))


command = listing_group("models", "List the bundles or the published models, or remove one.", list_)
under("Prepare a model", 4)(command)


@command.command()
@shared(*TEXT_OUTPUT)
def known() -> None:
    """List the published models that `rmtui export` recognises."""
    from rmtui.cli.terminal import show_result
    from rmtui.models.inventory import machine_memory, published_inventory

    show_result(published_inventory(machine_memory()))


@command.command()
@click.argument("models", metavar="NAME|DIR...", nargs=-1, required=True)
@shared("--yes")
def remove(models: tuple[str, ...], yes: bool) -> None:
    """Delete bundles from the disk. Their runs, and files that you added, are kept."""
    from rmtui.cli.terminal import confirm, say
    from rmtui.models.inventory import find_model, remove_model, require_idle
    from rmtui.pages.wording import megabytes

    store = current_store()
    found = {m.bundle.folder: m for m in (find_model(store, given) for given in models)}
    for model in found.values():
        require_idle(model)
    size = sum(model.size for model in found.values())
    confirm(f"Delete {', '.join(map(str, found))} ({megabytes(size)})?", yes)
    for folder, model in found.items():
        kept = ", ".join(remove_model(model))
        say(f"Removed {folder}" + (f", except what rmtui did not write: {kept}" if kept else "."))
