"""Upsampling strides for any hop."""

import math
from collections.abc import Iterator


def strides_like(model: list[int], hop: int) -> list[int]:
    """Strides whose product is `hop`: as many as `model` has if the hop has enough factors, and the nearest to them."""
    for count in range(len(model), 0, -1):
        if ways := list(_factorisations(hop, count, hop)):
            return min(ways, key=lambda strides: _distance(strides, model))
    return model  # a hop of 1


def _factorisations(number: int, count: int, largest: int) -> Iterator[list[int]]:
    """Into `count` factors above 1, in falling order."""
    if count == 0 and number == 1:
        yield []
    for factor in range(2, min(number, largest) + 1) if count else ():
        if number % factor == 0:
            for rest in _factorisations(number // factor, count - 1, factor):
                yield [factor, *rest]


def _distance(strides: list[int], model: list[int]) -> float:
    return sum(math.log(own / other) ** 2 for own, other in zip(strides, model, strict=False))
