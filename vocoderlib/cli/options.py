"""Options that several commands share."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

if TYPE_CHECKING:
    from vocoderlib.outputs.single_file import OutputFile


def local(_: object, path: Path | None) -> None:
    """Or s3://bucket would become a folder named `s3:`."""
    if path and re.match(r"\w{2,}:/", str(path)):
        raise ValueError("Give a path on this machine. Only `publish_to` writes to an address.")


def _local_folder(kind: object, path: Path) -> None:
    local(kind, path)
    if path.is_file() and path.suffix != ".onnx":
        raise ValueError("That is a file. Give a folder.")


Overrides = Annotated[tuple[str, ...], Parameter(name="--set", help="Change a setting, as a.b=c. May be repeated.")]
InputOverrides = Annotated[
    tuple[str, ...],
    Parameter(
        name="--set", help="A reading option (channel=0) or a threshold (checks.reject_peak=10). May be repeated."
    ),
]
AsJson = Annotated[bool, Parameter(name="--json", help="Print one JSON object, and nothing else, on standard output.")]
AudioDir = Annotated[str | None, Parameter(help="Where relative audio paths start. Default: the manifest's folder.")]
Report = Annotated[Path | None, Parameter(help="Also write an HTML report to this file.", validator=local)]
Output = Annotated[Path, Parameter(name=["--output", "-o"], help="Where to write.", validator=_local_folder)]
Checkpoint = Annotated[
    str | None, Parameter(help="From a work folder, take `best`, `last` or a step in place of model/.")
]
Device = Annotated[str, Parameter(help="cpu, cuda or cuda:N; auto takes a GPU if there is one.")]
Precision = Annotated[
    Literal["float32", "bf16", "int8"], Parameter(help="The others are quicker where they can run, and less exact.")
]
BatchFrames = Annotated[int | None, Parameter(help="The most frames in one batch of clips. Lower it to save memory.")]
Force = Annotated[
    bool, Parameter(help="Also replace files that were edited, came from another input, or are not vocoderlib's.")
]


def claim_report(report: Path | None, force: bool, locations: Collection[str]) -> "OutputFile | None":
    """Before any work, refuse a --report that cannot be written."""
    from vocoderlib.outputs.legacy import adopt_report
    from vocoderlib.outputs.single_file import OutputFile

    return (
        OutputFile(report, "report", locations, force, adopt_report, "Give --report another file") if report else None
    )
