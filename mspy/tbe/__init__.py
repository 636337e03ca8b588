"""TBE kernel JSON."""
