"""Commands that run the flows."""

import os
import signal
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from vocoderlib.cli.console import say
from vocoderlib.cli.options import Force, Overrides
from vocoderlib.errors import ConfigError, TransientError


def _config_file(targets: tuple[str, ...]) -> Path | None:
    """None if the targets are corpora."""
    path = Path(targets[0])
    is_config = targets[0].lower().endswith((".yaml", ".yml")) or path.name == "config.json"
    return path if is_config and len(targets) == 1 else None


def _run_flow(name: str, targets: tuple[str, ...], overrides: tuple[str, ...], force: bool) -> Path:
    """Run a flow on a config file, or on the default config for some corpora. Gives the work folder."""
    from vocoderlib.launch.configure import config_for_corpora, load_config
    from vocoderlib.tasks.opening import check_run
    from vocoderlib.workdir import Workdir

    if not targets:
        raise ConfigError("Give a config file, or the paths of some corpora.")
    config_file = _config_file(targets)
    config = load_config(config_file, overrides) if config_file else config_for_corpora(targets, overrides)
    workdir = Workdir(config.workdir)
    # The flow refuses a bad run and a busy folder too, but only once Prefect has started.
    check_run(config, config_file, prepares=True, trains=name == "pipeline", force=force)
    with workdir.locked():
        pass
    with tempfile.TemporaryDirectory() as scratch, serving_a_flow() as flows:
        if config_file:
            getattr(flows, name)(config_file.absolute(), list(overrides), force=force)
        else:  # a flow takes a file, and this one has the overrides in it
            written = Path(scratch, f"{workdir.root.name}.yaml")
            written.write_text(config.model_dump_json())
            getattr(flows, name)(written, [], force=force)
    return workdir.root


@contextmanager
def serving_a_flow() -> Iterator[ModuleType]:
    """Gives the flows, with a Prefect server for them."""
    from vocoderlib.deployments.server import prefect_server

    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with prefect_server(), _prefects_errors_as_messages():
        from vocoderlib import flows

        yield flows


@contextmanager
def _prefects_errors_as_messages() -> Iterator[None]:
    from httpx import HTTPError
    from prefect.exceptions import Pause, TerminationSignal

    try:
        yield
    except (TerminationSignal, Pause):
        raise KeyboardInterrupt from None
    except (HTTPError, RuntimeError) as error:
        if not isinstance(error, HTTPError) and not isinstance(error.__cause__, HTTPError):
            raise
        raise TransientError(
            f"The Prefect server did not answer as it should ({str(error).splitlines()[0]}). Check PREFECT_API_URL "
            "and PREFECT_API_AUTH_STRING, or unset them to use a temporary server."
        ) from None


def demo(*, folder: Path = Path("runs/demo"), overrides: Overrides = (), force: Force = False) -> None:
    """Run the whole pipeline on two small generated corpora.

    Parameters
    ----------
    folder
        Where the corpora, the config and the run go.
    """
    from vocoderlib.cli.demo import write_demo

    workdir = _run_flow("pipeline", (str(write_demo(folder, force)),), overrides, force)
    say(f"Open {workdir / 'report.html'} to listen. {folder / 'demo.yaml'} is a config to start from.")


def run(*config: str, overrides: Overrides = (), force: Force = False) -> None:
    """Prepare, train, export and score. Run again, it resumes.

    Parameters
    ----------
    config
        A YAML config, or the paths of corpora.
    """
    _run_flow("pipeline", config, overrides, force)


def prepare(*config: str, overrides: Overrides = (), force: Force = False) -> None:
    """Validate, store, split and weigh the corpora.

    Parameters
    ----------
    config
        A YAML config, or the paths of corpora.
    """
    _run_flow("prepare", config, overrides, force)


def serve(*configs: Path, port: int = 4200) -> None:
    """Serve the flows for Prefect's UI, and run each config's schedule.

    Parameters
    ----------
    port
        Of the server that is started on loopback when none is configured.
    """
    from vocoderlib.deployments.serving import serve_configs

    if not configs:
        raise ConfigError("Give at least one config file.")
    serve_configs(list(configs), port)


def bad_batch(workdir: Path, /, *, step: int | None = None, output: Path | None = None, force: Force = False) -> None:
    """Write the batch of a skipped update as audio files.

    Parameters
    ----------
    step
        Default: the last that was skipped.
    output
        Default: bad_batches/ in the work folder.
    """
    from vocoderlib.training.bad_batches import write_bad_batch
    from vocoderlib.workdir import Workdir

    paths = write_bad_batch(Workdir(workdir), step, output or workdir / "bad_batches", force)
    say(f"Wrote {len(paths)} files to {paths[0].parent}.")


COMMANDS: list[Callable[..., int | None]] = [demo, run, prepare, serve, bad_batch]
