import click

from rmtui.cli.options import TEXT_OUTPUT, listing_group, shared, under
from rmtui.models.caches import CACHES, IMAGES, cache_size, clear_cache


@click.command()
@shared(*TEXT_OUTPUT)
def show() -> None:
    """Show how much disk each cache takes."""
    from rmtui.cli.terminal import show_result
    from rmtui.models.inventory import cache_inventory

    show_result(cache_inventory())


command = listing_group("cache", "Show the caches, or clear them.", show)
under("Look after runs and this machine", 4)(command)


@command.command()
@click.argument("names", metavar="[CACHE]...", nargs=-1, type=click.Choice(list(CACHES)))
def clear(names: tuple[str, ...]) -> None:
    """Empty the named caches, or all but `images`, which stored runs refer to."""
    from rmtui.cli.terminal import say
    from rmtui.pages.wording import megabytes

    chosen = set(names) or CACHES.keys() - {IMAGES}
    freed = sum(map(cache_size, chosen))
    for cache in chosen:
        clear_cache(cache)
    say(f"Freed {megabytes(freed)}.")
    if left := cache_size(IMAGES):
        say(f"Kept {megabytes(left)} of embedded images. To remove them: rmtui cache clear images")
