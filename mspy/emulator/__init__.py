"""Runs kernel JSON on buffers in device layout."""
