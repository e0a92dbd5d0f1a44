"""Serving the flows, and the Prefect servers that vocoderlib starts itself."""
