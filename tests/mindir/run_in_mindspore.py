"""Have the real MindSpore run each NAME.mindir of a folder on NAME.inputs.npz.

Usage: run_in_mindspore.py FOLDER

It leaves NAME.results.npz with the outputs of two runs in a row, or else NAME.error. A model that
has either is skipped, so after a crash the script can be started again.
"""

import sys
from pathlib import Path

import mindspore as ms
import numpy as np


def flat(result):
    if isinstance(result, tuple | list):
        return [array for member in result for array in flat(member)]
    if result is None:
        return []
    return [np.array(result.asnumpy() if hasattr(result, "asnumpy") else result)]


def run(model):
    cell = ms.nn.GraphCell(ms.load(str(model)))
    arrays = np.load(model.with_suffix(".inputs.npz")).values()
    runs = [flat(cell(*map(ms.Tensor, arrays))) for _ in range(2)]
    np.savez(model.with_suffix(".results.npz"), *runs[0], *runs[1])


def main(folder):
    ms.set_device("CPU")
    ms.set_context(mode=ms.GRAPH_MODE)
    ms.device_context.cpu.op_tuning.threads_num(1)  # Its pool spins, and crawls on a busy machine.
    for model in sorted(folder.glob("*.mindir")):
        note = model.with_suffix(".error")
        if not note.exists() and not model.with_suffix(".results.npz").exists():
            note.write_text("MindSpore crashed")
            try:
                run(model)
                note.unlink()
            except Exception as error:  # MindSpore raises many kinds.
                note.write_text(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
