"""The stage that scores the kept model on held-out clips, beside a newer one that was held back."""

from pathlib import Path

from vocoderlib.config.metrics import usable_metrics
from vocoderlib.data.dataset import Dataset
from vocoderlib.evaluation.score_table import score_rows
from vocoderlib.model_io.decisions import Releases, read_releases
from vocoderlib.utils.files import fingerprint, read_json
from vocoderlib.utils.text import show_table
from vocoderlib.workdir import WEIGHTS, Workdir

_PLAYED = 3


def score_model(workdir: Workdir) -> None:
    """The scores are shown only when they are new."""
    config = workdir.config()
    dataset = Dataset(workdir, config)
    metrics = usable_metrics(config.evaluation.metrics)
    releases = read_releases(workdir)
    if not metrics or not dataset.rows("val") or not releases.kept:
        _remove_scores(workdir)
        return
    folders = {f"kept (step {releases.kept.step:,})": workdir.model} | _held_back(workdir, releases)
    identities = [read_json(folder / "config.json").get("identity") for folder in folders.values()]
    inputs = fingerprint(list(folders), identities, dataset.version, metrics, config.evaluation.max_clips)
    if read_json(workdir.evaluation_file).get("inputs") == inputs:
        return
    from vocoderlib.evaluation.clips import Selection, held_out_clips
    from vocoderlib.evaluation.comparison import NothingScoredError, evaluate
    from vocoderlib.inference.model import load

    models = {name: load(folder, device="auto") for name, folder in folders.items()}
    selection = Selection(held_out_clips(dataset, config.evaluation.max_clips))
    try:
        result = evaluate(models, selection, metrics, played=_PLAYED)
    except NothingScoredError:  # each clip was named in a warning, and the model is no worse for it
        _remove_scores(workdir)
        return
    workdir.write_json(workdir.evaluation_file, result | {"inputs": inputs})
    show_table("Scores on held-out clips", score_rows(result["scores"]))


def _remove_scores(workdir: Workdir) -> None:
    with workdir.create_writer(workdir.root) as writer:
        writer.remove(workdir.evaluation_file.name)


def _held_back(workdir: Workdir, releases: Releases) -> dict[str, Path]:
    """The last model, under its name in the scores, if it was held back and has not been deleted."""
    if not releases.decisions or releases.decisions[-1].promoted:
        return {}
    folder = workdir.models / releases.decisions[-1].name
    if not ((folder / WEIGHTS).exists() and (description := read_json(folder / "config.json"))):
        return {}
    return {f"held back (step {description['step']:,})": folder}
