"""What bad input raises, and the warnings that mspy gives."""

from collections.abc import Iterable
from typing import ClassVar


class Error(Exception):
    """Base of all that bad input raises. `message` gives the cause and `hint` the mend."""

    code: ClassVar[str] = "error"

    def __init__(self, message: str, *, hint: str | None = None, node: str | None = None) -> None:
        super().__init__(message)
        self.message, self.hint, self.node = message, hint, node

    def __str__(self) -> str:
        return f"{self.message}\n\nhint: {self.hint}" if self.hint else self.message


class FileError(Error):
    """A file is missing, damaged, of another kind, or cannot be written."""

    code = "bad-file"


class ModelError(Error):
    """The graph contradicts itself: types conflict, or an attribute is out of range."""

    code = "bad-model"


class InputError(Error):
    """The arrays given to a run do not fit the model."""

    code = "bad-input"


class UsageError(Error):
    """An option or argument is wrong."""

    code = "bad-usage"


class UnsupportedError(Error):
    """The model is valid, but mspy or the chip cannot do what it asks."""

    code = "unsupported"


class LimitError(Error):
    """The model passes one of the limits in `mspy.support.limits`."""

    code = "over-limit"


class ModelWarning(UserWarning):
    """Something in the model deserves a look, but the job goes on."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A suggestion to put in front of a hint, or nothing where no known word is near."""
    import difflib

    near = difflib.get_close_matches(word, list(known), n=1)
    return f"did you mean `{near[0]}`? " if near else ""
