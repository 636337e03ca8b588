"""The array loops behind folding and the exact interpreter."""
