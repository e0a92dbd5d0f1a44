from itertools import islice

import torch
from support import prepared

import vocoderlib


def test_a_rank_that_resumes_gets_its_part_of_the_same_batch(tmp_path, clips):
    root = prepared(tmp_path, corpora={"a": {"path": clips}}).root
    whole = list(islice(vocoderlib.training_batches(root, 4, 1000), 3))
    part = next(vocoderlib.training_batches(root, 2, 1000, first_batch=2, rank=1, world_size=2))
    assert torch.equal(part.audio, whole[2].audio[2:])
