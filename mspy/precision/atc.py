"""The command line that hands a checked model to Huawei's compiler."""

import shlex
from pathlib import Path

from mspy.precision.report import Report
from mspy.support.text import printable

_ONNX = 5  # ATC's number for the framework.


def atc_command(
    report: Report, model: Path, keep_dtype: Path | None = None, mixlist: Path | None = None
) -> str:
    """Quoted for a POSIX shell. ATC does not read MindIR, so an ONNX export stands for that."""
    options = {
        "framework": _ONNX,
        "model": model.with_suffix(".onnx") if model.suffix.lower() == ".mindir" else model,
        "output": model.stem,
        "soc_version": report.target.chip.name,
        "input_shape": report.input_shape,
        "precision_mode": report.target.mode,
        "keep_dtype": keep_dtype,
        "modify_mixlist": mixlist,
    }
    given = (f"--{name}={shlex.quote(printable(str(v)))}" for name, v in options.items() if v)
    return " ".join(["atc", *given])
