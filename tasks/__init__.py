"""One thin Prefect task a stage. Tasks are passed paths and cache nothing: the work folder is the truth."""

import os

from vocoderlib.utils.telemetry import turn_telemetry_off

# Prefect reads its settings when it is imported. A user's own profiles.toml would turn the temporary server off.
turn_telemetry_off()
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_ENABLED", "true")
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")
