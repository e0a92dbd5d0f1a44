"""Starting a run from existing weights."""

import logging

from torch import nn

from vocoderlib.config.recipe import Recipe
from vocoderlib.errors import DataError
from vocoderlib.model_io.weights import Weights, load_weights

log = logging.getLogger(__name__)


def start_from(
    weights: Weights, location: str, recipe: Recipe, generator: nn.Module, discriminators: nn.ModuleDict
) -> bool:
    """Gives whether every family of discriminators got weights too."""
    fresh = []
    load_weights(generator, weights.generator, location)
    for name, family in recipe.families.items():
        try:
            load_weights(discriminators[name], weights.discriminators.get(family.kind, {}), location)
        except DataError:
            fresh.append(name)
    news = ""
    if fresh:
        news = f" It has none that fit the {' and '.join(fresh)} discriminators, which will catch up first."
    log.info("Starting from the weights of %s.%s", location, news)
    return not fresh
