"""Metrics, and the comparison of models on the same clips."""
