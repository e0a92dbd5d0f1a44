"""The names that each field goes by, without case, spaces or punctuation."""

import re
from typing import Any

from vocoderlib.corpora.manifest import Row

SECONDS, MILLISECONDS, SAMPLES = "seconds", "milliseconds", "samples"
_UNIT_ENDINGS = {
    MILLISECONDS: ["ms", "msec", "msecs", "millis", "millisec", "millisecond", "milliseconds"],
    SAMPLES: ["sample", "samples"],
}
_START_WORDS = ["offset", "start", "starttime", "begin", "begintime"]
_END_WORDS = ["end", "endtime", "stop", "stoptime"]
_LENGTH_WORDS = ["duration", "dur", "length"]


def _in_other_units(words: list[str]) -> list[str]:
    names = [word + ending for endings in _UNIT_ENDINGS.values() for word in words for ending in endings]
    return names + [f"sample{word}" for word in words]


# Best first.
ALIASES = {
    "path": ["audiofilepath", "audiopath", "audiofile", "wavpath", "wavfilename", "wavfile", "filepath", "path",
             "filename", "audio", "wav", "file"],
    "offset": ["offset", "offsets", "offsetsec", "offsetseconds", "start", "starts", "starttime", "startsec",
               "startseconds", "begin", "begintime", *_in_other_units(_START_WORDS)],
    "duration": ["duration", "durations", "durationsec", "durationseconds"],
    "end": ["end", "ends", "endtime", "endsec", "endseconds", "stop", "stoptime", *_in_other_units(_END_WORDS)],
    # These count only for a segment that has no duration and no end.
    "length": ["dur", "length", *_in_other_units(_LENGTH_WORDS), "numsamples", "nsamples"],
    # A frame may be a sample, or a step of any feature.
    "frames": [word + ending for word in _START_WORDS + _END_WORDS for ending in ("frame", "frames")] + ["frameoffset"],
    "rate": ["samplerate", "samplingrate", "sr"],
    "channel": ["channel"],
    "speaker": ["speaker", "speakerid", "speakername", "spk", "spkid", "clientid"],
    "mel": ["melfilepath", "melpath"],
}  # fmt: skip
FIELD_AND_RANK = {alias: (field, rank) for field, aliases in ALIASES.items() for rank, alias in enumerate(aliases)}


def simple_name(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name).lower())


def unit_of(name: str) -> str:
    """The unit that the name of a time states. One that states none is in seconds."""
    simple = simple_name(name)
    if "sample" in simple:
        return SAMPLES
    return MILLISECONDS if simple.endswith(tuple(_UNIT_ENDINGS[MILLISECONDS])) else SECONDS


def first_present(records: list[Row], names: list[str]) -> list[Any]:
    """Each record's value under the first of these names that it has."""
    values = [record.get(names[0]) for record in records]
    for name in names[1:]:
        values = [record.get(name) if value is None else value for value, record in zip(values, records, strict=True)]
    return values
