"""From manifests to a dataset: the ingest, decode, validate and split stages, and their rules."""
