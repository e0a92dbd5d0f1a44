"""Finding and reading weights: our own checkpoints and exports, and other projects'."""
