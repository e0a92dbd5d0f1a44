"""Each corpus's share of the training examples."""

from vocoderlib.config.settings import Config
from vocoderlib.records.dataset import DatasetRecord

_DEFAULT_EPOCHS = 1000
_STEPS_SHOWN_WITHOUT_LIMIT = 1000


def planned_shares(config: Config, dataset: DatasetRecord) -> dict[str, float]:
    """By corpus, for those that have training clips. The shares add up to 1."""
    weights = _weights(config, dataset)
    total = sum(weights.values())
    return {name: weight / total for name, weight in weights.items()}


def _weights(config: Config, dataset: DatasetRecord) -> dict[str, float]:
    extents = dataset.extents("train")
    if config.training.sampling == "shuffle":
        return {name: float(extent.clips) for name, extent in extents.items()}
    longest = max(extent.seconds for extent in extents.values())
    weights = {}
    for name, extent in extents.items():
        # Relative to the longest, so that a low temperature cannot overflow.
        by_length = (extent.seconds / longest) ** (1 / config.training.temperature)
        weights[name] = config.corpora[name].weight or by_length
    return weights


def steps_per_epoch(config: Config, dataset: DatasetRecord) -> int:
    """The number that is set or, for `dataset`, as many steps as draw one example for each training clip."""
    if isinstance(config.training.steps_per_epoch, int):
        return config.training.steps_per_epoch
    clips = sum(extent.clips for extent in dataset.extents("train").values())
    return max(1, clips // config.total_batch)


def planned_steps(config: Config, dataset: DatasetRecord) -> int | None:
    """The length of the run; None if only time limits it."""
    training = config.training
    if training.max_minutes and not training.max_epochs:
        return None
    epochs = training.max_epochs or _DEFAULT_EPOCHS
    return epochs * steps_per_epoch(config, dataset)


def share_rows(config: Config, dataset: DatasetRecord) -> list[dict[str, str]]:
    """Each corpus's share, and how often its audio is repeated."""
    steps = planned_steps(config, dataset)
    repeats_title = "repeats in the run"
    if steps is None:
        steps = _STEPS_SHOWN_WITHOUT_LIMIT
        repeats_title = f"repeats in {steps:,} steps"
    seconds_drawn = steps * config.total_batch * config.model.segment_samples / config.sample_rate
    rows = []
    for name, share in planned_shares(config, dataset).items():
        repeats = share * seconds_drawn / dataset.corpora[name]["train"].seconds
        rows.append({"corpus": name, "planned share": f"{share:.1%}", repeats_title: f"{repeats:,.2f}"})
    return rows


def weighted_mean(by_corpus: dict[str, float], shares: dict[str, float]) -> float:
    """The mean of a score by the corpora's shares. Those that are only validated on count if there are no others."""
    weights = {name: shares[name] for name in by_corpus if name in shares}
    if not weights:
        weights = dict.fromkeys(by_corpus, 1.0)
    return sum(by_corpus[name] * weight for name, weight in weights.items()) / sum(weights.values())
