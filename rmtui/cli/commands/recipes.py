import click

from rmtui.cli.options import OUTPUT, TEXT_OUTPUT, given, shared, under


@under("Evaluate", 6)
@click.command("recipes")
@click.argument("name", required=False)
@shared(*TEXT_OUTPUT)
def command(name: str | None) -> None:
    """List the built-in recipes, or print one to start your own from."""
    from rmtui.cli.terminal import show_result
    from rmtui.data.recipes.recipe import builtin_recipes
    from rmtui.models.inventory import recipe_inventory

    texts = builtin_recipes()
    if name is None:
        show_result(recipe_inventory())
    elif any(map(given, OUTPUT)):
        raise click.UsageError("--json and --page are for the list. A recipe is printed as TOML.")
    elif name in texts:
        click.echo(texts[name], nl=False)
    else:
        raise click.BadParameter(f"choose from {', '.join(texts)}.", param_hint="NAME")
