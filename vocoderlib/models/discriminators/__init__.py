"""Discriminators, one file for each kind.

A sub-discriminator takes audio, (examples, samples). For each score that it gives, it returns the feature maps of its
layers with that score last. A map's first axis follows the examples, so real and generated audio can share a call.
"""
