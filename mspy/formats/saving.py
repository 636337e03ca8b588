"""Writing a model file, whose format is told by its suffix."""

from pathlib import Path

from mspy.ir import Graph
from mspy.support.errors import UsageError
from mspy.support.files import StrPath

SUFFIXES = (".onnx", ".mindir")


def save(graph: Graph, path: StrPath) -> None:
    """Write an .onnx or .mindir file. What was there stays whole until the new file is complete."""
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise UsageError(
            f"the name `{path}` does not tell which format to write",
            hint="end it in .onnx or .mindir",
        )
    save_as(graph, path, suffix)


def save_as(graph: Graph, path: StrPath, suffix: str) -> None:
    if suffix == ".onnx":
        from mspy.formats.onnx.writer import write_onnx

        write_onnx(graph, Path(path))
    else:
        from mspy.formats.mindir.writer import write_mindir

        write_mindir(graph, path)
