import contextlib
import functools
import tempfile
from pathlib import Path

from helpers.calls import all_calls
from helpers.fuzz._models import exercise
from helpers.fuzz._wire import mutate

import mspy

__all__ = ["consume", "mutate", "seeds"]

DATA = Path(__file__).parents[2] / "mindir" / "data"


@functools.cache
def seeds():
    """MindSpore's own exports, and then what mspy writes for one call of each operator."""
    found = [file.read_bytes() for file in sorted(DATA.glob("*/*.mindir"))]
    with tempfile.TemporaryDirectory() as folder:
        for call in {str(call): call for call in all_calls()}.values():
            with contextlib.suppress(mspy.Error):  # MindSpore does not have every operator.
                mspy.save(call.graph(), Path(folder) / "seed.mindir")
                found.append((Path(folder) / "seed.mindir").read_bytes())
    return found


def consume(data):
    exercise(data, ".mindir")
