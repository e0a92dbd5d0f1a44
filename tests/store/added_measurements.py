"""Functions that the tests add to the table of measurements. The decoding processes import them from here."""

import tracemalloc

import numpy as np


def rms(audio):
    energy = sum(np.square(chunk, dtype=np.float64).sum() for chunk in audio.chunks())
    return np.sqrt(energy / audio.length)


def rms_in_decibels(audio):
    return 20 * np.log10(rms(audio))


def first_samples(audio):
    return (audio.read(0, 4) * 32768).astype(np.int32)


def sample_rate(audio):
    return audio.sample_rate


def nothing(audio):
    return None


def bytes_to_measure(audio):
    tracemalloc.start()
    rms(audio)
    return tracemalloc.get_traced_memory()[1]


def faulty(audio):
    return audio.no_such_attribute
