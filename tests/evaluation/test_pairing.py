import random

import pytest

from vocoderlib.evaluation.clips import CorpusClip
from vocoderlib.evaluation.pairing import pair_files


def clip(name, start=None, number=None):
    return CorpusClip("c", name, start, None, number, 0, None)


def paired(clips, files):
    pairs = pair_files(clips, files)
    return [pairs.get(each) for each in clips]


@pytest.mark.parametrize(
    ("names", "files", "expected"),
    [
        (["/c/a.flac", "/c/b.flac"], ["b.wav", "z.wav"], [None, "b.wav"]),
        (["/c/a.wav", "/c/b.wav"], ["a_generated.wav", "b_generated.wav"], ["a_generated.wav", "b_generated.wav"]),
        (["/c/a_1.wav", "/c/b_1.wav"], ["a_1.wav", "b_1.wav"], ["a_1.wav", "b_1.wav"]),
        (["/c/x/1.wav", "/c/y/1.wav"], ["y/1.wav", "x/1.wav"], ["x/1.wav", "y/1.wav"]),
        (["/c/x/1.wav", "/c/y/1.wav"], ["y/1.wav"], [None, "y/1.wav"]),
        (["/c/x/1.wav", "/c/y/1.wav"], ["1.wav"], [None, None]),
        (["/c/1.wav", "/c/x/1.wav"], ["x/1.wav", "1.wav"], ["1.wav", "x/1.wav"]),
        (["/c/x/1.wav", "/c/y/1.wav"], ["y/1.wav", "z/1.wav"], [None, "y/1.wav"]),
        (["/c/a.wav"], ["a.wav", "a.flac"], [None]),
        (["/c/a.1.wav", "/c/a.2.wav"], ["a.2.wav", "a.1.wav"], ["a.1.wav", "a.2.wav"]),
    ],
)
def test_files_are_paired_only_where_there_is_no_doubt(names, files, expected):
    assert paired(list(map(clip, names)), files) == expected


def test_a_segment_has_its_own_file_or_else_its_recordings():
    segments = [clip("/c/talk.wav", 0.0, 1), clip("/c/talk.wav", 5.0, 2)]
    assert paired(segments, ["talk~2.wav", "talk~1.wav"]) == ["talk~1.wav", "talk~2.wav"]
    assert paired(segments, ["talk.wav"]) == ["talk.wav", "talk.wav"]


@pytest.mark.parametrize("seed", range(20))
def test_part_of_a_mirrored_tree_is_paired_with_its_own_clips(seed):
    chance = random.Random(seed)
    stems = sorted({"/".join(chance.choices("abc", k=3)) for _ in range(12)})
    made = chance.sample(stems, len(stems) // 2)
    found = paired([clip(f"/corpus/{stem}.flac") for stem in stems], [f"{stem}.wav" for stem in made])
    assert found == [f"{stem}.wav" if stem in made else None for stem in stems]
