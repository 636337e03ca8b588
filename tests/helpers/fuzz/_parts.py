"""Several named files or options in one input: each is a line `@NAME`, and then its content."""

import contextlib
import os
import re
import tempfile
from pathlib import Path


def packed(parts):
    return b"".join(b"@%s\n%s\n" % (os.fsencode(name), content) for name, content in parts.items())


def unpacked(data):
    _, *pieces = re.split(rb"(?:\A|\n)@(.*)\n", data.removesuffix(b"\n"))
    names = map(os.fsdecode, pieces[::2])
    return dict(zip(names, pieces[1::2], strict=True))


@contextlib.contextmanager
def folder_of(files):
    """Without the files whose names would lead out of it, or that the system refuses."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            if is_inside(name):
                with contextlib.suppress(OSError, ValueError):
                    (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
        yield Path(folder)


def is_inside(name):
    return not name.startswith("/") and ".." not in name and name.count("/") < 10
