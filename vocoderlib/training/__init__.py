"""The one GAN loop: its step, optimisers, schedule, state, guards, checkpoints and loggers."""
