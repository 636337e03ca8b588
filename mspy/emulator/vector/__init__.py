"""Binders for every kernel that does not run on the cube (csrc/vector)."""

from mspy.emulator.vector import lines, moves, windows  # noqa: F401  (they register binders)
from mspy.emulator.vector.elementwise import epilogue

__all__ = ["epilogue"]
