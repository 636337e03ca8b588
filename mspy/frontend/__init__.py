"""Tracing and vmap."""
