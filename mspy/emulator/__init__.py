"""Runs compiled programs from their kernel JSON, on buffers in the device's layouts and dtypes."""

from mspy.emulator import vector  # noqa: F401  (it registers binders)
from mspy.emulator.executable import Counts, Executable, Observation, StepProfile, instruction_sets
from mspy.emulator.single import run_kernel

__all__ = ["Counts", "Executable", "Observation", "StepProfile", "instruction_sets", "run_kernel"]
