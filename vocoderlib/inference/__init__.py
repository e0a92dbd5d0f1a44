"""Using a trained model: synthesis, streaming, tokens and many files. Nothing here imports Prefect or Lightning."""
