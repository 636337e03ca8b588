"""MindIR beside MindSpore: agreement on the corpus, and a whole process from file to first result.

MSPY_MINDSPORE=PYTHON python benchmarks/mindir.py [agreement] [speed]

PYTHON is one that has MindSpore 2.10.
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import MSPY, corpus, machine, print_table, whole_process

import mspy

MODELS = [
    "lenet", "resnet50", "encoder", "encoder_dynamic", "mint_net", "stateful", "control",
    "train_step",
]  # fmt: skip
EMULATED = ["lenet", "resnet50", "encoder", "mint_net"]
TIMED, ROUNDS = ["resnet50", "encoder"], 3
# Its arguments come in threes: a model, its inputs, and where its outputs go.
PEER = """
import sys, numpy as np, mindspore as ms
ms.set_device("CPU")
ms.set_context(mode=ms.GRAPH_MODE)
for model, inputs, outputs in zip(*[iter(sys.argv[1:])] * 3):
    result = ms.nn.GraphCell(ms.load(model))(*map(ms.Tensor, np.load(inputs).values()))
    np.savez(outputs, *(y.asnumpy() for y in (result if isinstance(result, tuple) else [result])))
"""
MINDSPORE = [os.environ.get("MSPY_MINDSPORE", sys.executable), "-c", PEER]


def files(name):
    ends = "mindir", "inputs.npz", "expected.npz"
    return [corpus(f"mindir/{name}.{end}").absolute() for end in ends]


def largest_error(outputs, expected):
    """Relative to each output's largest magnitude."""
    pairs = zip(outputs.values(), np.load(expected).values(), strict=True)
    return max(np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in pairs)


def distance(outputs, expected):
    pairs = zip(outputs.values(), np.load(expected).values(), strict=True)
    return max(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) for ours, theirs in pairs)


def agreement(folder):
    jobs, rows = [], []
    for name in MODELS:
        model, inputs, _ = files(name)
        whole_process([*MSPY, "simplify", model, folder / model.name])
        jobs += [folder / model.name, inputs, folder / f"{name}.npz"]
    whole_process([*MINDSPORE, *jobs])
    for name in MODELS:
        model, inputs, expected = files(name)
        graph, arrays = mspy.load(model), dict(np.load(inputs))
        emulated = name in EMULATED and distance(mspy.compile(graph).run(arrays), expected)
        exact = largest_error(mspy.run(graph, arrays), expected)
        simplified = largest_error(np.load(folder / f"{name}.npz"), expected)
        rows.append(
            [name, f"{exact:.1e}", f"{simplified:.1e}", f"{emulated:.1e}" if emulated else ""]
        )
    print_table(
        ["Model", "`mspy run`, error", "Simplified, in MindSpore, error", "Emulated, distance"],
        rows,
    )


def speed(folder):
    rows, out = [], folder / "out.npz"
    for name in TIMED:
        model, inputs, expected = files(name)
        commands = (
            [*MSPY, "run", model, "--inputs", inputs, "--outputs", out],
            [*MINDSPORE, model, inputs, out],
        )
        usages = [], []
        for _ in range(1 + ROUNDS):  # The first round fills the page cache.
            for command, seen in zip(commands, usages, strict=True):
                seen.append(whole_process(command))
                assert largest_error(np.load(out), expected) <= 1e-4
        ours, peer = (statistics.median(usage.seconds for usage in seen[1:]) for seen in usages)
        peaks = (f"{max(usage.peak_bytes for usage in seen) / 1e6:.0f}" for seen in usages)
        rows.append([name, f"{ours:.2f}", f"{peer:.2f}", f"{peer / ours:.1f}", *peaks])
    header = ["Model", "mspy, s", "MindSpore, s", "Times as fast", "mspy, MB", "MindSpore, MB"]
    print_table(header, rows)


def main():
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        for part in agreement, speed:
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part(Path(folder))


if __name__ == "__main__":
    main()
