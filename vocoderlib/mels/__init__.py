"""Mels without torch: computing them, telling which settings made one, and reading other systems' settings."""
