"""Typed settings, presets and plug-ins. Nothing here imports torch."""
