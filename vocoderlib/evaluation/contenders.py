"""Opening the models and the folders of audio that are to be compared."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from vocoderlib.evaluation.score_table import TAKEN_NAMES
from vocoderlib.evaluation.systems import AudioFolder, audio_folder_at
from vocoderlib.evaluation.trained_on import TrainingData, training_data
from vocoderlib.inference.model import Model, load


@dataclass(frozen=True)
class Contenders:
    """Both are by name."""

    models: dict[str, Model | AudioFolder] = field(default_factory=dict)
    training_data: dict[str, TrainingData] = field(default_factory=dict)

    @property
    def folders(self) -> dict[str, AudioFolder]:
        return {name: model for name, model in self.models.items() if isinstance(model, AudioFolder)}


def by_name(locations: Iterable[str]) -> dict[str, str]:
    """Each is called what the user called it, or `./` and that if the scores have another use for the name."""
    return {f"./{location}" if location in TAKEN_NAMES else location: location for location in locations}


def open_contenders(locations: Mapping[str, str], checkpoint: str | None = None, device: str = "auto") -> Contenders:
    """A location is anything that `load` takes, or a folder of another system's audio."""
    contenders = Contenders()
    for name, location in locations.items():
        if folder := audio_folder_at(location):
            contenders.models[name] = folder
        else:
            contenders.models[name] = model = load(location, checkpoint=checkpoint, device=device)
            contenders.training_data[name] = training_data(location, model.lineage)
    return contenders
