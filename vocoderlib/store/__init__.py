"""Decoded audio and its measurements: packs, the pool of decoding processes, and compaction."""
