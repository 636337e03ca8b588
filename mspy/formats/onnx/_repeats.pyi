from typing import Any, final

from mspy.formats.onnx.scope import Namespace

SMALL_ATTRIBUTES: int

@final
class Repeats:
    """Adds an ordinary node whose operator is among the reader's `readings` already."""

    def __init__(self, scope: Namespace, readings: dict[tuple[Any, ...], Any]) -> None: ...
    def add_from(self, start: int, number: int, added: set[int]) -> int:
        """How many of the scope's nodes in a row it could add, short of any that is `added`.

        `number` goes into the first one's name if it has none.
        """
