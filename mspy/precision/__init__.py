"""Where float16 breaks a model, and the fix."""

from mspy.precision.checker import check
from mspy.precision.report import Report

__all__ = ["Report", "check"]
