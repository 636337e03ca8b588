"""Inference, folding, rewriting and the exact interpreter."""
