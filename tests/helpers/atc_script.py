"""Running the script that `prepare` writes, where there is no ATC."""

import os
import subprocess


def handed_to_atc(folder):
    """Runs atc.sh from elsewhere, with an `atc` that notes its options and writes a model."""
    tools = folder.parent / "tools"
    tools.mkdir(exist_ok=True)
    (tools / "atc").write_text(
        '#!/bin/sh\nprintf "%s\\0" "$@" "--where=$PWD"\ntest -f model.onnx && : > model.om\n'
    )
    (tools / "atc").chmod(0o755)
    environment = os.environ | {"PATH": f"{tools}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["sh", folder / "atc.sh"], capture_output=True, check=True, env=environment, cwd=tools
    )
    words = map(os.fsdecode, done.stdout.split(b"\0")[:-1])
    return dict(word.removeprefix("--").split("=", 1) for word in words)
