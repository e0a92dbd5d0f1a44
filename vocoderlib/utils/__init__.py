"""Plumbing that knows nothing of audio or training."""
