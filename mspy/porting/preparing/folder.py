"""The folder that `prepare` writes."""

import os
import shlex
from pathlib import Path
from typing import Final

from mspy.cann.command import accepted_path, atc_words
from mspy.cann.options import AtcOptions
from mspy.checking.report import write_keep_dtype
from mspy.formats.loading import load
from mspy.formats.saving import save
from mspy.ir import Graph
from mspy.porting.preparing.report import Preparation
from mspy.support.errors import UnsupportedError
from mspy.support.files import StrPath
from mspy.support.folders import FolderKind, OpenFolder
from mspy.support.text import finite_json

MODEL, TAIL, SCRIPT, PAGE = "model.onnx", "tail.onnx", "atc.sh", "report.html"
CROSS: Final = "cross.onnx"  # Computes the keys and values of a decoder's cross-attention.
OPTION_FILES: Final = {
    "keep_dtype": "keep_dtype.cfg",
    "insert_op_conf": "aipp.cfg",
    "modify_mixlist": "mixlist.json",
    "op_precision_mode": "op_precision.ini",
    "customize_dtypes": "customize_dtypes.cfg",
}
PREPARED: Final = FolderKind(
    "prepared model",
    "prepare",
    "prepare the model again",
    "report.json",
    (MODEL, PAGE),
    "|".join([r"(model|tail|cross)\.onnx(\.[\w.-]*data)?", SCRIPT, *OPTION_FILES.values()]),
)
_HEAD: Final = """#!/bin/sh
# Compiles model.onnx into model.om, beside this file. CANN's `atc` must be on the path.
set -e
cd -- "$(dirname -- "$0")"
"""
_ELSEWHERE: Final = """# ATC refuses a character in this folder's path, so it works on a copy.
home=$PWD copy=$(mktemp -d)
trap 'find "$copy" -maxdepth 1 -name "*.om" -exec cp {} "$home" \\; ; rm -rf "$copy"' EXIT
cp -- * "$copy"
cd "$copy"
"""


def written(folder: OpenFolder, name: str, graph: Graph) -> Graph:
    """Save the graph in place of any earlier try, and give it as the file has it."""
    for earlier in folder.path.glob(f"{name}*"):
        earlier.unlink()
    try:
        save(graph, folder.path / name)
    except UnsupportedError as error:
        hint = "ATC reads ONNX: export the model for inference, without this node"
        raise UnsupportedError(error.message, hint=hint) from None
    return load(folder.path / name)


def command_line(options: AtcOptions) -> str:
    """To be run in the folder."""
    needed = [*["keep_dtype"] * bool(options.keep_dtype), *options.file_texts()]
    options = options._replace(files={option: Path(OPTION_FILES[option]) for option in needed})
    return shlex.join(atc_words(options, MODEL))


def finish(folder: OpenFolder, path: StrPath, options: AtcOptions, report: Preparation) -> None:
    """Write all but the models. `path` is where the folder will stand."""
    for option, text in options.file_texts().items():
        folder.write_text(OPTION_FILES[option], text)
    if options.keep_dtype:
        write_keep_dtype(folder.path / OPTION_FILES["keep_dtype"], options.keep_dtype)
    if report.atc is not None:
        home = os.path.realpath(path)
        detour = "" if accepted_path(home) == home else _ELSEWHERE
        folder.write_text(SCRIPT, f"{_HEAD}{detour}{report.atc}\n")
        script = folder.path / SCRIPT
        script.chmod(script.stat().st_mode | (script.stat().st_mode & 0o444) >> 2)
    report.save_html(folder.path / PAGE, Path(path, MODEL).as_posix())
    folder.write_index(finite_json(report.to_json()))
