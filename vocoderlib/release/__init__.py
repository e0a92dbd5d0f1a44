"""From a trained checkpoint to a shipped model: export, the model card, promotion and publishing."""
