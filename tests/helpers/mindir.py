"""MindSpore's exports with its own results, and holding ours to them."""

from pathlib import Path

import numpy as np

import mspy

DATA = Path(__file__).parents[1] / "mindir" / "data"
EXPORTS = [file for file in sorted(DATA.glob("*/*.mindir")) if file.parent.name != "files"]
CORPUS = [
    "lenet",
    "resnet50",
    "encoder",
    "encoder_dynamic",
    "mint_net",
    "stateful",
    "control",
    "train_step",
]


def short_name(model):
    return f"{model.parent.name}/{model.stem}"


def inputs_of(model):
    return list(np.load(model.with_suffix(".inputs.npz")).values())


def expected_of(model):
    return dict(np.load(model.with_suffix(".expected.npz")))


def run(graph, inputs):
    return list(mspy.run(graph, inputs).values())


def reloaded(graph, folder):
    mspy.save(graph, folder / "written.mindir")
    return mspy.load(folder / "written.mindir")


def assert_agrees(actual, expected):
    """Floats agree within 1e-4 of each output's largest magnitude, and all else exactly."""
    named = expected.items() if isinstance(expected, dict) else enumerate(expected)
    assert len(actual) == len(expected)
    for ours, (name, theirs) in zip(actual, named, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        if theirs.dtype.kind in "iub":
            np.testing.assert_array_equal(ours, theirs, str(name))
        else:
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, 0, 1e-4 * float(scale), err_msg=str(name))
