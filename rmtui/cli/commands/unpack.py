from pathlib import Path

import click

from rmtui.cli.options import PATH, under


@under("Look after runs and this machine", 2)
@click.command("unpack")
@click.argument("file", type=PATH)
@click.option("--out", required=True, type=PATH, metavar="DIR", help="A new or empty folder.")
def command(file: Path, out: Path) -> None:
    """Check the pack FILE, and make a folder of it that serves as RMTUI_HOME."""
    from rmtui.cli.terminal import follow, say
    from rmtui.pages.printable import join_command
    from rmtui.sharing.unpacking import unpack

    folder = out.expanduser().resolve()
    names = follow(unpack(file, folder))
    say(f"Unpacked {', '.join(names)} into {out}. Set RMTUI_HOME to that folder, as in:")
    say(f"  RMTUI_HOME={join_command([str(folder)])} rmtui")
