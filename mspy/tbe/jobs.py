"""The jobs in which MindSpore sends kernel JSON to the compiler."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

from mspy.support.errors import FileError, UsageError
from mspy.support.files import StrPath, replace_file
from mspy.tbe.fields import Fields, Json
from mspy.tbe.text import dumps, encoded

_JOB_TYPES: Final = {
    "select": "SelectFormat",
    "check": "CheckSupport",
    "precompile": "PreCompile",
    "build": "Compile",
    "fusion": "FusionOpCompile",
}


def job_json(
    document: Mapping[str, Any], mode: str = "build", job_id: int = 0, source_id: int = 0
) -> Json:
    """The job for a kernel JSON written in `mode`. A build JSON also serves to `precompile`."""
    if mode not in _JOB_TYPES:
        raise UsageError(
            f"no job has the mode `{mode}`", hint=f"use one of {', '.join(_JOB_TYPES)}"
        )
    if mode == "build" and Fields(document, "kernel JSON").get("scope_id", int) != -1:
        mode = "fusion"
    return {
        "job_content": document,
        "job_id": job_id,
        "job_type": _JOB_TYPES[mode],
        "source_id": source_id,
    }


def save_job(job: Mapping[str, Any], op_debug_dir: StrPath | None = None) -> Path:
    """Write `kernel_meta/<kernel name>.info`, by default in the job's own `op_debug_dir`."""
    content = Fields(job, "the job").part("job_content")
    name = content.get("fusion_op_name", str)
    if not re.fullmatch(r"\w+", name, re.ASCII):
        raise content.fault(f"the kernel name {name!r} cannot name a file")
    if op_debug_dir is None:
        folder = Path(content.part("SocInfo").get("op_debug_dir", str) + "kernel_meta")
    else:
        folder = Path(op_debug_dir, "kernel_meta")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        raise FileError(f"cannot make `{folder}`: {error}", hint="choose another folder") from None
    path = folder / f"{name}.info"
    with replace_file(path) as file:
        file.write(encoded(dumps(job, indent=4)))
    return path
