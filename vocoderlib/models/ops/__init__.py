"""Tuned kernels and transforms."""
