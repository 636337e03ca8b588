"""Chips and layouts."""
