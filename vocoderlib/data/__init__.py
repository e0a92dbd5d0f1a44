"""The prepared dataset as training reads it: corpus shares, the sampler, augmentation and batches."""
