import contextlib
import copy
import json
import math
import random

import pytest
from helpers.descriptions import WINDOW, group, node, registry, tensor

from mspy.support.errors import Error, FileError
from mspy.tbe import dumps, kernel_hash, kernel_json, program_kernel, read_kernel

X = tensor([1, 32, 4, 4], "NC1HWC0")
WEIGHT = tensor([32, 1, 1, 1], "FracZ", groups=32)
CONV = node("Conv2D", [X, WEIGHT], [X], groups=32, **WINDOW)
GROUP = group(
    {"w": WEIGHT, "unused": X, "x": X, "limit": tensor([], "NC1HWC0")},
    CONV | {"inputs": ["x", "w"]},
    node("Add", ["Conv2D", "x"], [X]),
    node("Less", ["Add", "limit"], [X | {"dtype": "bool"}]),
    outputs=["Less", "Conv2D"],
)
SPLIT = node("Split", [tensor([4])], [tensor([2])] * 2, axis=0, output_num=2)


def round_trip(description, records=None):
    written = program_kernel(description, records)
    return written, read_kernel(json.loads(dumps(written.document)), written.facts, written.outputs)


def test_a_group_comes_back_with_its_facts():
    written, kernel = round_trip(GROUP)
    assert written.inputs == (2, 0, 3)
    assert [(t.name, t.format, t.shape, t.groups) for t in kernel.inputs] == [
        ("x", "NC1HWC0", (1, 2, 4, 4, 16), 1),
        ("w", "FRACTAL_Z", (2, 1, 16, 16), 32),
        ("limit", "ND", (1,), 1),
    ]
    assert [(t.name, t.dtype.name, t.nbytes) for t in kernel.outputs] == [
        ("Less", "bool", 512),
        ("Conv2D", "float16", 1024),
    ]
    assert kernel.nodes[0].inputs[2:] == (None, None)


def test_single_kernels_come_back():
    written, kernel = round_trip(
        node("Conv2DBackpropInput", [X, WEIGHT], [X], input_sizes=X["shape"], **WINDOW)
    )
    assert (written.inputs, kernel.inputs[0].groups) == ((1, 0), 32)
    assert len(set(round_trip(SPLIT)[1].outputs)) == 2
    assert len(round_trip(node("Concat", [X] * 3, axis=0))[1].inputs) == 3
    rows = tensor([3, 20], "NC1HWC0", reshape_type="NC")
    assert round_trip(node("ReLU", [rows], [rows]))[1].inputs[0].shape == (3, 2, 1, 1, 16)


def test_a_convolution_alone_takes_the_groups_of_its_attribute():
    assert read_kernel(kernel_json(CONV)).inputs[1].groups == 32


def test_constants_come_back():
    records = registry(inputs=[{"name": "x", "value_depend": "optional"}])
    _, kernel = round_trip(
        node("Custom", [tensor([2], dtype="int64", const_value=(1, 0))]), records
    )
    assert kernel.nodes[0].constants[0].tolist() == [1, 0]


def test_attributes_are_checked_as_they_are_used():
    (conv,) = read_kernel(kernel_json(CONV)).nodes
    assert (conv.attr("groups", int), conv.attr("format", str, "NCHW")) == (32, "NCHW")
    assert conv.ints("stride", length=4) == (1, 1, 1, 1)
    for call in (
        lambda: conv.attr("format", str),
        lambda: conv.attr("groups", bool),
        lambda: conv.ints("stride", length=2),
        lambda: conv.input(2),
        lambda: conv.output(1),
    ):
        with pytest.raises(FileError, match="`Conv2D`"):
            call()


def test_an_infinite_attribute_cannot_run():
    description = node("BNInfer", [X] * 5, [X], epsilon=math.inf)
    with pytest.raises(Error, match="finite"):
        program_kernel(description)
    document = json.loads(dumps(kernel_json(description)))
    assert math.isnan(read_kernel(document, runnable=False).nodes[0].attrs["epsilon"])
    with pytest.raises(FileError, match="not a number"):
        read_kernel(document)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda ops: ops[-1]["output_desc"][0].update(shape=[1, 2, 4, 5, 16]), "but `shape` is"),
        (lambda ops: ops[-1]["output_desc"][0].update(ori_shape=[-1]), "dynamic"),
        (lambda ops: ops[-1]["output_desc"][0].update(shape=[2**40] * 2), "no tensor can"),
        (lambda ops: ops[-1]["output_desc"][0].update(name="x"), "defined twice"),
        (lambda ops: ops[-1]["input_desc"][0].update(name="Less"), "no Data node"),
        (lambda ops: ops[-1]["input_desc"][0].update(dtype="float32"), "differently"),
        (lambda ops: ops[-1]["input_desc"][0].update(dtype="object"), "`dtype` cannot be"),
        (lambda ops: ops[-1]["input_desc"][0].update(format="NHCW"), "not a format"),
        (lambda ops: ops[-3]["attrs"][0].update(value=["1"]), "`stride`"),
        (lambda ops: ops.reverse(), "no Data node"),
        (lambda ops: ops.clear(), "0 compute nodes"),
    ],
)
def test_edited_kernels_are_refused(edit, message):
    document = kernel_json(GROUP)
    edit(document["op_list"])
    with pytest.raises(FileError, match=message):
        read_kernel(document)


JUNK = [None, True, -1, 0, 2**70, 0.5, "", "x", "NZ", "\ud800", [], [[]], [-1], [0, "a"], {}, [{}]]


def mutations(original, count):
    """Copies in which one value, anywhere, is replaced or removed."""
    rng, text = random.Random(0), json.dumps(original)
    for _ in range(count):
        mutant = parent = json.loads(text)
        while True:
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not (isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.85):
                break
            parent = parent[key]
        if rng.random() < 0.2:
            del parent[key]
        else:
            parent[key] = copy.deepcopy(rng.choice(JUNK))
        yield mutant


@pytest.mark.parametrize("description", [CONV, GROUP, SPLIT], ids=["conv", "group", "split"])
def test_damage_gives_an_error_or_a_consistent_kernel(description):
    document, refused = kernel_json(description), 0
    for op_list in mutations(document["op_list"], 400):
        mutant = document | {"op_list": op_list}
        with contextlib.suppress(Error):
            kernel_hash(mutant)
        try:
            kernel = read_kernel(mutant)
        except FileError:
            refused += 1
        else:
            assert all(t.size >= math.prod(t.ori_shape) for t in (*kernel.inputs, *kernel.outputs))
    for mutant in mutations(description, 400):
        try:
            round_trip(mutant)
        except Error:
            refused += 1
    assert refused > 200
