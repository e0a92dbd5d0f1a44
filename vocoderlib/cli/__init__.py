"""The `vocoder` command: parse, call, print. Each command imports what it needs when it runs, so help is instant."""

import os
import signal
import sys

from cyclopts import App, CycloptsError, Parameter

from vocoderlib.cli import data, folders, models, runs
from vocoderlib.cli.console import console
from vocoderlib.errors import explained
from vocoderlib.utils.redaction import printable


def _version() -> str:
    from importlib.metadata import version

    return version("vocoderlib")


app = App(
    suppress_keyboard_interrupt=False,
    name="vocoder",
    help="Train vocoders and audio codecs on many messy corpora.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    version=_version,
)
for order, command in enumerate([*runs.COMMANDS, *folders.COMMANDS, *data.COMMANDS, *models.COMMANDS]):
    app.command(command, sort_key=order)


def _run() -> int:
    try:
        with console():
            return app(exit_on_error=False, print_error=False) or 0
    except CycloptsError as misuse:
        print(f"Error: {printable(str(misuse))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except Exception as raw:
        if not (error := explained(raw)):
            raise
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        return error.exit_status


def main() -> None:
    status = _run()
    try:
        sys.stdout.flush()
        # Libraries' progress bars hold a named semaphore, which Python would else report as leaked.
        if multiprocessing_util := sys.modules.get("multiprocessing.util"):
            multiprocessing_util._run_finalizers(0)
    finally:
        os._exit(status)  # all is written and closed; unloading torch and Prefect would take seconds more
