"""The samples that training wrote, for the report and for the pages that `serve` hosts."""

from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
import soundfile as sf
from markupsafe import Markup

from vocoderlib.audio.players import listenable
from vocoderlib.reports.page import content_policy, render
from vocoderlib.utils.files import read_json
from vocoderlib.workdir import SAMPLES_STEP, Workdir

# The report carries its audio, so with many corpora it plays fewer epochs of each.
_MOST_PLAYERS = 48
_FEWEST_CLIPS = 4
_MOST_EPOCHS = 3
_MOST_LINKED_CLIPS = 200


class Epoch(NamedTuple):
    folder: Path
    number: int
    step: int | None
    """Version 0.1.0 did not record it."""

    @property
    def label(self) -> str:
        return f"epoch {self.number:,}" if self.step is None else f"step {self.step:,} (epoch {self.number:,})"

    def clips(self) -> list[Path]:
        """Paths from its folder. The first clip of every corpus comes before the second of any."""
        ranked = [pair for corpus in self.folder.glob("*/") for pair in enumerate(sorted(corpus.glob("*.wav")))]
        return [path.relative_to(self.folder) for _, path in sorted(ranked)]


def sampled_epochs(workdir: Workdir) -> list[Epoch]:
    """In the order of training."""
    folders = (folder for folder in workdir.samples.glob("epoch_*/") if folder.name[6:].isdecimal())
    epochs = [Epoch(folder, int(folder.name[6:]), read_json(folder / SAMPLES_STEP).get("step")) for folder in folders]
    return sorted(epochs, key=lambda epoch: (epoch.step or 0, epoch.number))


def chosen_samples(workdir: Workdir, last_step: int) -> tuple[dict[str, dict[str, Path]], int]:
    """By clip, the files to play under their captions; and how many corpora there is no room for."""
    # Later ones are of weights that training has gone back from.
    epochs = [epoch for epoch in sampled_epochs(workdir) if (epoch.step or 0) <= last_step]
    if not epochs or not (clips := epochs[-1].clips()):
        return {}, 0
    corpora = len({clip.parent for clip in clips})
    clips = clips[: min(max(corpora, _FEWEST_CLIPS), _MOST_PLAYERS // 2)]
    count = min(_MOST_PLAYERS // len(clips) - 1, _MOST_EPOCHS)
    places = np.unique(np.linspace(len(epochs) - 1, 0, count).astype(int))
    folders = {"recording": workdir.samples / "reference"} | {epochs[at].label: epochs[at].folder for at in places}
    chosen = {
        str(clip): {caption: folder / clip for caption, folder in folders.items() if (folder / clip).exists()}
        for clip in sorted(clips)
    }
    return chosen, max(corpora - len(clips), 0)


def sample_players(chosen: dict[str, dict[str, Path]]) -> dict[str, list[dict[str, Any]]]:
    return {
        clip: [listenable(*sf.read(path, dtype="float32")) | {"caption": caption} for caption, path in files.items()]
        for clip, files in chosen.items()
    }


def samples_page(workdir: Workdir, epoch_number: str | None) -> bytes:
    """For the address of samples/: one epoch's clips, by default the last, each beside its recording."""
    epochs = sampled_epochs(workdir)
    shown = next((epoch for epoch in epochs if str(epoch.number) == epoch_number), epochs[-1] if epochs else None)
    clips = {}
    if shown:
        folders = {"recording": workdir.samples / "reference", shown.label: shown.folder}
        for clip in sorted(shown.clips()[:_MOST_LINKED_CLIPS]):
            paths = {caption: folder / clip for caption, folder in folders.items() if (folder / clip).is_file()}
            clips[str(clip)] = [_linked(path, workdir) | {"caption": caption} for caption, path in paths.items()]
    policy = Markup(content_policy("'self'"))
    return render("samples.html.jinja", title=workdir.root.name, policy=policy, epochs=epochs, shown=shown, clips=clips)


def _linked(path: Path, workdir: Workdir) -> dict[str, Any]:
    audio, image = (quote(str(file.relative_to(workdir.samples))) for file in (path, path.with_suffix(".png")))
    header = sf.info(path)
    return {"audio": audio, "image": image, "seconds": header.duration, "nyquist": header.samplerate / 2}
