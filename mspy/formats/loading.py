"""Opening a model file, whose format is told by its content."""

from pathlib import Path

from mspy.formats._wire import WireError
from mspy.formats.onnx.reader import read_onnx
from mspy.ir import Graph
from mspy.support.errors import FileError
from mspy.support.files import StrPath, map_file

_DOWNLOAD_AGAIN = "download the model's file itself, not the page that shows it"
# How files that are often mistaken for a model begin, what they are, and the mend.
_IMPOSTORS = [
    (b"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull` to fetch the model"),
    (b"<", "a web page or other markup", _DOWNLOAD_AGAIN),
    (b"{", "JSON text", "give the .onnx or .mindir file"),
    (b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint", "export the model to ONNX"),
    (b"\x1f\x8b", "a gzip archive", "unpack it first"),
    (b"\x89HDF", "an HDF5 file, such as a Keras model", "export the model to ONNX"),
    (b"\x93NUMPY", "a NumPy array", "give the .onnx or .mindir file"),
    (b"GGUF", "a GGUF file", "export the model to ONNX"),
]


def load(path: StrPath) -> Graph:
    """Read an ONNX or MindIR model. Its weights stay mapped, so leave the file as it is."""
    data = map_file(path, "model")
    try:
        return read_onnx(data, Path(path))
    except WireError as error:
        raise _not_a_model(path, data, error) from None


def _not_a_model(path: StrPath, data: memoryview, error: WireError) -> FileError:
    head = bytes(data[:256]).removeprefix(b"\xef\xbb\xbf").lstrip()
    if not data:
        return FileError(f"`{path}` is empty", hint="download or export the model again")
    for start, what, mend in _IMPOSTORS:
        if head.startswith(start):
            return FileError(f"`{path}` is {what}, not a model", hint=mend)
    if bytes(data[8:10]) == b'{"':
        return FileError(
            f"`{path}` holds only weights (safetensors)", hint="export the model to ONNX"
        )
    return FileError(
        f"`{path}` is not an ONNX or MindIR model, or is damaged: {error.message}",
        hint="if it was cut short, download or export it again",
    )
