import signal
from pathlib import Path
from typing import Any

import click

from rmtui.cli.options import COUNT, FOLDER, SCORER, read_options, shared, under


@under("Put it to use", 3)
@click.command("serve")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    metavar="P",
    help="0 takes a free one.",
)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    metavar="IP",
    help="One that other machines can reach needs a secret in RMTUI_TOKEN.",
)
@shared(
    "--policy",
    type=FOLDER,
    metavar="DIR",
    help="The checkpoint that OpenRLHF trains, whose chat template its text is in.  "
    "[default: the model's template]",
)
@shared("--image-root", help="The only folder from which a request may name images.")
@shared("--column")
@click.option(
    "--max-queue",
    type=COUNT,
    default=16384,
    show_default=True,
    metavar="N",
    help="Requests that may be unanswered at once. Others get the status 429.",
)
@shared(*SCORER)
def command(port: int, host: str, policy: Path | None, max_queue: int, **scorer: Any) -> int:
    """Keep a model loaded, and give trainers its scores over HTTP.

    It answers GET /health, POST /score with a row, OpenRLHF's POST /get_reward, and vLLM's
    POST /classify. See docs/serve.md.
    """
    from rmtui.cli.terminal import show_note
    from rmtui.scorers.spec import ScorerSpec
    from rmtui.serving.server import ServeOptions, serve

    options = ServeOptions(host, port, max_queue, policy, read_options())
    return 130 if serve(ScorerSpec(**scorer), options, show_note) == signal.SIGINT else 0
