"""The networks and the state that training starts or goes on with."""

from dataclasses import replace
from typing import Any

import torch

from vocoderlib.config.settings import Config
from vocoderlib.data.dataset import Dataset
from vocoderlib.data.sampler import training_sampler
from vocoderlib.model_io.adaptation import adapted
from vocoderlib.model_io.decisions import KeptModel, lost_model_error, sound_weights
from vocoderlib.model_io.sources import read_source
from vocoderlib.model_io.weights import State, Weights
from vocoderlib.models.network import Network
from vocoderlib.records.train_state import Export, TrainState
from vocoderlib.training.checkpoints import Checkpoint
from vocoderlib.training.devices import build_gan
from vocoderlib.training.gan import Gan
from vocoderlib.training.history import with_assumed_history
from vocoderlib.training.saved_run import refuse_changed_model
from vocoderlib.training.schedule import Schedule
from vocoderlib.workdir import Workdir

Start = Checkpoint | KeptModel | None
"""A checkpoint, the kept model where its checkpoint is gone, or nothing: then `init_from`, or random weights."""
_MOST_CATCH_UP_STEPS = 5000
_SECONDS_TO_ADAPT_ON = 200
_ASSUMED_STEPS_AHEAD = 10_000  # under a budget of time alone


def restore(
    start: Start, workdir: Workdir, config: Config, schedule: Schedule, device: torch.device, is_first_rank: bool
) -> tuple[Gan, TrainState]:
    """Gives the same on every rank."""
    weights, state = _load(start, workdir, config)
    if is_first_rank and start is None and isinstance(weights, Weights):
        workdir.write_record(workdir.origin_file, {"source": config.init_from, "recipe": weights.recipe})
    if start is None and isinstance(weights, Weights) and config.adapt_mel:
        weights = _adapt_weights(weights, Dataset(workdir, config))
    origin = start.name if isinstance(start, KeptModel) else str(config.init_from)
    gan, discriminators_are_behind = build_gan(config, device, weights, origin)
    state = schedule.take_dataset(state)
    if discriminators_are_behind:
        state = replace(state, catch_up_steps=_catch_up_steps(state, config, schedule))
    return gan, state


def build_initial_weights(dataset: Dataset, state: TrainState) -> State:
    """Return the generator weights that the run of `state` started from."""
    config = dataset.config
    with torch.random.fork_rng([]):
        if not (source := state.started_from.get("source")):
            torch.manual_seed(state.phases[0].settings.get("seed", config.seed))
            return dict(Network(config.model).generator.state_dict())
        weights = read_source(source)
        return (_adapt_weights(weights, dataset) if config.adapt_mel else weights).generator


def _adapt_weights(weights: Weights, dataset: Dataset) -> Weights:
    """They are fitted on a second from each of many clips, the same on every rank."""
    config = dataset.config
    torch.manual_seed(config.seed)  # for the tensors that start afresh
    draws = training_sampler(dataset, config.sample_rate, 0).draw(0, _SECONDS_TO_ADAPT_ON)
    return adapted(
        weights, str(config.init_from), config.model, dataset.read(draws.row, draws.start, config.sample_rate)
    )


def _load(start: Start, workdir: Workdir, config: Config) -> tuple[dict[str, Any] | Weights | None, TrainState]:
    if isinstance(start, Checkpoint):
        refuse_changed_model(start.content["structure"], config)
        return start.content, with_assumed_history(start.state, workdir, start.content["recipe"])
    if isinstance(start, KeptModel):
        refuse_changed_model(start.structure, config)
        path = sound_weights(workdir, start)
        if not path:
            raise lost_model_error(workdir, start)
        weights = read_source(path)
        state = replace(start.progress, recent_checkpoints=[], exported_as=Export(start.step, start.identity))
        return weights, with_assumed_history(state, workdir, weights.recipe)
    if config.init_from:
        weights = read_source(config.init_from, with_discriminators=True)
        return weights, TrainState(started_from={"source": config.init_from, **weights.lineage})
    return None, TrainState()


def _catch_up_steps(state: TrainState, config: Config, schedule: Schedule) -> int:
    """New discriminators that face a trained generator first learn alone, by default for a tenth of the steps ahead."""
    settings = config.model.adversarial
    further = settings.catch_up_steps
    if further is None:
        steps_ahead = max(schedule.max_steps or 0, state.refresh_end) - state.step
        if steps_ahead <= 0:
            steps_ahead = _ASSUMED_STEPS_AHEAD
        further = min(steps_ahead // 10, _MOST_CATCH_UP_STEPS)
    steps_since_warmup = max(state.step - settings.warmup_steps, 0)
    return steps_since_warmup + further
