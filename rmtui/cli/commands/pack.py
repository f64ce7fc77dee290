from pathlib import Path

import click

from rmtui.cli.options import PATH, current_store, shared, under


@under("Look after runs and this machine", 2)
@click.command("pack")
@click.argument("runs", nargs=-1, required=True)
@click.option("--out", required=True, type=PATH, metavar="FILE", help="The pack to write.")
@click.option("--with-model", is_flag=True, help="Add the runs' models, for probing and repeating.")
@shared("--image-root DIR...")
@shared("--json")
def command(runs: tuple[str, ...], out: Path, with_model: bool, roots: tuple[Path, ...]) -> None:
    """Put RUNS into one file for another machine, with their items, images and findings.

    A sweep's name stands for its runs. It lists what the pack holds, and then writes it.
    """
    from rmtui.cli.terminal import follow, say, show_result
    from rmtui.pages.wording import megabytes
    from rmtui.sharing.contents import plan_pack
    from rmtui.sharing.packing import check_pack_file, write_pack

    check_pack_file(out := out.expanduser(), store := current_store())
    show_result(contents := follow(plan_pack(store, runs, with_model, roots)))
    follow(write_pack(store, contents, out))
    say(f"Wrote {out} ({megabytes(out.stat().st_size)}).")
