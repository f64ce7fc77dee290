import click

from rmtui.cli.options import TEXT_OUTPUT, current_store, shared, under
from rmtui.errors import GateError


@under("Get started", 2)
@click.command("doctor")
@click.option(
    "--self-test",
    "testing",
    is_flag=True,
    help="Run tiny random models on the device and on the CPU, shared and cold, and compare.",
)
@shared("--device", *TEXT_OUTPUT)
def command(testing: bool, device: str) -> None:
    """Show the device that each engine really uses, and how to fix a problem."""
    from rmtui.cli.terminal import show_result
    from rmtui.models.doctor import Diagnosis, examine, self_test

    checks = examine(current_store(), device)
    if testing and all(check.ok for check in checks if check.subject == "llama.cpp"):
        checks += self_test(device)
    show_result(Diagnosis(checks))
    if failed := [check.subject for check in checks if not check.ok]:
        raise GateError(f"These checks failed: {'; '.join(failed)}.")
