from typing import Any

from mspy.support.errors import FileError

class WireError(FileError): ...

class Schema:
    """The fields of one kind of message, each given as `name=(number, kind)`.

    A kind is int, float, double, text or bytes, with `*` after it if the field repeats. A nested
    message is bytes, to be decoded when it is needed.
    """

    def __init__(self, **fields: tuple[int, str]) -> None: ...
    def decode(self, message: bytes | memoryview) -> dict[str, Any]:
        """The fields that are present. Bytes are views, and packed floats are mapped arrays."""
    def encode(self, **fields: Any) -> bytes:
        """The fields that are not None, in the order given. Repeated numbers are not packed."""
    def header(self, name: str, length: int) -> bytes:
        """What goes before a field of `length` bytes that the caller streams."""
    def without(self, message: bytes | memoryview, *names: str) -> bytes:
        """The message as it came, unknown fields too, less the named fields."""
