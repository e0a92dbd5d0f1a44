"""The order of the stages of preparation, for the Prefect flows and for running with no orchestrator."""

from collections.abc import Callable

from vocoderlib.data.weigh_stage import weigh
from vocoderlib.prepare.decode_stage import decode_here
from vocoderlib.prepare.ingest_stage import ingest
from vocoderlib.prepare.split_stage import split
from vocoderlib.prepare.upgrade import restore_and_upgrade
from vocoderlib.prepare.validate_stage import validate
from vocoderlib.workdir import Workdir

Stage = Callable[[], object]


def run_preparation(*, ingest: Stage, decode: Stage, validate: Stage, split: Stage, weigh: Stage) -> None:
    """Run the stages in their order. The caller gives each one, as a plain function or as a Prefect task."""
    ingest()
    decode()
    validate()
    split()
    weigh()


def prepare_here(workdir: Workdir) -> None:
    """Prepare with no orchestrator. The caller holds the work folder, and has saved its config."""
    restore_and_upgrade(workdir)
    run_preparation(
        ingest=lambda: ingest(workdir),
        decode=lambda: decode_here(workdir),
        validate=lambda: validate(workdir),
        split=lambda: split(workdir),
        weigh=lambda: weigh(workdir),
    )
